//! Publishing: routes a call's records to their shards, and cuts them into batches.
//!
//! The shards are served concurrently, but each gets a call's batches one at a time. So a batch
//! that has to be sent again is never overtaken by a later one.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::net::catalog::Route;
use crate::net::leader::backoff;
use crate::net::reply;
use crate::net::request::{Append, Request, Reserved};
use crate::{Client, Error, MIB, Outgoing, PublishManyError, Result, batch};

/// No cluster accepts more, and a far larger request would break the link for every caller.
const MAX_RECORD_BYTES: usize = 33 * MIB;

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Receipt {
    /// The shard that holds it.
    pub shard: u32,
    /// Its place in the stream's log on that shard.
    pub offset: u64,
    /// Its id was seen before, so nothing was stored. The offset is the one given then.
    pub duplicate: bool,
}

impl Client {
    /// Stores a record, creating the stream if need be. It returns once a majority of the shard's
    /// replicas have the record on disk. Concurrent calls share requests.
    ///
    /// If the future is dropped, the record is not sent, unless it has been already.
    pub async fn publish(&self, stream: &str, record: impl Into<Outgoing>) -> Result<Receipt> {
        self.publish_all(stream, vec![record.into()]).await?.swap_remove(0)
    }

    /// Stores any number of records, which keep their order on each shard. The receipts are in the
    /// order given. It is not atomic: the error says what became of each record.
    pub async fn publish_many(
        &self,
        stream: &str,
        records: impl IntoIterator<Item = impl Into<Outgoing>>,
    ) -> Result<Vec<Receipt>, PublishManyError> {
        let records: Vec<_> = records.into_iter().map(Into::into).collect();
        let count = records.len();
        let results = self.publish_all(stream, records).await;
        let results = results.unwrap_or_else(|error| vec![Err(error); count]);
        match Error::of_all(&results) {
            Some(error) => Err(PublishManyError { error, results }),
            None => Ok(results.into_iter().flatten().collect()),
        }
    }

    /// Fails as a whole only if nothing was sent.
    async fn publish_all(
        &self,
        stream: &str,
        records: Vec<Outgoing>,
    ) -> Result<Vec<Result<Receipt>>> {
        let deadline = self.deadline()?;
        let Some(largest) = records.iter().map(Outgoing::size).max() else { return Ok(Vec::new()) };
        if largest > MAX_RECORD_BYTES {
            let why = format!("a record has {largest} bytes, and no payload may pass 32 MiB");
            return Err(Error::TooLarge(why));
        }
        let (_room, count) = (self.reserve(&records, deadline).await?, records.len());
        let route = self.catalog().route(stream, None, None, deadline).await?;
        let reserved = Arc::new(Reserved { records, _room });
        let call = Call { client: self, route, reserved, deadline };
        let mut results = call.send(0..count).await;

        // The stream may have been deleted and made anew, perhaps on other shards.
        let is_stale = |&position: &usize| matches!(results[position], Err(Error::NotFound(_)));
        let stale: Vec<_> = (0..count).filter(is_stale).collect();
        if !stale.is_empty() {
            let again = match self.catalog().route(stream, None, Some(&call.route), deadline).await
            {
                Ok(route) => Call { route, ..call }.send(stale.iter().copied()).await,
                Err(error) => vec![Err(error); stale.len()],
            };
            for (position, result) in stale.into_iter().zip(again) {
                results[position] = result;
            }
        }
        Ok(results)
    }
}

struct Call<'c> {
    client: &'c Client,
    route: Arc<Route>,
    reserved: Arc<Reserved>,
    deadline: Instant,
}

impl Call<'_> {
    /// Sends the records at these positions. The results are in ascending order of position.
    async fn send(&self, positions: impl Iterator<Item = usize>) -> Vec<Result<Receipt>> {
        let shards = &self.route.shards;
        let (mut by_shard, turn) = (vec![Vec::new(); shards.len()], self.route.next_turn());
        for position in positions {
            let Outgoing { key, id, .. } = &self.reserved.records[position];
            let text = [key, id].into_iter().find(|text| !text.is_empty());
            let hash = text.map(|text| crc32fast::hash(text.as_bytes()) as usize);
            by_shard[hash.unwrap_or(turn) % shards.len()].push(position);
        }
        let mut sends = Vec::new();
        for (&shard, positions) in shards.iter().zip(&by_shard) {
            if !positions.is_empty() {
                sends.push(self.send_to(shard, positions));
            }
        }
        let results = join_all(sends).await.into_iter().flatten();
        let mut results: Vec<_> = by_shard.iter().flatten().zip(results).collect();
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn send_to(&self, shard: u32, positions: &[usize]) -> Vec<Result<Receipt>> {
        let mut results = Vec::new();
        while results.len() < positions.len() {
            let (unsent, mut count, mut size) = (&positions[results.len()..], 0, 0);
            for &position in unsent.iter().take(batch::MAX_RECORDS) {
                let grown = size + self.reserved.records[position].size();
                if count > 0 && grown > self.route.batch_bytes {
                    break;
                }
                (count, size) = (count + 1, grown);
            }
            match self.append(shard, &unsent[..count], size).await {
                Ok(receipts) => results.extend(receipts.into_iter().map(Ok)),
                Err(error) => results.extend(vec![Err(error); count]),
            }
        }
        results
    }

    /// Sends one batch, and again for as long as the shard refuses it as busy.
    async fn append(&self, shard: u32, positions: &[usize], size: usize) -> Result<Vec<Receipt>> {
        let link = self.client.link(shard)?;
        let mut refusals = 0;
        loop {
            if Instant::now() >= self.deadline {
                return Err(link.leader.unavailable());
            }
            let (reply, pending) = reply::channel();
            link.send(Request::Append(Append {
                route: self.route.clone(),
                call: self.reserved.clone(),
                positions: positions.to_vec(),
                size,
                may_share: true,
                reply,
            }));
            refusals += 1;
            let result = pending.wait(self.deadline, &link.leader).await;
            let Err(Error::Unavailable(_)) = result else { return result };
            let pause = backoff(refusals);
            if link.has_ended() || Instant::now() + pause >= self.deadline {
                return result;
            }
            sleep(pause).await;
        }
    }
}
