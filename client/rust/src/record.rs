//! A stored record.

use std::collections::BTreeMap;
use std::str::Utf8Error;
use std::time::SystemTime;

use bytes::Bytes;

/// A record as a stream stores it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The shard that holds it.
    pub shard: u32,
    /// Its place in the stream's log on that shard.
    pub offset: u64,
    /// What was published. It shares its memory with the records that arrived together with it.
    pub payload: Bytes,
    /// Its key, if it was given one.
    pub key: Option<String>,
    /// Its id, if it was given one.
    pub id: Option<String>,
    /// Its headers, by name.
    pub headers: BTreeMap<String, String>,
    /// From -100 to 100.
    pub priority: i32,
    /// When it was stored, by the leader's clock.
    pub published_at: SystemTime,
}

impl Record {
    /// The payload as UTF-8 text.
    pub fn text(&self) -> Result<&str, Utf8Error> {
        str::from_utf8(&self.payload)
    }
}
