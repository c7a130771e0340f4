//! A poll: a consumer that lives for one call.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::message::{LEASES, check_duration};
use super::window::{Terms, capacity};
use crate::net::catalog::Route;
use crate::{Client, Consumer, Error, Message, Result, time};

/// How long a poll that has some messages waits for shards that may have more.
const GATHER_FOR: Duration = Duration::from_millis(50);

/// The options of [`Client::poll`].
#[derive(Clone, Copy, Debug)]
pub struct PollOptions {
    /// The most messages to return. By default 1.
    pub limit: usize,
    /// How long to wait if none is Ready, on top of the client's timeout. By default not at all.
    pub wait: Duration,
    /// How long the leases last. By default as long as the group says.
    pub lease: Option<Duration>,
}

impl Default for PollOptions {
    fn default() -> Self {
        Self { limit: 1, wait: Duration::ZERO, lease: None }
    }
}

impl Client {
    /// Leases messages as soon as any shard has some, creating the stream and the group if need be.
    /// With fewer than the limit, it gives shards that have yet to answer up to 50 ms more.
    ///
    /// Nothing renews the leases, so [`extend`](Message::extend) them during long work. A cancelled
    /// poll leaves nothing leased.
    ///
    /// ```no_run
    /// # async fn run(client: tenure::Client) -> tenure::Result<()> {
    /// let options = tenure::PollOptions { limit: 10, ..Default::default() };
    /// for message in client.poll("emails", "senders", options).await? {
    ///     message.complete().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn poll(
        &self,
        stream: &str,
        group: &str,
        options: PollOptions,
    ) -> Result<Vec<Message>> {
        let capacity = capacity("limit", options.limit)?;
        options.lease.map(|lease| check_duration("the lease", lease, LEASES)).transpose()?;
        let wait_until = time::after(options.wait);
        let deadline = self.deadline()? + (wait_until - Instant::now());
        let terms = Terms { capacity, lease: options.lease, max_hold: Duration::MAX };
        let mut stale = None;
        loop {
            let route = self.catalog().route(stream, Some(group), stale.as_ref(), deadline).await?;
            match self.poll_route(route.clone(), terms, wait_until, deadline).await {
                Err(Error::NotFound(_)) if stale.is_none() => stale = Some(route),
                result => return result,
            }
        }
    }

    async fn poll_route(
        &self,
        route: Arc<Route>,
        terms: Terms,
        wait_until: Instant,
        deadline: Instant,
    ) -> Result<Vec<Message>> {
        // If the call is cancelled, dropping this releases what has arrived.
        let consumer = Consumer { window: self.open_window(route, terms)?, client: self.clone() };
        let window = &consumer.window;
        _ = timeout_at(wait_until, window.wait_for(|poll| poll.has_messages)).await;
        let answered = window.wait_for(|poll| poll.has_messages || poll.is_complete);
        if timeout_at(deadline, answered).await.is_ok() {
            _ = timeout(GATHER_FOR, window.wait_for(|poll| poll.is_complete)).await;
        } else {
            window.check_reachable()?;
        }
        Ok(window.take_all()?.into_iter().map(|leased| Message::new(leased, self)).collect())
    }
}
