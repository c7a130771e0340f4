//! Packs the requests that wait for a shard into one write, and hands out its outcomes.
//!
//! The shard's cost is for each command, so requests are merged. Appends to one stream share a
//! batch, and settlements of one lease with one action share a list of ranges.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::request::{Append, Settlement};
use crate::proto::{self, command, outcome, refusal::Reason};
use crate::{Error, MIB, Receipt, Result, batch, time};

const MAX_COMMANDS: usize = 1024;
const MAX_ITEMS: usize = 8192;
const MAX_BYTES: usize = 3 * MIB;

#[derive(Default)]
pub struct Queue {
    pub appends: VecDeque<Append>,
    pub settlements: VecDeque<Settlement>,
    /// Settlements go first, lest a lease end. But if they crowd out the appends, those are next.
    appends_first: bool,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.settlements.is_empty()
    }

    pub fn drop_abandoned(&mut self) {
        self.appends.retain(|append| !append.reply.is_abandoned());
        self.settlements.retain(|settlement| !settlement.withdraw_if_abandoned());
    }

    pub fn fail(&mut self, error: &Error) {
        Command::Append(self.appends.drain(..).collect()).fail(error);
        Command::Settle(self.settlements.drain(..).collect()).fail(error);
    }

    /// Takes as much as one write can hold.
    pub fn pack(&mut self) -> Vec<Command> {
        let (mut write, waiting) = (Packing::default(), self.appends.len());
        if self.appends_first {
            write.take_appends(&mut self.appends);
        }
        write.take_settlements(&mut self.settlements);
        write.take_appends(&mut self.appends);
        self.appends_first = waiting > 0 && self.appends.len() == waiting;
        write.commands
    }

    /// Takes back commands that were certainly not applied, ahead of all that came since.
    pub fn put_back(&mut self, commands: Vec<Command>) {
        for command in commands.into_iter().rev() {
            match command {
                Command::Append(appends) => {
                    for append in appends.into_iter().rev() {
                        append.reply.unclaim();
                        self.appends.push_front(append);
                    }
                }
                Command::Settle(settlements) => {
                    for settlement in settlements.into_iter().rev() {
                        settlement.unclaim();
                        self.settlements.push_front(settlement);
                    }
                }
            }
        }
    }

    /// Answers each command's callers, or queues their requests again.
    pub fn answer(&mut self, shard: u32, commands: Vec<Command>, outcomes: Vec<proto::Outcome>) {
        use outcome::Kind::{Appended, Refused, Settled};
        let mut again = Vec::new();
        let mut outcomes = outcomes.into_iter();
        for command in commands {
            match (command, outcomes.next().and_then(|outcome| outcome.kind)) {
                (Command::Append(appends), Some(Appended(appended))) => {
                    send_receipts(shard, appends, appended);
                }
                (Command::Settle(settlements), Some(Settled(settled))) => {
                    for settlement in settlements {
                        let result = check_held(settlement.offset, &settled.lost);
                        settlement.finish(result);
                    }
                }
                (Command::Append(mut appends), Some(Refused(_))) if appends.len() > 1 => {
                    appends.iter_mut().for_each(|append| append.may_share = false);
                    again.push(Command::Append(appends));
                }
                (command @ Command::Settle(_), Some(Refused(r))) if r.reason() == Reason::Busy => {
                    again.push(command);
                }
                (command, Some(Refused(refusal))) => command.fail(&Error::from_refusal(refusal)),
                (command, _) => command.fail(&Error::OutcomeUnknown("unreadable answer".into())),
            }
        }
        self.put_back(again);
    }
}

fn send_receipts(shard: u32, appends: Vec<Append>, appended: proto::Appended) {
    let duplicates = appended.duplicate_indexes.into_iter().zip(appended.duplicate_offsets);
    let (mut duplicates, mut next_offset) = (duplicates.peekable(), appended.first_offset);
    let mut receipts = (0..).map(|index| match duplicates.next_if(|(at, _)| *at == index) {
        Some((_, offset)) => Receipt { shard, offset, duplicate: true },
        None => {
            next_offset += 1;
            Receipt { shard, offset: next_offset - 1, duplicate: false }
        }
    });
    for append in appends {
        append.reply.send(Ok(receipts.by_ref().take(append.positions.len()).collect()));
    }
}

