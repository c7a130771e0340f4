//! The messages that one consumer holds of one shard: their stages, and when to renew them.
//!
//! A message is `Buffered`, then `HandedOut`, and takes up room in both stages. It is `Leaving`
//! from when its settlement is sent, so the credit that this frees travels in the same frame. It is
//! forgotten only when that is answered: after a reconnect, the shard sends again every live lease
//! that the consumer does not name.
//!
//! A message is named by its lease as well as its offset, since a record whose lease has expired
//! can come back under a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::lease::{Lease, Leased};
use crate::net::request::{Action, Request, Settlement};
use crate::proto::Verb;

#[derive(Default)]
pub struct Holdings {
    by_offset: BTreeMap<u64, Held>,
    used: Usage,
    renew_at: Option<Instant>,
}

/// The room that messages take up.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub records: usize,
    pub bytes: u64,
}

struct Held {
    lease: Arc<Lease>,
    stage: Stage,
    renew_at: Instant,
    /// It is past `max_hold`, and its lease will have ended by `renew_at`.
    lapsing: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Buffered,
    HandedOut,
    Leaving,
}

impl Held {
    fn leave(&mut self, used: &mut Usage) {
        if std::mem::replace(&mut self.stage, Stage::Leaving) != Stage::Leaving {
            used.records -= 1;
            used.bytes -= self.lease.bytes_per_record;
        }
    }

    /// A message that may have been worked on uses up its attempt. Any other gets it back.
    fn give_back(&mut self, offset: u64, used: &mut Usage) {
        let action = match self.stage {
            Stage::Buffered => Verb::Release.into(),
            Stage::HandedOut => {
                Action { reason: "the consumer left it unsettled".into(), ..Verb::Retry.into() }
            }
            Stage::Leaving => return,
        };
        self.leave(used);
        self.lease.link.send(Request::Settle(Settlement::new(&self.lease, offset, action, None)));
    }
}

impl Holdings {
    pub fn is_empty(&self) -> bool {
        self.by_offset.is_empty()
    }

    pub fn used(&self) -> Usage {
        self.used
    }

    /// No later than the first renewal that is due.
    pub fn renew_at(&self) -> Option<Instant> {
        self.renew_at
    }

    pub fn lease_ids(&self) -> Vec<String> {
        let ids: BTreeSet<_> = self.by_offset.values().map(|held| &held.lease.id).collect();
        ids.into_iter().cloned().collect()
    }

    pub fn insert(&mut self, lease: &Arc<Lease>, offset: u64, renew_at: Instant) {
        let held = Held { lease: lease.clone(), stage: Stage::Buffered, renew_at, lapsing: false };
        if let Some(mut expired) = self.by_offset.insert(offset, held) {
            expired.leave(&mut self.used);
        }
        self.used.records += 1;
        self.used.bytes += lease.bytes_per_record;
        self.renew_by(renew_at);
    }

    pub fn is_buffered(&self, Leased { lease, record, .. }: &Leased) -> bool {
        let held = self.by_offset.get(&record.offset);
        held.is_some_and(|held| Arc::ptr_eq(&held.lease, lease) && held.stage == Stage::Buffered)
    }

    /// Returns false if the message is no longer `Buffered`.
    pub fn hand_out(&mut self, leased: &Leased) -> bool {
        let held = self.get(&leased.lease, leased.record.offset);
        let Some((Held { stage: stage @ Stage::Buffered, .. }, _)) = held else { return false };
        *stage = Stage::HandedOut;
        true
    }

    /// From now on the message takes up no room, and is neither renewed nor given back.
    pub fn leave(&mut self, lease: &Arc<Lease>, offset: u64) {
        if let Some((held, used)) = self.get(lease, offset) {
            held.leave(used);
        }
    }

    /// Releases or retries the message, unless it is `Leaving`.
    pub fn give_back(&mut self, lease: &Arc<Lease>, offset: u64) {
        if let Some((held, used)) = self.get(lease, offset) {
            held.give_back(offset, used);
        }
    }

    pub fn give_back_all(&mut self) {
        for (&offset, held) in &mut self.by_offset {
            held.give_back(offset, &mut self.used);
        }
    }

    /// The message has been settled, or its lease is lost.
    pub fn forget(&mut self, lease: &Arc<Lease>, offset: u64) {
        if let Some((held, used)) = self.get(lease, offset) {
            held.leave(used);
            self.by_offset.remove(&offset);
        }
    }

    /// Sets the time of the message's next renewal.
    pub fn renew_after(&mut self, lease: &Arc<Lease>, offset: u64, delay: Duration) {
        let renew_at = Instant::now() + delay;
        if let Some((held, _)) = self.get(lease, offset) {
            (held.lapsing, held.renew_at) = (false, renew_at);
            self.renew_by(renew_at);
        }
    }

    /// The renewals that are due. Those that soon will be are taken along, to share the write.
    pub fn renewals(&mut self) -> Vec<Settlement> {
        let (now, mut renewals) = (Instant::now(), Vec::new());
        if self.renew_at.is_none_or(|time| time > now) {
            return renewals;
        }
        self.by_offset.retain(|&offset, held| {
            let length = held.lease.length;
            if held.stage == Stage::Leaving || held.renew_at > now + length / 6 {
                return true;
            }
            if now < held.lease.hold_until {
                let action = Action { duration: length, ..Verb::Extend.into() };
                renewals.push(Settlement::new(&held.lease, offset, action, None));
                held.renew_at = now + length / 3;
            } else if held.stage == Stage::Buffered {
                held.give_back(offset, &mut self.used);
            } else if held.lapsing {
                held.leave(&mut self.used);
                return false;
            } else {
                (held.lapsing, held.renew_at) = (true, now + length);
            }
            true
        });
        let staying = self.by_offset.values().filter(|held| held.stage != Stage::Leaving);
        self.renew_at = staying.map(|held| held.renew_at).min();
        renewals
    }

    fn get(&mut self, lease: &Arc<Lease>, offset: u64) -> Option<(&mut Held, &mut Usage)> {
        let held =
            self.by_offset.get_mut(&offset).filter(|held| Arc::ptr_eq(&held.lease, lease))?;
        Some((held, &mut self.used))
    }

    fn renew_by(&mut self, time: Instant) {
        self.renew_at = Some(self.renew_at.map_or(time, |earlier| earlier.min(time)));
    }
}
