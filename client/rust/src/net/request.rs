//! What callers ask of a link, and how they get their answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::{catalog::Route, leader::Leader};
use crate::consume::{Lease, Window};
use crate::proto::Verb;
use crate::{Error, Outgoing, Receipt, Result};

pub enum Request {
    Append(Append),
    Settle(Settlement),
    Attach(Attachment),
    /// A consumer's demand has changed.
    Wake,
    /// End once there is nothing left to do.
    Finish,
}

/// One caller's records for one shard. They fit in one batch.
pub struct Append {
    pub route: Arc<Route>,
    pub records: Arc<[Outgoing]>,
    pub size: usize,
    /// Cleared once a shared batch has been refused, so that only the guilty caller fails.
    pub may_share: bool,
    pub reply: Reply<Vec<Receipt>>,
    /// The records count against the client's queue until they leave it, even if cancelled.
    pub _room: Arc<OwnedSemaphorePermit>,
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
    origin: Origin,
    /// The window has been told that it is on its way.
    announced: bool,
}

pub enum Origin {
    Caller(Reply<()>),
    /// The consumer renews, releases or retries by itself.
    Consumer {
        _unfinished: Unfinished,
    },
}

pub struct Attachment {
    pub window: Arc<Window>,
    pub _unfinished: Unfinished,
}

/// A consumer's `close` waits until all of these have been dropped.
pub type Unfinished = watch::Receiver<()>;

impl Settlement {
    pub fn new(lease: &Arc<Lease>, offset: u64, action: Action, origin: Origin) -> Self {
        Self { lease: lease.clone(), offset, action, origin, announced: false }
    }

    /// Whether it may be sent. If so, it counts as sent, and if not, it is over.
    pub fn claim(&mut self) -> bool {
        let Origin::Caller(reply) = &self.origin else { return true };
        if !reply.claim() {
            self.withdraw();
            return false;
        }
        self.announced = true;
        self.lease.with_window(|window| window.sending(&self.lease, self.offset, &self.action));
        true
    }

    pub fn unclaim(&self) {
        if let Origin::Caller(reply) = &self.origin {
            reply.unclaim();
        }
    }

    /// Withdraws it if its caller has given up, and says whether it did.
    pub fn withdraw_if_abandoned(&self) -> bool {
        let abandoned = matches!(&self.origin, Origin::Caller(reply) if reply.is_abandoned());
        if abandoned {
            self.withdraw();
        }
        abandoned
    }

    pub fn finish(self, result: Result<()>) {
        match &result {
            Ok(()) if self.action.verb == Verb::Extend => {}
            Ok(()) | Err(Error::LeaseLost { .. }) => self.forget(),
            Err(_) => self.withdraw(),
        }
        if let Origin::Caller(reply) = self.origin {
            reply.send(result);
        }
    }

    /// It will not be confirmed, so the window must not go on counting on it.
    fn withdraw(&self) {
        match (&self.origin, self.action.verb) {
            (Origin::Caller(_), _) if !self.announced => {}
            (_, Verb::Extend) => self.lease.with_window(|w| w.renew_soon(&self.lease, self.offset)),
            _ => self.forget(),
        }
    }

    fn forget(&self) {
        self.lease.with_window(|window| window.forget(&self.lease, self.offset));
    }
}

/// The two ends of one request's answer.
///
/// They share a flag, which the link sets to send the request and the caller sets to give it up.
/// Whoever is first wins, so a caller that times out knows whether anything may have changed.
pub fn reply<T>() -> (Reply<T>, Pending<T>) {
    let ((sender, receiver), claimed) = (oneshot::channel(), Arc::<AtomicBool>::default());
    (Reply { sender, claimed: claimed.clone() }, Pending { receiver, claimed })
}

pub struct Reply<T> {
    sender: oneshot::Sender<Result<T>>,
    claimed: Arc<AtomicBool>,
}

impl<T> Reply<T> {
    pub fn is_abandoned(&self) -> bool {
        self.sender.is_closed()
    }

    /// Whether the request may be sent. From here on it counts as sent.
    pub fn claim(&self) -> bool {
        !self.is_abandoned() && !self.claimed.swap(true, Ordering::AcqRel)
    }

    /// The request was sent, but certainly not applied.
    pub fn unclaim(&self) {
        self.claimed.store(false, Ordering::Release);
    }

    pub fn send(self, result: Result<T>) {
        _ = self.sender.send(result);
    }
}

pub struct Pending<T> {
    receiver: oneshot::Receiver<Result<T>>,
    claimed: Arc<AtomicBool>,
}

impl<T> Pending<T> {
    pub async fn wait(self, deadline: Instant, leader: &Leader) -> Result<T> {
        let cause = match timeout_at(deadline, self.receiver).await {
            Ok(Ok(result)) => return result,
            Ok(Err(_)) => "the client is closed".into(),
            Err(_) => leader.timed_out(),
        };
        let was_sent = self.claimed.swap(true, Ordering::AcqRel);
        Err(if was_sent { Error::OutcomeUnknown(cause) } else { Error::Unavailable(cause) })
    }
}
