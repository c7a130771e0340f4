//! Finds the leader of one shard, or of the catalog, and keeps a connection to it.
//!
//! A connection is used until a call on it fails. The next goes to the leader that the refusal
//! named, or else to the next known address. It is always a new connection, so that a TCP load
//! balancer can choose another node.
//!
//! A call can be cancelled at any point, by a timeout that is shorter than any here. So the search
//! keeps its progress outside the calls, and a series of such calls still gets to the leader.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tonic::{Response, Status};

use super::failure::Failure;
use super::nodes::{Connection, Nodes};
use crate::{Error, Result, lock};

/// An election takes less. A search that takes longer is logged, and tries the retired seeds too.
const LONG_SEARCH: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// How long a node may be silent before it is left. A slow transfer looks just like a frozen
/// node, so each stall in a row doubles the time.
pub fn stall_timeout(stalls: u32) -> Duration {
    Duration::from_secs(3 << stalls.min(5))
}

/// The pause after this many failures in a row: exponential, capped and jittered. The cap is low
/// for long enough to see out an election, and then rises to spare the nodes that are left.
pub fn backoff(failures: u32) -> Duration {
    let most_ms = if failures < 64 { 1 << failures.min(8) } else { 1024 };
    Duration::from_millis(fastrand::u64(most_ms / 2..most_ms))
}

pub struct Leader {
    /// What it leads, such as "shard 2".
    name: String,
    nodes: Arc<Nodes>,
    search: Mutex<Search>,
    /// Held while connecting, so that concurrent calls share one connection.
    connecting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Search {
    connection: Option<Arc<Connection>>,
    redirect: Option<String>,
    tries: usize,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    failures: u32,
    last_cause: String,
    retry_at: Instant,
    warn_at: Instant,
}

/// Gives up a connection if a call on it is cancelled, since its node may be frozen.
struct Unanswered<'c>(&'c Leader, &'c Arc<Connection>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        lock(&self.0.search).connection.take_if(|current| Arc::ptr_eq(current, self.1));
    }
}

impl Leader {
    pub fn new(name: String, nodes: Arc<Nodes>) -> Self {
        Self { name, nodes, search: Mutex::default(), connecting: Default::default() }
    }

    /// Repeats a call until it is answered or refused for good. The node may hold it for `wait`.
    pub async fn call<T, F>(&self, wait: Duration, call: impl Fn(&Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut stalls = 0;
        loop {
            let Some(connection) = self.connect().await? else { continue };
            let unanswered = wait.is_zero().then(|| Unanswered(self, &connection));
            let answer = timeout(wait + stall_timeout(stalls), call(&connection)).await;
            std::mem::forget(unanswered);
            let failure = match answer {
                Ok(Ok(response)) => {
                    self.served();
                    return Ok(response.into_inner());
                }
                Ok(Err(status)) => status.into(),
                Err(_) => {
                    stalls += 1;
                    Failure::silence()
                }
            };
            self.failed(&connection, failure)?;
        }
    }

    /// Sets a deadline for a call that is safe to repeat.
    pub async fn until<T>(
        &self,
        deadline: Instant,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout_at(deadline, call).await.map_err(|_| self.unavailable())?
    }

    /// The present connection, or else one try at a new one.
    pub async fn connect(&self) -> Result<Option<Arc<Connection>>> {
        let _connecting = self.connecting.lock().await;
        // Its machine may be off by now, and the next call would wait for it.
        lock(&self.search).connection.take_if(|current| self.nodes.has_removed(current));
        let retry_at = match &*lock(&self.search) {
            Search { connection: Some(connection), .. } => return Ok(Some(connection.clone())),
            search => search.outage.as_ref().map(|outage| outage.retry_at),
        };
        if let Some(retry_at) = retry_at {
            sleep_until(retry_at).await;
        }
        let address = self.next_address();
        match self.nodes.connect(&address).await {
            Ok(connection) => {
                Ok(Some(lock(&self.search).connection.insert(connection.into()).clone()))
            }
            Err(failure) => self.note(&mut lock(&self.search), &address, failure).map(|()| None),
        }
    }

    pub fn served(&self) {
        lock(&self.search).outage = None;
    }

    /// Gives up a connection on which a call failed, unless the failure is final.
    pub fn failed(&self, connection: &Arc<Connection>, failure: Failure) -> Result<()> {
        let mut search = lock(&self.search);
        let is_current = search.connection.as_ref().is_some_and(|c| Arc::ptr_eq(c, connection));
        match failure {
            Failure::Final(error) => Err(error),
            failure if is_current => self.note(&mut search, &connection.address, failure),
            _ => Ok(()),
        }
    }

    /// What to tell a caller whose time has run out.
    pub fn timed_out(&self) -> String {
        let name = &self.name;
        match &lock(&self.search).outage {
            Some(outage) => {
                format!("timed out seeking the leader of {name}; {}", outage.last_cause)
            }
            None => format!("timed out waiting for the leader of {name}"),
        }
    }

    pub fn unavailable(&self) -> Error {
        Error::Unavailable(self.timed_out())
    }

    fn next_address(&self) -> String {
        let mut search = lock(&self.search);
        let redirect = search.redirect.take().filter(|address| !self.nodes.avoids(address));
        redirect.unwrap_or_else(|| {
            search.tries += 1;
            let is_long = search.outage.as_ref().is_some_and(|it| it.since.elapsed() > LONG_SEARCH);
            self.nodes.nth(search.tries - 1, is_long)
        })
    }

    fn note(&self, search: &mut Search, address: &str, failure: Failure) -> Result<()> {
        let (redirect, cause) = match failure {
            Failure::Final(error) => return Err(error),
            Failure::NotLeader { leader, cause } => (leader, cause),
            Failure::Interrupted(cause) => (None, cause),
        };
        (search.connection, search.redirect) = (None, redirect);
        let now = Instant::now();
        let outage = search.outage.get_or_insert(Outage {
            since: now,
            failures: 0,
            last_cause: String::new(),
            retry_at: now,
            warn_at: now + LONG_SEARCH,
        });
        outage.failures = outage.failures.saturating_add(1);
        outage.retry_at = now + backoff(outage.failures);
        outage.last_cause = format!("{address}: {cause}");
        if now >= outage.warn_at {
            outage.warn_at = now + WARNING_INTERVAL;
            tracing::warn!(address, cause, "cannot reach the leader of {}; retrying", self.name);
        }
        Ok(())
    }
}
