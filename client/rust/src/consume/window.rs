//! The messages that one consumer holds, over all shards: the only owner of their state.
//!
//! The window has no task. The shards' links bring it deliveries and notices, and ask it for
//! demands and renewals just before they send, so neither piles up during an outage.
//!
//! A message is `Buffered`, then `HandedOut`, and takes up room in both stages. It is `Leaving`
//! from when its settlement is sent, so the credit that this frees travels in the same frame. It is
//! forgotten only when that is answered: after a reconnect, the shard sends again every live lease
//! that the consumer does not name.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::credit::{self, Credit};
use crate::net::catalog::Route;
use crate::net::link::Link;
use crate::net::request::{Action, Attachment, Origin, Request, Settlement};
use crate::proto::{Attach, Delivery, Demand, Notice, Verb};
use crate::{Error, MIB, Record, Result, batch, lock, time};

const MAX_HELD_BYTES: u64 = 64 * MIB as u64;
const REATTACH_AFTER: Duration = Duration::from_secs(1);

/// One grant of records by a shard.
pub struct Lease {
    pub id: String,
    pub link: Link,
    length: Duration,
    hold_until: Instant,
    bytes_per_record: u64,
    window: Weak<Window>,
}

impl Lease {
    pub fn with_window(&self, action: impl FnOnce(&Window)) {
        self.window.upgrade().inspect(|window| action(window));
    }
}

pub struct Leased {
    pub lease: Arc<Lease>,
    pub record: Record,
    pub attempts: u32,
}

pub struct Terms {
    /// The most messages that may take up room.
    pub capacity: usize,
    /// `None` for the group's own.
    pub lease: Option<Duration>,
    pub max_hold: Duration,
}

/// Checks the option that becomes a window's capacity.
pub fn capacity(option: &str, value: usize) -> Result<usize> {
    match value {
        0 => Err(Error::InvalidArgument(format!("{option} must be at least 1"))),
        _ => Ok(value.min(u32::MAX as usize)),
    }
}

pub struct Window {
    /// The consumer's id.
    pub id: String,
    route: Arc<Route>,
    links: Vec<Link>,
    terms: Terms,
    state: Mutex<State>,
    changed: Notify,
    unfinished: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// These two are in the order of `Window::links`.
    shards: Vec<Shard>,
    credits: Vec<Credit>,
    turn: usize,
    /// In the order in which to run them. Those that are no longer `Buffered` are passed over.
    buffer: VecDeque<Leased>,
    used: Usage,
    closed: bool,
    error: Option<Error>,
}

#[derive(Default)]
struct Shard {
    /// By offset.
    held: BTreeMap<u64, Held>,
    /// No later than the first renewal that is due.
    renew_at: Option<Instant>,
    /// The record limit, byte limit and `detach` that the present link was last sent.
    demanded: Option<(u64, u64, bool)>,
    attach_at: Option<Instant>,
    has_attached: bool,
    has_left: bool,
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

#[derive(Default)]
struct Usage {
    records: usize,
    bytes: u64,
}

impl Held {
    /// Frees its room. Returns whether it had any.
    fn leave(&mut self, used: &mut Usage) -> bool {
        let had_room = std::mem::replace(&mut self.stage, Stage::Leaving) != Stage::Leaving;
        if had_room {
            used.records -= 1;
            used.bytes -= self.lease.bytes_per_record;
        }
        had_room
    }
}

impl Shard {
    fn get(&mut self, lease: &Arc<Lease>, offset: u64) -> Option<&mut Held> {
        self.held.get_mut(&offset).filter(|held| Arc::ptr_eq(&held.lease, lease))
    }

    fn buffered(&mut self, leased: &Leased) -> Option<&mut Held> {
        self.get(&leased.lease, leased.record.offset).filter(|held| held.stage == Stage::Buffered)
    }

