"""What a leader decides: commits, linearizable reads, leadership transfer and changes of members.

`Replication` sends the log. An entry is committed once any majority of the voters has flushed it,
with or without the leader (Ongaro's thesis, section 10.2.1).

Reads use ReadIndex (section 6.4). A read that began in `Replication.round` r, with
read_index = max(commit_index, the index of this term's no-op), is ready when

    a majority has echoed a round > r, and applied.index >= read_index

In a leadership transfer (section 3.10) the leader takes no proposals, and sends TimeoutNow once

    successor.match_index == commit_index == journal.last.index

so that no proposal is left with an unknown outcome.

A configuration is proposed only once the one before it is committed, and so is an entry of this
term. The second rule, which corrects the thesis, rules out any change that an earlier leader left
uncommitted. A leader never removes itself, but hands over.
"""

import math
from collections import deque
from operator import attrgetter
from typing import Any, NamedTuple

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.configuration import Configuration, Goal, next_step
from tenure_cluster.raft.entries import Entry
from tenure_cluster.raft.membership import Membership
from tenure_cluster.raft.messages import SendQueue, to_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.progress import Progress
from tenure_cluster.raft.replication import Replication
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.v1.raft_pb2 import RaftMessage

_TICKET_RADIX = 2**64
"""A read ticket is a number of three digits in this radix: term, round and read index."""
_match_index = attrgetter("match_index")


class _Survey(NamedTuple):
    """A learner's survey, which waits for a majority to confirm this leader."""

    nonce: int
    ticket: int


