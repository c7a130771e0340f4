//! The session with one shard, which makes a write safe to send again.
//!
//! One numbered write is in flight at a time, and all that is queued meanwhile makes up the next.
//! When a link breaks, the next one resumes the session and sends the same write again. The shard
//! applies each number once, whichever node leads it, and repeats its first answer.
//!
//! A shard that has forgotten the session cannot recognise a repeat. So a write that may have been
//! applied is never sent in a new session: it fails with `OutcomeUnknown`.

use super::failure::Failure;
use super::write::{Command, Queue};
use crate::proto::{self, refusal::Reason};
use crate::{Error, Result};

#[derive(Default)]
pub struct Session {
    /// 0 until the shard has opened one, and after that has ended.
    pub id: u64,
    pub queue: Queue,
    answered: u64,
    in_flight: Option<InFlight>,
}

struct InFlight {
    write: proto::Write,
    commands: Vec<Command>,
    /// It was also sent on an earlier link, where it may have been applied.
    is_repeat: bool,
}

impl Session {
    pub fn is_writing(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Takes up the session that a new link has opened. Returns the write to send again.
    pub fn opened(&mut self, id: u64) -> Option<proto::Write> {
        if id != self.id {
            self.end("the session ended before the shard's answer arrived");
            self.id = id;
        }
        let in_flight = self.in_flight.as_mut()?;
        in_flight.is_repeat = true;
        Some(in_flight.write.clone())
    }

    /// Call it only while no write is in flight.
    pub fn next_write(&mut self) -> Option<proto::Write> {
        let commands = Some(self.queue.pack()).filter(|commands| !commands.is_empty())?;
        let write = proto::Write {
            sequence: self.answered + 1,
            answered: self.answered,
            commands: commands.iter().map(Command::encode).collect(),
        };
        self.in_flight = Some(InFlight { write: write.clone(), commands, is_repeat: false });
        Some(write)
    }

    /// Fails if the session is over, since a new one needs a new link.
    pub fn answer(&mut self, shard: u32, answer: proto::Answer) -> Result<(), Failure> {
        if let Some(refusal) = answer.refused {
            // For a whole write, "invalid" means out of turn, as after a restore from a backup.
            if matches!(refusal.reason(), Reason::SessionEnded | Reason::InvalidArgument) {
                self.take_back_write();
            } else if let Some(InFlight { commands, .. }) = self.first_try() {
                let error = Error::from_refusal(refusal.clone());
                commands.into_iter().for_each(|command| command.fail(&error));
            }
            self.end(&refusal.message);
            return Err(Failure::Interrupted(refusal.message));
        }
        if let Some(sent) = self.in_flight.take_if(|sent| sent.write.sequence == answer.sequence) {
            self.answered += 1;
            self.queue.answer(shard, sent.commands, answer.outcomes);
        }
        Ok(())
    }

    /// The present link did not apply the write. Unless an earlier one may have, it is unsent.
    pub fn take_back_write(&mut self) {
        if let Some(InFlight { commands, .. }) = self.first_try() {
            self.queue.put_back(commands);
        }
    }

    pub fn abort(&mut self, error: &Error) {
        self.end(&error.to_string());
        self.queue.fail(error);
    }

    fn first_try(&mut self) -> Option<InFlight> {
        self.in_flight.take_if(|sent| !sent.is_repeat)
    }

    fn end(&mut self, cause: &str) {
        (self.id, self.answered) = (0, 0);
        for command in self.in_flight.take().into_iter().flat_map(|sent| sent.commands) {
            command.fail(&Error::OutcomeUnknown(cause.into()));
        }
    }
}
