//! A consumer: a steady supply of messages whose leases are renewed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::time::timeout;

use super::window::{Terms, Window, capacity};
use crate::client::CLOSE_TIMEOUT;
use crate::{Client, Message, Result};

/// The options of [`Client::consume_with`].
#[derive(Clone, Copy, Debug)]
pub struct ConsumeOptions {
    /// The most unsettled messages to hold, whether handed out or not. By default 32.
    pub prefetch: usize,
    /// How long after its arrival a message's lease is still renewed. By default an hour.
    pub max_hold: Duration,
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self { prefetch: 32, max_hold: Duration::from_secs(3600) }
    }
}

impl Client {
    /// Starts a consumer in a group, creating the stream and the group if need be.
    pub async fn consume(&self, stream: &str, group: &str) -> Result<Consumer> {
        self.consume_with(stream, group, ConsumeOptions::default()).await
    }

    /// Like [`consume`](Self::consume), with options.
    pub async fn consume_with(
        &self,
        stream: &str,
        group: &str,
        options: ConsumeOptions,
    ) -> Result<Consumer> {
        let terms = Terms {
            capacity: capacity("prefetch", options.prefetch)?,
            lease: None,
            max_hold: options.max_hold,
        };
        let route = self.catalog().resolve(stream, Some(group), true, self.deadline()?).await?;
        Ok(Consumer { window: self.open_window(route, terms)?, client: self.clone() })
    }
}

/// Leases messages from all of a stream's shards, and renews the leases until they are settled.
///
/// Several tasks may share one, in an `Arc`. Dropping it has the effect of [`close`](Self::close),
/// without the wait.
pub struct Consumer {
    pub(super) window: Arc<Window>,
    pub(super) client: Client,
}

impl Consumer {
    /// The next message, or `None` once the consumer or its client is closed.
    ///
    /// It waits through an outage of any length, and fails only for good: when the group is
    /// deleted, say. It is cancel safe, so no message is lost in a `select!`.
    pub async fn next(&self) -> Result<Option<Message>> {
        Ok(self.window.next().await?.map(|leased| Message::new(leased, &self.client)))
    }

    /// Releases the messages that were never handed out, and retries those that were and are still
    /// unsettled. It waits up to 5 seconds for the cluster to confirm that.
    pub async fn close(&self) {
        self.window.close();
        _ = timeout(CLOSE_TIMEOUT, self.window.finished()).await;
    }

    /// The messages as a [`Stream`], which ends after its first error.
    pub fn stream(&self) -> impl Stream<Item = Result<Message>> + Send + '_ {
        stream::try_unfold((), |()| async { Ok(self.next().await?.map(|message| (message, ()))) })
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.window.close();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("id", &self.window.id).finish_non_exhaustive()
    }
}
