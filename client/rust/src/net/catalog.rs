//! Which shards hold a stream: the catalog's answers, and a cache of them.
//!
//! Entries do not expire, and any node may answer from its own copy of the catalog. Requests carry
//! the stream's or the group's id, so a shard refuses one that was routed on a stale entry. That
//! entry is then replaced by the answer of the catalog's leader.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::{leader::Leader, nodes::Nodes};
use crate::proto::{ResolveRequest, ResolveResponse};
use crate::{Error, MIB, Result, lock};

const MAX_CACHED_ROUTES: usize = 16_384;
const MAX_NAME_BYTES: usize = 200;

pub struct Route {
    pub stream: String,
    pub stream_id: u64,
    /// Empty if the stream was looked up alone.
    pub group: String,
    pub group_id: u64,
    /// Never empty.
    pub shards: Vec<u32>,
    /// The most that a batch of several records may hold.
    pub batch_bytes: usize,
    turn: AtomicUsize,
}

impl Route {
    fn new(response: ResolveResponse) -> Result<Self> {
        let stream = response.stream.filter(|stream| !stream.shard_ids.is_empty());
        let stream = stream.ok_or(Error::Unsupported("the catalog named no shards".into()))?;
        let group = response.group.unwrap_or_default();
        // A shard refuses and trims whole batches, so each is a small part of its `max_bytes`.
        let batch_bytes = match stream.settings.unwrap_or_default().max_bytes() {
            0 => MIB,
            max_bytes => (max_bytes / 16 / stream.shard_ids.len() as i64).min(MIB as i64) as usize,
        };
        Ok(Self {
            stream: stream.name,
            stream_id: stream.id,
            group: group.name,
            group_id: group.id,
            turn: fastrand::usize(..stream.shard_ids.len()).into(),
            shards: stream.shard_ids,
            batch_bytes,
        })
    }

    /// Goes round the indexes of `shards`.
    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Ordering::Relaxed) % self.shards.len()
    }
}

struct Entry {
    /// Only the catalog's leader may fill it.
    fresh: bool,
    /// Concurrent lookups of one name wait for the same cell.
    route: OnceCell<Arc<Route>>,
}

impl Entry {
    fn may_replace(&self, stale: &Arc<Route>) -> bool {
        self.fresh && !self.route.get().is_some_and(|route| Arc::ptr_eq(route, stale))
    }
}

pub struct Catalog {
    pub leader: Arc<Leader>,
    /// By stream and group.
    cache: Mutex<HashMap<(String, String), Arc<Entry>>>,
}

impl Catalog {
    pub fn new(nodes: Arc<Nodes>) -> Self {
        Self { leader: Leader::new("the catalog".into(), nodes).into(), cache: Mutex::default() }
    }

    /// Asks the catalog's leader.
    pub async fn resolve(
        &self,
        stream: &str,
        group: Option<&str>,
        create: bool,
        deadline: Instant,
    ) -> Result<Arc<Route>> {
        let request = ResolveRequest { create, fresh: true, ..request(stream, group)? };
        self.leader.until(deadline, self.ask(request)).await
    }

    /// Looks in the cache first, and creates what is missing. `stale` is a route that was refused.
    pub async fn route(
        &self,
        stream: &str,
        group: Option<&str>,
        stale: Option<&Arc<Route>>,
        deadline: Instant,
    ) -> Result<Arc<Route>> {
        let request = request(stream, group)?;
        let entry = {
            let mut cache = lock(&self.cache);
            if cache.len() > MAX_CACHED_ROUTES {
                cache.clear();
            }
            let empty = || Arc::new(Entry { fresh: stale.is_some(), route: OnceCell::new() });
            let key = (request.stream.clone(), request.group.clone());
            let entry = cache.entry(key).or_insert_with(empty);
            if stale.is_some_and(|stale| !entry.may_replace(stale)) {
                *entry = empty();
            }
            entry.clone()
        };
        if let Some(route) = entry.route.get() {
            return Ok(route.clone());
        }
        let request = ResolveRequest { create: true, fresh: entry.fresh, ..request };
        // Boxed, or every publish's future would have the size of a whole gRPC call.
        let lookup = entry.route.get_or_try_init(|| Box::pin(self.ask(request)));
        self.leader.until(deadline, lookup).await.cloned()
    }

    async fn ask(&self, request: ResolveRequest) -> Result<Arc<Route>> {
        let response = self.leader.call(Duration::ZERO, |connection| {
            let (mut admin, request) = (connection.admin(), request.clone());
            async move { admin.resolve(request).await }
        });
        Route::new(response.await?).map(Arc::new)
    }
}

fn request(stream: &str, group: Option<&str>) -> Result<ResolveRequest> {
    for (what, name) in [("stream", Some(stream)), ("group", group)] {
        if name.is_some_and(|name| name.is_empty() || name.len() > MAX_NAME_BYTES) {
            let why = format!("a {what}'s name must have 1 to {MAX_NAME_BYTES} characters");
            return Err(Error::InvalidArgument(why));
        }
    }
    let (stream, group) = (stream.into(), group.unwrap_or_default().into());
    Ok(ResolveRequest { stream, group, ..ResolveRequest::default() })
}
