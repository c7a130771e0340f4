//! A shard's grant of records to a consumer.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::{holdings::Holdings, window::Window};
use crate::net::link::Link;
use crate::proto::Delivery;
use crate::{Record, Result, batch};

pub struct Lease {
    pub id: String,
    pub link: Link,
    pub length: Duration,
    /// It is not renewed after this.
    pub hold_until: Instant,
    pub bytes_per_record: u64,
    pub window: Weak<Window>,
}

pub struct Leased {
    pub lease: Arc<Lease>,
    pub record: Record,
    pub attempts: u32,
}

impl Lease {
    /// Changes what its consumer holds of this shard, unless the consumer is gone.
    pub fn with_holdings(&self, change: impl FnOnce(&mut Holdings)) {
        if let Some(window) = self.window.upgrade() {
            window.with_holdings(self.link.shard, change);
        }
    }

    /// The delivery's messages, in the order in which to run them.
    pub fn unpack(self: &Arc<Self>, delivery: Delivery) -> Result<Vec<Leased>> {
        let mut messages = Vec::new();
        for part in delivery.leased {
            let records = batch::decode(self.link.shard, part.chunk.unwrap_or_default())?;
            let leased = |record| Leased { lease: self.clone(), record, attempts: part.attempts };
            messages.extend(records.into_iter().map(leased));
        }
        if !delivery.order.is_empty() {
            let ranks: HashMap<u64, usize> = delivery.order.into_iter().zip(0..).collect();
            messages.sort_by_cached_key(|leased| ranks.get(&leased.record.offset));
        }
        Ok(messages)
    }
}
