//! A leased record, and the verbs that settle it.

use std::fmt;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::lease::{Lease, Leased};
use crate::net::reply;
use crate::net::request::{Action, Request, Settlement};
use crate::proto::Verb;
use crate::{Client, Error, Record, Result};

type Durations = RangeInclusive<Duration>;

pub const LEASES: Durations = Duration::from_millis(100)..=Duration::from_secs(12 * 3600);
const DELAYS: Durations = Duration::ZERO..=Duration::from_secs(366 * 86_400);
const MAX_REASON_BYTES: usize = 4096;

/// A leased record. It dereferences to its [`Record`].
///
/// Each verb returns once the cluster has committed it, and fails with [`Error::LeaseLost`] if the
/// lease has ended or the message was settled before. A [`Consumer`](crate::Consumer)'s message
/// that is dropped unsettled is retried. A polled one stays leased until its lease ends.
pub struct Message {
    record: Record,
    attempts: u32,
    lease: Arc<Lease>,
    client: Client,
}

impl Message {
    pub(super) fn new(Leased { lease, record, attempts }: Leased, client: &Client) -> Self {
        Self { record, attempts, lease, client: client.clone() }
    }

    /// Which attempt this is: 1 on first delivery.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The work is done. The group never leases the record again.
    pub async fn complete(&self) -> Result<()> {
        self.settle(Verb::Complete, Duration::ZERO, "").await
    }

    /// Makes the record Ready at once, or a dead letter if this was its last attempt.
    pub async fn retry(&self) -> Result<()> {
        self.retry_with_reason("").await
    }

    /// Like [`retry`](Self::retry), and notes why. A reason is cut at 4 KiB.
    pub async fn retry_with_reason(&self, reason: &str) -> Result<()> {
        self.settle(Verb::Retry, Duration::ZERO, reason).await
    }

    /// Makes the record Ready after a delay, or a dead letter if this was its last attempt.
    pub async fn retry_after(&self, delay: Duration) -> Result<()> {
        self.retry_after_with_reason(delay, "").await
    }

    /// Like [`retry_after`](Self::retry_after), and notes why.
    pub async fn retry_after_with_reason(&self, delay: Duration, reason: &str) -> Result<()> {
        self.settle(Verb::RetryAfter, check_duration("the delay", delay, DELAYS)?, reason).await
    }

    /// Makes the record a dead letter at once.
    pub async fn fail(&self) -> Result<()> {
        self.fail_with_reason("").await
    }

    /// Like [`fail`](Self::fail), and notes why.
    pub async fn fail_with_reason(&self, reason: &str) -> Result<()> {
        self.settle(Verb::Fail, Duration::ZERO, reason).await
    }

    /// Makes the record Ready at once, and gives the attempt back.
    pub async fn release(&self) -> Result<()> {
        self.release_after(Duration::ZERO).await
    }

    /// Makes the record Ready after a delay, and gives the attempt back.
    pub async fn release_after(&self, delay: Duration) -> Result<()> {
        self.settle(Verb::Release, check_duration("the delay", delay, DELAYS)?, "").await
    }

    /// Makes the lease end this long from now: from 0.1 seconds to 12 hours.
    pub async fn extend(&self, lease: Duration) -> Result<()> {
        self.settle(Verb::Extend, check_duration("the lease", lease, LEASES)?, "").await
    }

    async fn settle(&self, verb: Verb, duration: Duration, reason: &str) -> Result<()> {
        let end = (0..=MAX_REASON_BYTES.min(reason.len())).rfind(|&i| reason.is_char_boundary(i));
        let reason = reason[..end.unwrap_or(0)].into();
        self.submit(Action { verb, duration, reason }, self.client.deadline()?).await
    }

    /// Queues the settlement at once, and returns the wait for its answer.
    fn submit(&self, action: Action, deadline: Instant) -> impl Future<Output = Result<()>> {
        let (reply, pending) = reply::channel();
        let settlement = Settlement::new(&self.lease, self.offset, action, Some(reply));
        self.lease.link.send(Request::Settle(settlement));
        pending.wait(deadline, &self.lease.link.leader)
    }
}

impl Client {
    /// Completes the messages together, and returns those whose lease was lost.
    ///
    /// After an error, some of them may have been completed. Calling it again is safe.
    pub async fn complete_many<'m>(
        &self,
        messages: impl IntoIterator<Item = &'m Message>,
    ) -> Result<Vec<&'m Message>> {
        let deadline = self.deadline()?;
        let mut completions = Vec::new();
        for message in messages {
            completions.push((message, message.submit(Verb::Complete.into(), deadline)));
        }
        let (mut lost, mut results) = (Vec::new(), Vec::new());
        for (message, completion) in completions {
            match completion.await {
                Err(Error::LeaseLost { .. }) => lost.push(message),
                result => results.push(result),
            }
        }
        Error::of_all(&results).map_or(Ok(lost), Err)
    }
}

impl Deref for Message {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        self.lease.with_holdings(|holdings| holdings.give_back(&self.lease, self.offset));
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = f.debug_struct("Message");
        message.field("record", &self.record).field("attempts", &self.attempts).finish()
    }
}

pub fn check_duration(what: &str, duration: Duration, allowed: Durations) -> Result<Duration> {
    if allowed.contains(&duration) {
        return Ok(duration);
    }
    let (least, most) = allowed.into_inner();
    let why = format!("{what} is {duration:?}; it must be from {least:?} to {most:?}");
    Err(Error::InvalidArgument(why))
}
