//! What callers and consumers ask of a link.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::{catalog::Route, reply::Reply};
use crate::consume::{Lease, Window};
use crate::proto::Verb;
use crate::{Error, Outgoing, Receipt, Result};

pub enum Request {
    Append(Append),
    Settle(Settlement),
    Attach(Arc<Window>),
    /// A consumer's demand has changed.
    Wake,
    /// End once there is nothing left to do.
    Finish,
}

/// The records of one call. They count against the client's queue until no link has any of them.
pub struct Reserved {
    pub records: Vec<Outgoing>,
    pub _room: OwnedSemaphorePermit,
}

/// Some of a call's records, for one shard. They fit in one batch.
pub struct Append {
    pub route: Arc<Route>,
    pub call: Arc<Reserved>,
    /// Which of the call's records these are.
    pub positions: Vec<usize>,
    pub size: usize,
    /// Cleared once a shared batch has been refused, so that only the guilty caller fails.
    pub may_share: bool,
    pub reply: Reply<Vec<Receipt>>,
}

impl Append {
    pub fn records(&self) -> impl Iterator<Item = &Outgoing> {
        self.positions.iter().map(|&position| &self.call.records[position])
    }
}

/// A verb with its arguments.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Action {
    pub verb: Verb,
    pub duration: Duration,
    pub reason: String,
}

impl From<Verb> for Action {
    fn from(verb: Verb) -> Self {
        Self { verb, duration: Duration::ZERO, reason: String::new() }
    }
}

pub struct Settlement {
    pub lease: Arc<Lease>,
    pub offset: u64,
    pub action: Action,
    /// `None` if a consumer renews, releases or retries by itself.
    reply: Option<Reply<()>>,
    /// The consumer's holdings count on it.
    announced: bool,
}

impl Settlement {
    pub fn new(lease: &Arc<Lease>, offset: u64, action: Action, reply: Option<Reply<()>>) -> Self {
        Self { lease: lease.clone(), offset, action, announced: reply.is_none(), reply }
    }

    /// Whether it may be sent. If so, it counts as sent, and if not, it is over.
    pub fn claim(&mut self) -> bool {
        let Some(reply) = &self.reply else { return true };
        if !reply.claim() {
            self.withdraw();
            return false;
        }
        self.announced = true;
        let Self { lease, offset, action: Action { verb, duration, .. }, .. } = &*self;
        lease.with_holdings(|holdings| match verb {
            Verb::Extend => {
                // Not so soon that a renewal would shorten it, nor so late that it has ended.
                let delay = duration.saturating_sub(lease.length * 2 / 3).max(*duration / 3);
                holdings.renew_after(lease, *offset, delay);
            }
            _ => holdings.leave(lease, *offset),
        });
        true
    }

    pub fn unclaim(&self) {
        self.reply.iter().for_each(Reply::unclaim);
    }

    /// Withdraws it if its caller has given up, and says whether it did.
    pub fn withdraw_if_abandoned(&self) -> bool {
        let abandoned = self.reply.as_ref().is_some_and(Reply::is_abandoned);
        if abandoned {
            self.withdraw();
        }
        abandoned
    }

    pub fn finish(self, result: Result<()>) {
        match &result {
            Ok(()) if self.action.verb == Verb::Extend => {}
            Ok(()) | Err(Error::LeaseLost { .. }) => {
                self.lease.with_holdings(|holdings| holdings.forget(&self.lease, self.offset));
            }
            Err(_) => self.withdraw(),
        }
        if let Some(reply) = self.reply {
            reply.send(result);
        }
    }

    /// It will not be confirmed, so the holdings must not go on counting on it.
    fn withdraw(&self) {
        let Self { lease, offset, action, .. } = self;
        if self.announced {
            lease.with_holdings(|holdings| match action.verb {
                Verb::Extend => holdings.renew_after(lease, *offset, lease.length / 6),
                _ => holdings.forget(lease, *offset),
            });
        }
    }
}
