//! A record to publish.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::time::{millis, unix_millis};

/// A record to publish, with its options. Text and bytes convert into one that has none.
///
/// ```
/// # use std::time::Duration;
/// let record = tenure::Outgoing::new("ada@example.org")
///     .id("welcome-17")
///     .header("language", "en")
///     .delay(Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Outgoing {
    pub(crate) payload: Bytes,
    pub(crate) key: String,
    pub(crate) id: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) priority: i32,
    pub(crate) unique: bool,
    // In each of these, 0 means none.
    pub(crate) delay_ms: u64,
    pub(crate) due_at_ms: u64,
    pub(crate) expires_in_ms: u64,
    pub(crate) expires_at_ms: u64,
}

impl Outgoing {
    /// A record with this payload and no options.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), ..Self::default() }
    }

    /// Records with one key go to one shard, and an ordered group runs them one at a time.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// A repeat of this id within the stream's dedupe window is not stored again.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Sets one header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Groups see the record only after this long. It replaces [`due_at`](Self::due_at).
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay_ms: millis(delay) as u64, due_at_ms: 0, ..self }
    }

    /// Groups see the record from this time on. It replaces [`delay`](Self::delay).
    pub fn due_at(self, time: SystemTime) -> Self {
        Self { due_at_ms: unix_millis(time) as u64, delay_ms: 0, ..self }
    }

    /// From -100 to 100. Within a shard, a higher one is leased first.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// The record is never leased once this long has passed. With zero, it is never leased at all.
    pub fn expires_in(self, duration: Duration) -> Self {
        match millis(duration) as u64 {
            0 => self.expires_at(SystemTime::UNIX_EPOCH),
            expires_in_ms => Self { expires_in_ms, expires_at_ms: 0, ..self },
        }
    }

    /// The record is never leased from this time on.
    pub fn expires_at(self, time: SystemTime) -> Self {
        Self { expires_at_ms: unix_millis(time).max(1) as u64, expires_in_ms: 0, ..self }
    }

    /// The record is also a duplicate while one with its [`id`](Self::id) is unfinished in some
    /// group, however old that one is.
    pub fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    /// An upper bound on what the record adds to an encoded batch.
    pub(crate) fn size(&self) -> usize {
        const FIXED_COLUMNS: usize = 64;
        const HEADER_FRAMING: usize = 8;
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| HEADER_FRAMING + name.len() + value.len());
        FIXED_COLUMNS + self.payload.len() + self.key.len() + self.id.len() + headers.sum::<usize>()
    }
}

impl From<Bytes> for Outgoing {
    fn from(payload: Bytes) -> Self {
        Self::new(payload)
    }
}

impl From<Vec<u8>> for Outgoing {
    fn from(payload: Vec<u8>) -> Self {
        Self::new(payload)
    }
}

impl From<String> for Outgoing {
    fn from(payload: String) -> Self {
        Self::new(payload)
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Outgoing {
    fn from(payload: &T) -> Self {
        Self::new(Bytes::copy_from_slice(payload.as_ref()))
    }
}
