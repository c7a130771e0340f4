//! Finds the leader of one shard, or of the catalog, and keeps a connection to it.
//!
//! A connection is used until a call on it fails. The next goes to the leader that the refusal
//! named, or else to the next known address. It is always a new connection, so that a TCP load
//! balancer can choose another node.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tonic::{Response, Status};

use super::failure::Failure;
use super::nodes::{Connection, Nodes};
use crate::{Error, Result, lock};

const FIRST_WARNING_AFTER: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// How long a node may be silent before it is left. A slow transfer looks just like a frozen
/// node, so each stall in a row doubles the time.
pub fn stall_timeout(stalls: u32) -> Duration {
    Duration::from_secs(3 << stalls.min(5))
}

/// The pause after this many failures in a row: exponential, capped and jittered.
pub fn backoff(failures: u32) -> Duration {
    let most_ms = 1 << failures.min(8);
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
    failures: u32,
    last_cause: String,
    warn_at: Instant,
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
            let failure = match timeout(wait + stall_timeout(stalls), call(&connection)).await {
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

    /// The present connection, or else one try at a new one.
    pub async fn connect(&self) -> Result<Option<Arc<Connection>>> {
        let _connecting = self.connecting.lock().await;
        let failures = match &*lock(&self.search) {
            Search { connection: Some(connection), .. } => return Ok(Some(connection.clone())),
            search => search.outage.as_ref().map(|outage| outage.failures),
        };
        if let Some(failures) = failures {
            sleep(backoff(failures)).await;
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
            self.nodes.nth(search.tries - 1)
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
            failures: 0,
            last_cause: String::new(),
            warn_at: now + FIRST_WARNING_AFTER,
        });
        outage.failures = outage.failures.saturating_add(1);
        outage.last_cause = format!("{address}: {cause}");
        if now >= outage.warn_at {
            outage.warn_at = now + WARNING_INTERVAL;
            tracing::warn!(address, cause, "cannot reach the leader of {}; retrying", self.name);
        }
        Ok(())
    }
}