class Leader:
    """Lives for one term. It is made just after the library has appended the term's no-op."""

    def __init__(
        self,
        options: Options,
        engine: Engine,
        journal: Journal,
        membership: Membership,
        send_queue: SendQueue,
        applier: Applier[Any],
    ) -> None:
        self.term = engine.term
        self.replication = Replication(options, engine, journal, membership, send_queue, applier)
        self.successor: Progress | None = None
        """Set while leadership is being transferred."""
        self._options = options
        self._engine = engine
        self._journal = journal
        self._membership = membership
        self._send_queue = send_queue
        self._applier = applier
        self._no_op_index = journal.last.index
        logged = journal.configurations
        self._configuration_index = logged[-1].index if logged else 0
        self._read_waiting = False
        self._may_commit = False
        """Whether a follower has acknowledged an uncommitted entry since the last `_commit`."""
        self._heartbeat_at = self._next_heartbeat(options.clock())
        self._transfer_until = math.inf
        self._recent_commits = deque([self._no_op_index], maxlen=2)
        """The commit index at the last heartbeats. A follower that has the older one keeps up."""
        self._surveys: dict[str, _Survey] = {}

    @property
    def next_tick(self) -> float:
        if self._may_commit or self._read_waiting:
            return -math.inf
        return min(self._heartbeat_at, self._transfer_until, self.replication.next_tick)

    def propose(self, command: bytes) -> int:
        # Straight into the journal: the library's queue would forward the command to the next
        # leader if this one were deposed before its next tick.
        index = self._journal.last.index + 1
        self._journal.append(Entry(command, index, self.term))
        return index

    def tick(self, now: float) -> None:
        beat = now >= self._heartbeat_at
        if beat or self._may_commit:
            self._commit(now)
        if not self._engine.is_leader:
            return
        if now >= self._transfer_until:
            self.successor, self._transfer_until = None, math.inf
        if beat:
            self._heartbeat_at = self._next_heartbeat(now)
            self._recent_commits.append(max(self._engine.commit_index, self._no_op_index))
            self._send_timeout_now()
        self.replication.tick(now, beat)
        self.send_read_round()

    def on_flushed(self, now: float) -> None:
        """The leader's own copy may complete a majority."""
        held = map(_match_index, self.replication.voters)
        if max(held, default=math.inf) > self._engine.commit_index:
            self._commit(now)

    def on_append_reply(self, peer: str, reply: RaftMessage.AppendReply, now: float) -> None:
        counted_index = self.replication.on_append_reply(peer, reply, now)
        self._may_commit |= counted_index > self._engine.commit_index
        if self.successor is not None and self.successor.name == peer:
            self._send_timeout_now()

    def begin_read(self) -> int:
        """Return a ticket that encodes what the read waits for, so no table of reads is needed."""
        self._read_waiting = bool(self.replication.voters)
        index = max(self._engine.commit_index, self._no_op_index)
        round = self.replication.round + 1
        return (self.term * _TICKET_RADIX + round) * _TICKET_RADIX + index

    def send_read_round(self) -> None:
        """Start one round of heartbeats for all the reads that have begun since the last."""
        if self._read_waiting:
            self._read_waiting = False
            self.replication.begin_round()
        if self._surveys:
            self._vouch_for_learners()

    def read_ready(self, ticket: int) -> bool:
        rest, index = divmod(ticket, _TICKET_RADIX)
        term, round = divmod(rest, _TICKET_RADIX)
        confirmed = 1 + sum(each.confirmed_round >= round for each in self.replication.voters)
        applied = self._applier.applied.index >= index
        return term == self.term and confirmed >= self._membership.majority and applied

    def transfer(self, to: str | None, now: float) -> bool:
        timers = self._options.timers
        candidates = [
            follower
            for follower in self.replication.voters
            if to in (None, follower.name)
            and not follower.link_broken
            and now - follower.heard_at < timers.election_min_s
        ]
        if self.successor is None and candidates:
            self.successor = max(candidates, key=lambda follower: follower.match_index)
            self._transfer_until = now + timers.transfer_s
            self._send_timeout_now()
        return self.successor is not None and to in (None, self.successor.name)

    def reconfigure(self, goal: Goal, now: float) -> None:
        """Take the next step towards the goal, if there is one that is safe now."""
        if self.successor is not None or not self._may_reconfigure():
            return
        name, before = self._options.name, self._membership.configuration
        since = now - self._options.timers.election_min_s
        sound = {name} | {
            each.name
            for each in self.replication.followers.values()
            if each.keeps_up(self._recent_commits[0], since)
        }
        step = next_step(before, goal, name, sound)
        if step is not None and self._is_held_widely(step, before, sound):
            self._options.log.info("changing members", **step.describe())
            self._configuration_index = self.propose(step.to_command())
        elif before.voters - goal.voters == {name} and goal.voters <= before.voters & sound:
            preferred = goal.preferred if goal.preferred in goal.voters else min(goal.voters)
            self.transfer(preferred, now)

    def on_configuration(self, now: float) -> None:
        """The configuration has changed, and with it perhaps what makes a majority."""
        self.replication.track_members()
        self._heartbeat_at = min(self._heartbeat_at, self._next_heartbeat(now))
        self._may_commit = self._read_waiting = True
        self.replication.send_entries(now)

    def on_survey(self, peer: str, survey: RaftMessage.Survey) -> None:
        known = self._surveys.get(peer)
        if self._is_learner(peer) and (known is None or known.nonce != survey.nonce):
            self._surveys[peer] = _Survey(survey.nonce, self.begin_read())

    def _commit(self, now: float) -> None:
        """Advance the commit index if a majority allows, and plan to tell the followers."""
        before, self._may_commit = self._engine.commit_index, False
        self._engine.tick()
        if self._engine.commit_index > before:
            self.replication.plan_commit_notices(now)
            self._send_timeout_now()

    def _next_heartbeat(self, now: float) -> float:
        """A multiple of the period, so that all the leaders on a node wake together."""
        period_s = self._options.timers.heartbeat_s
        due_at = math.floor(now / period_s + 1.5) * period_s
        return due_at if self.replication.followers else math.inf

    def _send_timeout_now(self) -> None:
        """Complete a leadership transfer, if one is under way and the successor is ready."""
        successor, last = self.successor, self._journal.last.index
        if successor is not None and successor.match_index == self._engine.commit_index == last:
            message = RaftMessage(term=self.term, timeout_now=RaftMessage.TimeoutNow())
            self._send_queue.send_early(successor.name, message)

    def _may_reconfigure(self) -> bool:
        return self._has_committed_own_entry() and self._has_committed_configuration()

    def _has_committed_own_entry(self) -> bool:
        return self._engine.commit_index >= self._no_op_index

    def _has_committed_configuration(self) -> bool:
        return self._configuration_index <= self._engine.commit_index

    def _is_held_widely(self, step: Configuration, before: Configuration, sound: set[str]) -> bool:
        """Before the voters change, each that counts as sound must have the announcement.

        One that has just died still looks sound, but acknowledges nothing more.
        """
        followers = self.replication.followers
        counted = [followers[name] for name in step.voters & sound - {self._options.name}]
        is_held = all(each.match_index >= self._configuration_index for each in counted)
        return is_held or step.voters == before.voters

    def _is_learner(self, peer: str) -> bool:
        """Whether it is one for certain: no change that could undo that is under way."""
        return peer in self._membership.configuration.learners and self._may_reconfigure()

    def _vouch_for_learners(self) -> None:
        for peer, survey in list(self._surveys.items()):
            if not self.read_ready(survey.ticket):
                continue
            del self._surveys[peer]
            if self._is_learner(peer):
                reply = RaftMessage.SurveyReply(
                    nonce=survey.nonce,
                    last=to_wire(self._journal.last),
                    intact=True,
                    committed=self._membership.configuration.to_wire(),
                    vouches=True,
                )
                self._send_queue.send(peer, survey_reply=reply)
