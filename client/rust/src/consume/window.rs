//! One consumer's state over all shards: its buffer, its room, and its attachment to each shard.
//!
//! The window has no task. The shards' links bring it deliveries and notices, and ask it for
//! demands and renewals just before they send, so neither piles up during an outage.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::credit::{self, Credit};
use super::holdings::{Holdings, Usage};
use super::lease::{Lease, Leased};
use crate::net::{catalog::Route, link::Link, request::Request};
use crate::proto::{Attach, Delivery, Demand, Notice};
use crate::{Error, MIB, Result, lock, time};

const MAX_HELD_BYTES: u64 = 64 * MIB as u64;
const REATTACH_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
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
}

#[derive(Default)]
struct State {
    /// These two are in the order of `Window::links`.
    shards: Vec<Shard>,
    credits: Vec<Credit>,
    turn: usize,
    /// In the order in which to run them. Those that are no longer held are passed over.
    buffer: VecDeque<Leased>,
    closed: bool,
    error: Option<Error>,
}

#[derive(Default)]
struct Shard {
    holdings: Holdings,
    /// The record limit, byte limit and `detach` that the present link was last sent.
    demanded: Option<(u64, u64, bool)>,
    attach_at: Option<Instant>,
    has_attached: bool,
    has_left: bool,
}

impl State {
    fn used(&self) -> Usage {
        let usages = self.shards.iter().map(|shard| shard.holdings.used());
        let records = usages.clone().map(|used| used.records).sum();
        Usage { records, bytes: usages.map(|used| used.bytes).sum() }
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
            // From the system's entropy, since two processes may seed `fastrand` alike.
            id: format!("{:016x}", RandomState::new().hash_one(())),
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
        });
        window.links.iter().for_each(|link| link.send(Request::Attach(window.clone())));
        window
    }

    /// The next message, or `None` once the window is closed.
    pub async fn next(&self) -> Result<Option<Leased>> {
        self.until(|state| match state.closed {
            true => Some(state.error.clone().map_or(Ok(None), Err)),
            false => self.hand_out(state).map(|leased| Ok(Some(leased))),
        })
        .await
    }

    /// Waits until a poll has come far enough, or the window is closed.
    pub async fn wait_for(&self, is_enough: impl Fn(Progress) -> bool) {
        self.until(|state| {
            let Usage { records, bytes } = state.used();
            let is_complete = records >= self.terms.capacity
                || bytes >= MAX_HELD_BYTES
                || state.credits.iter().all(|credit| credit.has_work == Some(false));
            let progress = Progress { has_messages: records > 0, is_complete };
            (state.closed || is_enough(progress)).then_some(())
        })
        .await
    }

    /// Ends a poll. Its messages become the caller's, and are neither renewed nor given back.
    pub fn take_all(&self) -> Result<Vec<Leased>> {
        let state = &mut *lock(&self.state);
        if state.closed {
            return Err(state.error.clone().unwrap_or_else(Error::closed));
        }
        let taken: Vec<_> = std::iter::from_fn(|| self.hand_out(state)).collect();
        for Leased { lease, record, .. } in &taken {
            state.shards[self.index(record.shard)].holdings.leave(lease, record.offset);
        }
        self.close_locked(state, None);
        Ok(taken)
    }

    /// An error that names a shard which has not answered, if there is one.
    pub fn check_reachable(&self) -> Result<()> {
        let silent = lock(&self.state).credits.iter().position(|credit| credit.has_work.is_none());
        silent.map_or(Ok(()), |index| Err(self.links[index].leader.unavailable()))
    }

    /// Gives back all that is held, and detaches from every shard.
    pub fn close(&self) {
        self.close_locked(&mut lock(&self.state), None);
    }

    /// Waits until the shards have confirmed all that `close` began.
    pub async fn finished(&self) {
        let is_finished = |shard: &Shard| shard.has_left && shard.holdings.is_empty();
        self.until(|state| state.shards.iter().all(is_finished).then_some(())).await
    }

    async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut lock(&self.state)) {
                return found;
            }
            changed.await;
        }
    }

    fn hand_out(&self, state: &mut State) -> Option<Leased> {
        std::iter::from_fn(|| state.buffer.pop_front())
            .find(|leased| state.shards[self.index(leased.record.shard)].holdings.hand_out(leased))
    }

    fn close_locked(&self, state: &mut State, error: Option<Error>) {
        if std::mem::replace(&mut state.closed, true) {
            return;
        }
        state.error = error;
        state.buffer.clear();
        for (shard, link) in state.shards.iter_mut().zip(&self.links) {
            shard.holdings.give_back_all();
            shard.has_left |= !shard.has_attached;
            link.send(Request::Wake);
        }
        self.changed.notify_waiters();
    }

    fn index(&self, shard: u32) -> usize {
        let index = self.route.shards.iter().position(|&each| each == shard);
        index.expect("only the window's own links and leases name a shard")
    }
}