fn check_held(offset: u64, lost: &[proto::Lost]) -> Result<()> {
    let covers = |lost: &&proto::Lost| {
        (lost.first_offset..lost.first_offset + u64::from(lost.count)).contains(&offset)
    };
    lost.iter().find(covers).map_or(Ok(()), |lost| Err(Error::lease_lost(lost.state())))
}

/// The requests that were merged into one command.
pub enum Command {
    Append(Vec<Append>),
    Settle(Vec<Settlement>),
}

impl Command {
    pub fn encode(&self) -> proto::Command {
        let kind = match self {
            Self::Append(appends) => {
                let records: Vec<_> = appends.iter().flat_map(Append::records).collect();
                command::Kind::Append(proto::Append {
                    stream: appends[0].route.stream.clone(),
                    stream_id: appends[0].route.stream_id,
                    batch: batch::encode(&records),
                })
            }
            Self::Settle(settlements) => {
                let Settlement { lease, action, .. } = &settlements[0];
                let mut offsets: Vec<_> = settlements.iter().map(|each| each.offset).collect();
                offsets.sort_unstable();
                let runs = offsets.chunk_by(|offset, next| offset + 1 == *next);
                command::Kind::Settle(proto::Settle {
                    lease: lease.id.clone(),
                    verb: action.verb.into(),
                    ranges: runs.flat_map(|run| [run[0], run.len() as u64]).collect(),
                    duration_ms: time::millis(action.duration),
                    reason: action.reason.clone(),
                    traceback: String::new(),
                })
            }
        };
        proto::Command { kind: Some(kind) }
    }

    pub fn fail(self, error: &Error) {
        match self {
            Self::Append(all) => all.into_iter().for_each(|a| a.reply.send(Err(error.clone()))),
            Self::Settle(all) => all.into_iter().for_each(|s| s.finish(Err(error.clone()))),
        }
    }
}

#[derive(Default)]
struct Packing {
    commands: Vec<Command>,
    items: usize,
    bytes: usize,
}

/// A batch that more appends may join.
struct OpenBatch {
    command: usize,
    records: usize,
    bytes: usize,
}

impl Packing {
    fn has_room(&self, items: usize, bytes: usize) -> bool {
        self.commands.is_empty()
            || (self.commands.len() < MAX_COMMANDS
                && self.items + items <= MAX_ITEMS
                && self.bytes + bytes <= MAX_BYTES)
    }

    fn take_appends(&mut self, queue: &mut VecDeque<Append>) {
        let mut open = HashMap::<u64, OpenBatch>::new();
        while queue.front().is_some_and(|next| self.has_room(next.positions.len(), next.size)) {
            let Some(append) = queue.pop_front().filter(|a| a.reply.claim()) else { continue };
            let (stream_id, records, bytes) =
                (append.route.stream_id, append.positions.len(), append.size);
            self.items += records;
            self.bytes += bytes;
            if let Some(batch) = open.get_mut(&stream_id)
                && append.may_share
                && batch.records + records <= batch::MAX_RECORDS
                && batch.bytes + bytes <= append.route.batch_bytes
                && let Command::Append(appends) = &mut self.commands[batch.command]
            {
                batch.records += records;
                batch.bytes += bytes;
                appends.push(append);
                continue;
            }
            if append.may_share {
                open.insert(stream_id, OpenBatch { command: self.commands.len(), records, bytes });
            }
            self.commands.push(Command::Append(vec![append]));
        }
    }

    fn take_settlements(&mut self, queue: &mut VecDeque<Settlement>) {
        let (mut open, mut messages) = (HashMap::new(), HashSet::new());
        while queue.front().is_some_and(|next| self.has_room(1, next.action.reason.len())) {
            let claimed = queue.pop_front().and_then(|mut next| next.claim().then_some(next));
            let Some(settlement) = claimed else { continue };
            let Settlement { lease, offset, action, .. } = &settlement;
            let lease = Arc::as_ptr(lease);
            // A message's second settlement must be in a later command than its first.
            if !messages.insert((lease, *offset)) {
                open.clear();
                messages = HashSet::from([(lease, *offset)]);
            }
            self.items += 1;
            let command = *open.entry((lease, action.clone())).or_insert_with(|| {
                self.bytes += action.reason.len();
                self.commands.push(Command::Settle(Vec::new()));
                self.commands.len() - 1
            });
            if let Command::Settle(settlements) = &mut self.commands[command] {
                settlements.push(settlement);
            }
        }
    }
}
