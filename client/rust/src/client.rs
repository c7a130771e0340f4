//! The client: what its calls share, and how it shuts down. The calls are in their own modules.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::consume::{Terms, Window};
use crate::net::catalog::{Catalog, Route};
use crate::net::{link::Link, nodes::Nodes, refresh, request::Request};
use crate::{ClientBuilder, Error, MIB, Outgoing, Result, lock, time};

pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUEUED_BYTES: usize = 64 * MIB;

/// A client of one cluster. Its calls must run within a Tokio runtime.
///
/// Clones are cheap and share connections, so make one for the whole program. When the last clone,
/// consumer, subscription and message are dropped, it closes in the background.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    timeout: Duration,
}

struct Shared {
    nodes: Arc<Nodes>,
    catalog: Catalog,
    /// The task that keeps `nodes` up to date, once there has been a call.
    refresh: Mutex<Option<JoinHandle<()>>>,
    /// By shard. `None` once they have been told to finish.
    links: Mutex<Option<HashMap<u32, Link>>>,
    windows: Mutex<Vec<Weak<Window>>>,
    /// A permit for each byte of the publishes that are under way.
    room: Arc<Semaphore>,
    closed: watch::Sender<bool>,
}

impl Client {
    /// A client that takes all its options from the environment. See [`ClientBuilder`].
    pub fn from_env() -> Result<Self> {
        Self::builder().build()
    }

    /// Options for a new client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A clone whose calls, and whose messages' verbs, keep trying for this long.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { shared: self.shared.clone(), timeout }
    }

    /// Closes every clone, with its consumers and subscriptions, and gives the publishes and
    /// settlements that are under way up to 5 seconds. Call it before the program ends.
    pub async fn close(&self) {
        let (shared, deadline) = (&self.shared, time::after(CLOSE_TIMEOUT));
        shared.closed.send_replace(true);
        let windows = std::mem::take(&mut *lock(&shared.windows));
        windows.iter().filter_map(Weak::upgrade).for_each(|window| window.close());
        _ = timeout_at(deadline, shared.room.acquire_many(MAX_QUEUED_BYTES as u32)).await;
        shared.room.close();
        for link in shared.finish_links() {
            _ = timeout_at(deadline, link.ended()).await;
        }
    }

    pub(crate) fn from_nodes(nodes: Nodes, timeout: Duration) -> Self {
        let nodes = Arc::new(nodes);
        let shared = Shared {
            catalog: Catalog::new(nodes.clone()),
            nodes,
            refresh: Mutex::default(),
            links: Mutex::new(Some(HashMap::new())),
            windows: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
            closed: watch::Sender::new(false),
        };
        Self { shared: Arc::new(shared), timeout }
    }

    /// The deadline of a call that begins now, if one may.
    pub(crate) fn deadline(&self) -> Result<Instant> {
        if self.is_closed() { Err(Error::closed()) } else { Ok(time::after(self.timeout)) }
    }

    pub(crate) fn is_closed(&self) -> bool {
        *self.shared.closed.borrow()
    }

    /// Ready once the client is closed or dropped. It does not keep the client alive.
    pub(crate) fn closed(&self) -> impl Future<Output = ()> + use<> {
        let mut closed = self.shared.closed.subscribe();
        async move { _ = closed.wait_for(|closed| *closed).await }
    }

    /// Also starts the refresh of the nodes, which ends with the runtime that it was started on.
    pub(crate) fn catalog(&self) -> &Catalog {
        let Shared { nodes, catalog, refresh, .. } = &*self.shared;
        let mut task = lock(refresh);
        if task.as_ref().is_none_or(JoinHandle::is_finished) {
            *task = Some(refresh::spawn(nodes.clone(), catalog.leader.clone(), self.closed()));
        }
        catalog
    }

    pub(crate) fn link(&self, shard: u32) -> Result<Link> {
        let mut links = lock(&self.shared.links);
        let links = links.as_mut().ok_or_else(Error::closed)?;
        // A link ends with the runtime that it was started on, which the client may outlive.
        if links.get(&shard).is_some_and(Link::has_ended) && !self.is_closed() {
            links.remove(&shard);
        }
        let link = links.entry(shard).or_insert_with(|| {
            let closed = self.closed();
            Link::spawn(shard, self.shared.nodes.clone(), async {
                closed.await;
                sleep(CLOSE_TIMEOUT).await;
            })
        });
        Ok(link.clone())
    }

    pub(crate) fn open_window(&self, route: Arc<Route>, terms: Terms) -> Result<Arc<Window>> {
        let links = route.shards.iter().map(|&shard| self.link(shard)).collect::<Result<_>>()?;
        // Checked under the lock, so that `close` misses no window.
        let mut windows = lock(&self.shared.windows);
        if self.is_closed() {
            return Err(Error::closed());
        }
        let window = Window::open(route, links, terms);
        windows.retain(|window| window.strong_count() > 0);
        windows.push(Arc::downgrade(&window));
        Ok(window)
    }

    /// Waits for room in the queue. A call that is larger than the queue waits until it is empty.
    pub(crate) async fn reserve(
        &self,
        records: &[Outgoing],
        deadline: Instant,
    ) -> Result<OwnedSemaphorePermit> {
        let bytes: usize = records.iter().map(|record| size_of_val(record) + record.size()).sum();
        let room = self.shared.room.clone().acquire_many_owned(bytes.min(MAX_QUEUED_BYTES) as u32);
        let full = |_| Error::Unavailable("timed out behind 64 MiB of other publishes".into());
        timeout_at(deadline, room).await.map_err(full)?.map_err(|_| Error::closed())
    }
}

impl Shared {
    fn finish_links(&self) -> Vec<Link> {
        let links: Vec<_> = lock(&self.links).take().unwrap_or_default().into_values().collect();
        links.iter().for_each(|link| link.send(Request::Finish));
        links
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.finish_links();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