/// The links' side.
impl Window {
    pub fn with_holdings<T>(&self, shard: u32, action: impl FnOnce(&mut Holdings) -> T) -> T {
        let state = &mut *lock(&self.state);
        let holdings = &mut state.shards[self.index(shard)].holdings;
        let result = action(holdings);
        if state.closed && holdings.is_empty() {
            self.changed.notify_waiters();
        }
        result
    }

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
        let Delivery { count, size, resent, .. } = delivery;
        let (index, count) = (self.index(shard), u64::from(count));
        let lease = Arc::new(Lease {
            id: delivery.lease.clone(),
            link: self.links[index].clone(),
            length: time::duration(delivery.lease_ms),
            hold_until: time::after(self.terms.max_hold),
            bytes_per_record: size / count.max(1),
            window: Arc::downgrade(self),
        });
        // A lease that is sent again has been running for an unknown time.
        let renew_at = Instant::now() + if resent { Duration::ZERO } else { lease.length / 3 };
        let (messages, state) = (lease.unpack(delivery), &mut *lock(&self.state));
        let messages = match messages {
            Ok(messages) => messages,
            Err(error) => return self.close_locked(state, Some(error)),
        };
        if !resent {
            state.credits[index].spend(count, size);
        }
        let used = state.used().records;
        if state.buffer.len() > used {
            state.buffer.retain(|leased| {
                state.shards[self.index(leased.record.shard)].holdings.is_buffered(leased)
            });
        }
        let holdings = &mut state.shards[index].holdings;
        let room = self.terms.capacity.saturating_sub(used - holdings.used().records);
        for leased in messages {
            holdings.insert(&lease, leased.record.offset, renew_at);
            if state.closed || holdings.used().records > room {
                holdings.give_back(&lease, leased.record.offset);
            } else {
                state.buffer.push_back(leased);
            }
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
            error => self.leave(state, index, error),
        }
        self.changed.notify_waiters();
    }

    /// The shard's link has broken, and another will follow.
    pub fn disconnected(&self, shard: u32) {
        self.detached(&mut lock(&self.state), self.index(shard));
    }

    /// The shard's link was refused for good.
    pub fn refused(&self, shard: u32, error: Error) {
        self.leave(&mut lock(&self.state), self.index(shard), Some(error));
        self.changed.notify_waiters();
    }

    pub fn has_left(&self, shard: u32) -> bool {
        lock(&self.state).shards[self.index(shard)].has_left
    }

    fn attach(&self, shard: &mut Shard) -> Attach {
        Attach {
            stream: self.route.stream.clone(),
            group: self.route.group.clone(),
            group_id: self.route.group_id,
            lease_ms: self.terms.lease.map_or(0, time::millis),
            known_leases: shard.holdings.lease_ids(),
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

    fn leave(&self, state: &mut State, index: usize, error: Option<Error>) {
        self.close_locked(state, error);
        state.shards[index].has_left = true;
    }

    /// Shares out the free room, and wakes the links that this concerns, but for the one that asks.
    fn distribute(&self, state: &mut State, asking: usize) {
        let (used, before) = (state.used(), state.credits.clone());
        let records = self.terms.capacity.saturating_sub(used.records) as u64;
        let bytes = MAX_HELD_BYTES.saturating_sub(used.bytes);
        credit::distribute(&mut state.credits, &mut state.turn, records, bytes);
        for (index, link) in self.links.iter().enumerate() {
            if index != asking && state.credits[index] != before[index] {
                link.send(Request::Wake);
            }
        }
    }
}
