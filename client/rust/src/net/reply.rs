//! The two ends of one request's answer.
//!
//! They share a flag, which the link sets to send the request and the caller sets to give it up.
//! Whoever is first wins, so a caller that times out knows whether anything may have changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::leader::Leader;
use crate::{Error, Result};

pub fn channel<T>() -> (Reply<T>, Pending<T>) {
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
