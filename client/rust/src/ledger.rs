//! A group's counts.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use crate::net::catalog::Route;
use crate::proto::{self, LedgerRequest};
use crate::{Client, Result};

/// How many of a group's records are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ledger {
    /// All since the group's start: the sum of the other six.
    pub published: u64,
    /// Waiting for a consumer.
    pub ready: u64,
    /// Waiting for their time.
    pub delayed: u64,
    /// Held by consumers.
    pub inflight: u64,
    /// Completed.
    pub completed: u64,
    /// Dead letters.
    pub dead: u64,
    /// Expired, cancelled, purged or discarded.
    pub discarded: u64,
}

impl Client {
    /// A group's counts, summed over the shards. It creates nothing.
    pub async fn ledger(&self, stream: &str, group: &str) -> Result<Ledger> {
        let deadline = self.deadline()?;
        let route = self.catalog().resolve(stream, Some(group), false, deadline).await?;
        let parts = route.shards.iter().map(|&shard| self.shard_ledger(&route, shard, deadline));
        let parts = try_join_all(parts).await?;
        let sum = |count: fn(&proto::Ledger) -> u64| parts.iter().map(count).sum();
        Ok(Ledger {
            published: sum(|part| part.published),
            ready: sum(|part| part.ready),
            delayed: sum(|part| part.delayed),
            inflight: sum(|part| part.inflight),
            completed: sum(|part| part.completed),
            dead: sum(|part| part.dead),
            discarded: sum(|part| part.discarded),
        })
    }

    async fn shard_ledger(
        &self,
        route: &Route,
        shard: u32,
        deadline: Instant,
    ) -> Result<proto::Ledger> {
        let leader = self.link(shard)?.leader;
        let ledger = leader.call(Duration::ZERO, |connection| {
            let (stream, group) = (route.stream.clone(), route.group.clone());
            let request = LedgerRequest { stream, group, shard: Some(shard), with_oldest: false };
            let mut admin = connection.admin();
            async move { admin.get_ledger(request).await }
        });
        leader.until(deadline, ledger).await
    }
}