    fn renew_by(&mut self, time: Instant) {
        self.renew_at = Some(self.renew_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// What a poll needs to know.
pub struct Progress {
    pub has_messages: bool,
    /// It is full, or every shard has said that it has no more.
    pub is_complete: bool,
}

/// The consumer's side.
impl Window {
    pub fn open(route: Arc<Route>, links: Vec<Link>, terms: Terms) -> Arc<Self> {
        let window = Arc::new(Self {
            id: format!("{:016x}", random_id()),
            state: Mutex::new(State {
                shards: links.iter().map(|_| Shard::default()).collect(),
                credits: vec![Credit::default(); links.len()],
                turn: route.next_turn(),
                ..State::default()
            }),
            route,
            links,
            terms,
            changed: Notify::new(),
            unfinished: watch::Sender::new(()),
        });
        for link in &window.links {
            let _unfinished = window.unfinished.subscribe();
            link.send(Request::Attach(Attachment { window: window.clone(), _unfinished }));
        }
        window
    }

    /// The next message, or `None` once the window is closed.
    pub async fn next(&self) -> Result<Option<Leased>> {
        loop {
            let changed = self.changed.notified();
            {
                let state = &mut *lock(&self.state);
                if state.closed {
                    return state.error.clone().map_or(Ok(None), Err);
                }
                while let Some(leased) = state.buffer.pop_front() {
                    let shard = &mut state.shards[self.index(leased.record.shard)];
                    if let Some(held) = shard.buffered(&leased) {
                        held.stage = Stage::HandedOut;
                        return Ok(Some(leased));
                    }
                }
            }
            changed.await;
        }
    }

    /// Waits until a poll has come far enough, or the window is closed.
    pub async fn wait_for(&self, is_enough: impl Fn(Progress) -> bool) {
        loop {
            let changed = self.changed.notified();
            {
                let state = lock(&self.state);
                let Usage { records, bytes } = state.used;
                let is_complete = records >= self.terms.capacity
                    || bytes >= MAX_HELD_BYTES
                    || state.credits.iter().all(|credit| credit.has_work == Some(false));
                if state.closed || is_enough(Progress { has_messages: records > 0, is_complete }) {
                    return;
                }
            }
            changed.await;
        }
    }

    /// Ends a poll. Its messages become the caller's, and are neither renewed nor given back.
    pub fn take_all(&self) -> Result<Vec<Leased>> {
        let state = &mut *lock(&self.state);
        if state.closed {
            return Err(state.error.clone().unwrap_or_else(Error::closed));
        }
        let mut taken = Vec::from(std::mem::take(&mut state.buffer));
        taken.retain(|leased| {
            let held = state.shards[self.index(leased.record.shard)].buffered(leased);
            held.is_some_and(|held| held.leave(&mut state.used))
        });
        self.close_locked(state, None);
        Ok(taken)
    }

    /// An error that names a shard which has not answered, if there is one.
    pub fn check_reachable(&self) -> Result<()> {
        let silent = lock(&self.state).credits.iter().position(|credit| credit.has_work.is_none());
        silent.map_or(Ok(()), |index| Err(self.links[index].leader.unavailable()))
    }

    /// Retries a message that was dropped, unless it has been settled.
    pub fn abandon(&self, lease: &Arc<Lease>, offset: u64) {
        let state = &mut *lock(&self.state);
        if let Some(held) = state.shards[self.index(lease.link.shard)].get(lease, offset)
            && held.stage == Stage::HandedOut
        {
            self.give_back(held, offset, &mut state.used);
        }
    }

    /// Gives back all that is held, and detaches from every shard.
    pub fn close(&self, error: Option<Error>) {
        self.close_locked(&mut lock(&self.state), error);
    }

    /// Waits until the shards have confirmed all that `close` began.
    pub async fn finished(&self) {
        self.unfinished.closed().await;
    }

    fn close_locked(&self, state: &mut State, error: Option<Error>) {
        if std::mem::replace(&mut state.closed, true) {
            return;
        }
        state.error = error;
        state.buffer.clear();
        for (shard, link) in state.shards.iter_mut().zip(&self.links) {
            for (&offset, held) in &mut shard.held {
                self.give_back(held, offset, &mut state.used);
            }
            shard.has_left |= !shard.has_attached;
            link.send(Request::Wake);
        }
        self.changed.notify_waiters();
    }

    /// A message that may have been worked on uses up its attempt. Any other gets it back.
    fn give_back(&self, held: &mut Held, offset: u64, used: &mut Usage) {
        let action = match held.stage {
            Stage::Buffered => Verb::Release.into(),
            Stage::HandedOut => {
                Action { reason: "the consumer left it unsettled".into(), ..Verb::Retry.into() }
            }
            Stage::Leaving => return,
        };
        held.leave(used);
        held.lease.link.send(Request::Settle(self.settlement(&held.lease, offset, action)));
    }

    fn settlement(&self, lease: &Arc<Lease>, offset: u64, action: Action) -> Settlement {
        let origin = Origin::Consumer { _unfinished: self.unfinished.subscribe() };
        Settlement::new(lease, offset, action, origin)
    }

    fn index(&self, shard: u32) -> usize {
        let index = self.links.iter().position(|link| link.shard == shard);
        index.expect("only the window's own links and leases name a shard")
    }
}

/// The links' side.
impl Window {
    /// What to tell a shard, if that differs from what it was last told.
    pub fn demand(&self, shard: u32) -> Option<Demand> {
        let (state, index) = (&mut *lock(&self.state), self.index(shard));
        let shard = &state.shards[index];
        if shard.has_left || shard.attach_at.is_some_and(|time| time > Instant::now()) {
            return None;
        }
        state.credits[index].attached = true;
        self.distribute(state, index);
        let (shard, credit) = (&mut state.shards[index], state.credits[index]);
        let wanted = match state.closed {
            true => (0, 0, true),
            false => (credit.record_limit, credit.byte_limit, false),
        };
        let attach = match shard.demanded.replace(wanted) {
            Some(demanded) if demanded == wanted => return None,
            Some(_) => None,
            None => Some(self.attach(shard)),
        };
        let (consumer, (record_limit, byte_limit, detach)) = (self.id.clone(), wanted);
        Some(Demand { consumer, attach, record_limit, byte_limit, detach, busy: false })
    }

    pub fn deliver(self: &Arc<Self>, shard: u32, delivery: Delivery) {
        let lease = Arc::new(Lease {
            id: delivery.lease.clone(),
            link: self.links[self.index(shard)].clone(),
            length: time::duration(delivery.lease_ms),
            hold_until: time::after(self.terms.max_hold),
            bytes_per_record: delivery.size / u64::from(delivery.count.max(1)),
            window: Arc::downgrade(self),
        });
        let spent = (!delivery.resent).then_some((delivery.count.into(), delivery.size));
        let messages = match unpack(&lease, delivery) {
            Ok(messages) => messages,
            Err(error) => return self.close(Some(error)),
        };
        let (state, index) = (&mut *lock(&self.state), self.index(shard));
        if let Some((records, bytes)) = spent {
            state.credits[index].spend(records, bytes);
        }
        if state.buffer.len() > state.used.records {
            let shards = &mut state.shards;
            state.buffer.retain(|l| shards[self.index(l.record.shard)].buffered(l).is_some());
        }
        let (shard, renew_at) = (&mut state.shards[index], Instant::now() + lease.length / 3);
        shard.renew_by(renew_at);
        for leased in messages {
            let offset = leased.record.offset;
            let mut held =
                Held { lease: lease.clone(), stage: Stage::Buffered, renew_at, lapsing: false };
            if let Some(mut expired) = shard.held.remove(&offset) {
                expired.leave(&mut state.used);
            }
            state.used.records += 1;
            state.used.bytes += lease.bytes_per_record;
            if state.closed || state.used.records > self.terms.capacity {
                self.give_back(&mut held, offset, &mut state.used);
            } else {
                state.buffer.push_back(leased);
            }
            shard.held.insert(offset, held);
        }
        self.changed.notify_waiters();
    }

    pub fn notice(&self, shard: u32, notice: Notice) {
        let (state, index) = (&mut *lock(&self.state), self.index(shard));
        match notice.refused.map(Error::from_refusal) {
            None if !notice.detached => state.credits[index].has_work = Some(notice.has_work),
            None | Some(Error::Unavailable(_)) if !state.closed => {
                state.shards[index].attach_at = Some(Instant::now() + REATTACH_AFTER);
                self.detached(state, index);
            }
            error => {
                self.close_locked(state, error);
                state.shards[index].has_left = true;
            }
        }
        self.changed.notify_waiters();
    }

    pub fn disconnected(&self, shard: u32) {
        self.detached(&mut lock(&self.state), self.index(shard));
    }

    pub fn has_left(&self, shard: u32) -> bool {
        lock(&self.state).shards[self.index(shard)].has_left
    }

    pub fn renew_at(&self, shard: u32) -> Option<Instant> {
        lock(&self.state).shards[self.index(shard)].renew_at
    }

    /// The renewals that are due. Those that soon will be are taken along, to share the write.
    pub fn renewals(&self, shard: u32) -> Vec<Settlement> {
        let (state, now) = (&mut *lock(&self.state), Instant::now());
        let (shard, mut renewals) = (&mut state.shards[self.index(shard)], Vec::new());
        if shard.renew_at.is_none_or(|time| time > now) {
            return renewals;
        }
        shard.held.retain(|&offset, held| {
            let length = held.lease.length;
            if held.stage == Stage::Leaving || held.renew_at > now + length / 6 {
                return true;
            }
            if now < held.lease.hold_until {
                let action = Action { duration: length, ..Verb::Extend.into() };
                renewals.push(self.settlement(&held.lease, offset, action));
                held.renew_at = now + length / 3;
            } else if held.stage == Stage::Buffered {
                self.give_back(held, offset, &mut state.used);
            } else if held.lapsing {
                return !held.leave(&mut state.used);
            } else {
                (held.lapsing, held.renew_at) = (true, now + length);
            }
            true
        });
        let staying = shard.held.values().filter(|held| held.stage != Stage::Leaving);
        shard.renew_at = staying.map(|held| held.renew_at).min();
        renewals
    }

    /// A caller's settlement is about to be sent.
    pub fn sending(&self, lease: &Arc<Lease>, offset: u64, action: &Action) {
        let state = &mut *lock(&self.state);
        let shard = &mut state.shards[self.index(lease.link.shard)];
        let Some(held) = shard.get(lease, offset) else { return };
        if action.verb == Verb::Extend {
            // Not so soon that a renewal would shorten it, nor so late that it has ended.
            let late = action.duration.saturating_sub(lease.length * 2 / 3);
            let renew_at = Instant::now() + late.max(action.duration / 3);
            (held.lapsing, held.renew_at) = (false, renew_at);
            shard.renew_by(renew_at);
        } else {
            held.leave(&mut state.used);
        }
    }

    /// An extension has failed, so the lease may end sooner than was thought.
    pub fn renew_soon(&self, lease: &Arc<Lease>, offset: u64) {
        self.sending(lease, offset, &Action { duration: lease.length / 2, ..Verb::Extend.into() });
    }

    /// The message has been settled, or its lease is lost.
    pub fn forget(&self, lease: &Arc<Lease>, offset: u64) {
        let state = &mut *lock(&self.state);
        let shard = &mut state.shards[self.index(lease.link.shard)];
        if let Some(held) = shard.get(lease, offset) {
            held.leave(&mut state.used);
            shard.held.remove(&offset);
        }
    }

    fn attach(&self, shard: &mut Shard) -> Attach {
        let leases: BTreeSet<_> = shard.held.values().map(|held| &held.lease.id).collect();
        Attach {
            stream: self.route.stream.clone(),
            group: self.route.group.clone(),
            group_id: self.route.group_id,
            lease_ms: self.terms.lease.map_or(0, time::millis),
            known_leases: leases.into_iter().cloned().collect(),
            resume: std::mem::replace(&mut shard.has_attached, true),
            once: false,
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
        }
    }

    fn detached(&self, state: &mut State, index: usize) {
        state.shards[index].demanded = None;
        state.credits[index] = Credit::default();
        self.distribute(state, index);
    }

    /// Shares out the free room, and wakes the links that this concerns, but for the one that asks.
    fn distribute(&self, state: &mut State, asking: usize) {
        let records = self.terms.capacity.saturating_sub(state.used.records) as u64;
        let bytes = MAX_HELD_BYTES.saturating_sub(state.used.bytes);
        let before = state.credits.clone();
        credit::distribute(&mut state.credits, &mut state.turn, records, bytes);
        for (index, link) in self.links.iter().enumerate() {
            if index != asking && state.credits[index] != before[index] {
                link.send(Request::Wake);
            }
        }
    }
}

/// From the system's entropy, so that no two processes share an id however they seed `fastrand`.
fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// A delivery's messages, in the order in which to run them.
fn unpack(lease: &Arc<Lease>, delivery: Delivery) -> Result<Vec<Leased>> {
    let mut messages = Vec::new();
    for part in delivery.leased {
        let records = batch::decode(lease.link.shard, part.chunk.unwrap_or_default())?;
        let leased = |record| Leased { lease: lease.clone(), record, attempts: part.attempts };
        messages.extend(records.into_iter().map(leased));
    }
    if !delivery.order.is_empty() {
        let ranks: HashMap<u64, usize> = delivery.order.into_iter().zip(0..).collect();
        messages.sort_by_cached_key(|leased| ranks.get(&leased.record.offset));
    }
    Ok(messages)
}
