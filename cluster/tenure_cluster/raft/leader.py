"""The leader's role: replication, linearizable reads, leadership transfer and changes of members.

Replication is pipelined. Entries are sent without waiting for replies, up to a window of bytes
for each follower, and nothing is resent on a timer. A heartbeat names the last entry sent, so a
follower that missed one rejects it, and the leader rewinds to what that follower holds. If the
journal no longer has those entries, the follower is sent a snapshot. For each follower:

    match_index < next_index <= journal.last.index + 1

The leader sends entries before it has flushed them, so that all the disks work at once. An entry
is committed once any majority has flushed it, with or without the leader (Ongaro's thesis, section
10.2.1).

Followers that are at the same place are sent the same message, so that it is built only once.

No heartbeat waits behind much data. Once more than `Bounds.bulk_bytes` would be in flight, entries
are marked as bulk, and the host sends them another way. Later entries follow them there until they
are acknowledged, to stay in order. So does the heartbeat that names the last entry sent, while one
that names no entry goes the usual way.

Every AppendEntries carries the leader's `round`, a counter that the reply echoes. The leader
raises it whenever it must tell replies to later messages from replies to earlier ones: after a
rewind, and for a read. Reads use ReadIndex (section 6.4). A read that began in
round r, with read_index = max(commit_index, the index of this term's no-op), is ready when

    a majority has echoed a round > r, and applied.index >= read_index

In a leadership transfer (section 3.10) the leader takes no proposals, and sends TimeoutNow once

    successor.match_index == commit_index == journal.last.index

so that no proposal is left with an unknown outcome.

A configuration is proposed only once the one before it is committed, and so is an entry of this
term. Without the second rule, which corrects the thesis, it could compete with a change that an
earlier leader left uncommitted. A leader never removes itself, but hands over.
"""

import math
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.configuration import Configuration, Goal, next_step
from tenure_cluster.raft.entries import ORIGIN, Entry, Position
from tenure_cluster.raft.membership import Membership
from tenure_cluster.raft.messages import SendQueue, from_wire, to_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.progress import Progress
from tenure_cluster.raft.snapshots import Upload
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.v1.raft_pb2 import RaftMessage

_TICKET_RADIX = 2**64
"""A read ticket is a number of three digits in this radix: term, round and read index."""
_commit_notice_at, _match_index = attrgetter("commit_notice_at"), attrgetter("match_index")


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
        self.followers: dict[str, Progress] = {}
        """The other voters, and the learners."""
        self._voters: list[Progress] = []
        self.successor: Progress | None = None
        """Set while leadership is being transferred."""
        self._options = options
        self._engine = engine
        self._journal = journal
        self._membership = membership
        self._send_queue = send_queue
        self._applier = applier
        self._no_op_index = journal.last.index
        self._round = 0
        self._read_waiting = False
        self._may_commit = False
        """Whether a follower has acknowledged an uncommitted entry since the last `_commit`."""
        self._heartbeat_at = math.inf
        self._transfer_until = math.inf
        self._upload_at = math.inf
        """When a throttled upload may read its next chunk."""
        self._recent_commits = deque([self._no_op_index], maxlen=2)
        """The commit index at the last heartbeats. A follower that has the older one keeps up."""
        self._surveys: dict[str, _Survey] = {}
        self._track_members(options.clock())

    @property
    def next_tick(self) -> float:
        if self._may_commit or self._read_waiting:
            return -math.inf
        notices = map(_commit_notice_at, self.followers.values())
        return min(self._heartbeat_at, self._transfer_until, self._upload_at, *notices)

    @property
    def replicated_index(self) -> int:
        """The index up to which no follower needs entries from the journal."""
        needs = [
            follower.upload.position.index if follower.upload else follower.match_index
            for follower in self.followers.values()
        ]
        return min(needs, default=self._journal.last.index)

    def is_catching_up(self, index: int, now: float) -> bool:
        """Whether some follower is behind `index` and has answered lately."""
        since = now - self._options.timers.snapshot_give_up_s
        followers = self.followers.values()
        return any(each.match_index < index and each.heard_at > since for each in followers)

    def propose(self, command: bytes) -> int:
        # Straight into the journal: the library's queue would forward the command to the next
        # leader if this one were deposed before its next tick.
        index = self._journal.last.index + 1
        self._journal.append(Entry(command, index, self.term))
        return index

    def reconfigure(self, goal: Goal, now: float) -> None:
        """Take the next step towards the goal, if there is one that is safe now."""
        if self.successor is not None or not self._may_reconfigure():
            return
        name, before = self._options.name, self._membership.configuration
        since = now - self._options.timers.election_min_s
        sound = {name} | {
            each.name
            for each in self.followers.values()
            if each.keeps_up(self._recent_commits[0], since)
        }
        step = next_step(before, goal, name, sound)
        if step is not None and self._is_held_widely(step, before, sound):
            self._options.log.info("changing members", **step.describe())
            self.propose(step.to_command())
        elif before.voters - goal.voters == {name} and goal.voters <= before.voters & sound:
            preferred = goal.preferred if goal.preferred in goal.voters else min(goal.voters)
            self.transfer(preferred, now)

    def on_configuration(self, now: float) -> None:
        """The configuration has changed, and with it perhaps what makes a majority."""
        self._track_members(now)
        self._may_commit = self._read_waiting = True
        self.replicate(now)

    def on_survey(self, peer: str, survey: RaftMessage.Survey) -> None:
        known = self._surveys.get(peer)
        if self._is_learner(peer) and (known is None or known.nonce != survey.nonce):
            self._surveys[peer] = _Survey(survey.nonce, self.begin_read())

    def replicate(self, now: float) -> None:
        self._replicate(self.followers.values(), now)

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
        if now >= self._upload_at:
            self._continue_uploads(now)
        for follower in self.followers.values():
            if beat:
                self._check_upload(follower, now)
                self._replicate([follower], now)
            if beat or now >= follower.commit_notice_at:
                self.heartbeat(follower, probe=beat)
        self.send_read_round()

    def on_flushed(self, now: float) -> None:
        """The leader's own copy may complete a majority."""
        held = map(_match_index, self._voters)
        if max(held, default=math.inf) > self._engine.commit_index:
            self._commit(now)

    def _commit(self, now: float) -> None:
        """Advance the commit index if a majority allows, and plan to tell the followers."""
        before, self._may_commit = self._engine.commit_index, False
        self._engine.tick()
        if self._engine.commit_index > before:
            commit_notice_at = now + self._options.timers.commit_notice_s
            for follower in self.followers.values():
                if not follower.link_broken:
                    follower.commit_notice_at = min(follower.commit_notice_at, commit_notice_at)
            self._send_timeout_now()

    def heartbeat(self, follower: Progress, *, probe: bool = True) -> None:
        """With `probe`, find out even behind bulk entries whether the follower has missed any."""
        if follower.has_bulk:
            self._send([follower], ORIGIN, [], bulk=False)
        if probe or not follower.has_bulk:
            index = max(follower.next_index - 1, self._journal.base.index)
            self._send([follower], self._journal.position(index), [], bulk=follower.has_bulk)

    def on_append_reply(self, peer: str, reply: RaftMessage.AppendReply, now: float) -> None:
        follower, last = self.followers.get(peer), from_wire(reply.last)
        is_possible = (
            reply.verified_index <= self._journal.last.index and reply.round <= self._round
        )
        if follower is None or not is_possible:
            return
        follower.heard_at, follower.link_broken = now, False
        follower.confirmed_round = max(follower.confirmed_round, reply.round)
        # A follower that has just restarted has verified little. But by the Log Matching
        # Property, if its last entry is in this log then so are all its others.
        held = max(reply.verified_index, last.index if self._journal.holds(last) else 0)
        self._engine.acknowledge(peer, held)
        self._may_commit |= held > self._engine.commit_index
        if follower.upload is not None:
            if held >= self._journal.base.index:
                follower.end_upload()
                self._rewind(follower, held)
        elif not reply.accepted and reply.round >= follower.rewound_round:
            self._rewind(follower, held)
        elif reply.accepted:
            follower.advance(held)
        if follower.next_index <= self._journal.last.index:
            self._replicate([follower], now)
        if follower is self.successor:
            self._send_timeout_now()

    def on_snapshot_reply(self, peer: str, reply: RaftMessage.SnapshotReply, now: float) -> None:
        follower = self.followers.get(peer)
        if follower is None or (upload := follower.upload) is None:
            return
        if reply.transfer != upload.transfer:
            return
        if reply.failed or upload.was_restarted(reply.received):
            self._abandon_upload(follower, now)
            return
        upload.acknowledge(reply.received, now)
        self._continue_uploads(now)

    def begin_read(self) -> int:
        """Return a ticket that encodes what the read waits for, so no table of reads is needed."""
        self._read_waiting = bool(self._voters)
        index = max(self._engine.commit_index, self._no_op_index)
        return (self.term * _TICKET_RADIX + self._round + 1) * _TICKET_RADIX + index

    def send_read_round(self) -> None:
        """Start one round of heartbeats for all the reads that have begun since the last."""
        if self._read_waiting:
            self._read_waiting = False
            self._round += 1
            for follower in self._voters:
                self.heartbeat(follower, probe=False)
        if self._surveys:
            self._vouch_for_learners()

    def read_ready(self, ticket: int) -> bool:
        rest, index = divmod(ticket, _TICKET_RADIX)
        term, round = divmod(rest, _TICKET_RADIX)
        confirmed = 1 + sum(each.confirmed_round >= round for each in self._voters)
        applied = self._applier.applied.index >= index
        return term == self.term and confirmed >= self._membership.majority and applied

    def transfer(self, to: str | None, now: float) -> bool:
        timers = self._options.timers
        candidates = [
            follower
            for follower in self._voters
            if to in (None, follower.name)
            and not follower.link_broken
            and now - follower.heard_at < timers.election_min_s
        ]
        if self.successor is None and candidates:
            self.successor = max(candidates, key=lambda follower: follower.match_index)
            self._transfer_until = now + timers.transfer_s
            self._send_timeout_now()
        return self.successor is not None and to in (None, self.successor.name)

    def close(self) -> None:
        for follower in self.followers.values():
            follower.end_upload()

    def _track_members(self, now: float) -> None:
        membership, before = self._membership, self.followers
        names = (*membership.peers, *sorted(membership.configuration.learners))
        last_index = self._journal.last.index
        self.followers = {name: before.pop(name, Progress(name, last_index)) for name in names}
        self._voters = [self.followers[name] for name in membership.peers]
        self._heartbeat_at = self._next_heartbeat(now)
        for removed in before.values():
            removed.end_upload()

    def _may_reconfigure(self) -> bool:
        return self._has_committed_own_entry() and self._has_committed_configuration()

    def _has_committed_own_entry(self) -> bool:
        return self._engine.commit_index >= self._no_op_index

    def _has_committed_configuration(self) -> bool:
        return self._configuration_index <= self._engine.commit_index

    @property
    def _configuration_index(self) -> int:
        """0 once the database has saved it."""
        logged = self._journal.configurations
        return logged[-1].index if logged else 0

    def _is_held_widely(self, step: Configuration, before: Configuration, sound: set[str]) -> bool:
        """Before the voters change, each that counts as sound must have the announcement.

        One that has just died still looks sound, but acknowledges nothing more.
        """
        counted = [self.followers[name] for name in step.voters & sound - {self._options.name}]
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

    def _next_heartbeat(self, now: float) -> float:
        """A multiple of the period, so that all the leaders on a node wake together."""
        period_s = self._options.timers.heartbeat_s
        return math.floor(now / period_s + 1.5) * period_s if self.followers else math.inf

    def _send_timeout_now(self) -> None:
        """Complete a leadership transfer, if one is under way and the successor is ready."""
        successor, last = self.successor, self._journal.last.index
        if successor is not None and successor.match_index == self._engine.commit_index == last:
            message = RaftMessage(term=self.term, timeout_now=RaftMessage.TimeoutNow())
            self._send_queue.send_early(successor.name, message)

    def _rewind(self, follower: Progress, held_index: int) -> None:
        self._round += 1
        follower.rewind(held_index, self._round)

    def _replicate(self, followers: Iterable[Progress], now: float) -> None:
        by_next_index: dict[int, list[Progress]] = {}
        for follower in followers:
            if follower.link_broken or follower.upload is not None:
                continue
            if follower.next_index <= self._journal.base.index:
                answering = now - follower.heard_at < self._options.timers.election_min_s
                if answering and now >= follower.next_upload_at:
                    self._begin_upload(follower, now)
            elif follower.next_index <= self._journal.last.index and self._has_room(follower):
                by_next_index.setdefault(follower.next_index, []).append(follower)
        for next_index, alike in by_next_index.items():
            self._engine.replicate(alike[0].name, next_index, partial(self._send_batch, alike))

    def _has_room(self, follower: Progress) -> bool:
        return follower.in_flight_bytes < self._options.bounds.in_flight_bytes

    def _send_batch(
        self, followers: list[Progress], previous: Position, entries: list[Entry]
    ) -> bool:
        """If one follower's window is full, the others get more when they reply to this batch."""
        last_index, weight = entries[-1].index, sum([entry.weight for entry in entries])
        for follower in followers:
            follower.sent(last_index, weight, self._options.bounds.bulk_bytes)
        for bulk, alike in groupby(followers, attrgetter("has_bulk")):
            self._send(alike, previous, entries, bulk=bulk)
        return all(map(self._has_room, followers))

    def _send(
        self, followers: Iterable[Progress], previous: Position, entries: list[Entry], *, bulk: bool
    ) -> None:
        # Filled in place: a message that is passed to a constructor is copied, payloads and all.
        message = RaftMessage(term=self.term)
        request = message.append_entries
        request.previous.term, request.previous.index = previous.term, previous.index
        request.commit_index = self._engine.commit_index
        request.round = self._round
        request.bulk = bulk
        request.replicated_index = self.replicated_index
        for entry in entries:
            request.terms.append(entry.term)
            request.commands.append(entry.command)
        for follower in followers:
            self._send_queue.send_early(follower.name, message)
            follower.commit_notice_at = math.inf

    def _begin_upload(self, follower: Progress, now: float) -> None:
        self._round += 1
        options, snapshot = self._options, self._applier.export()
        is_voter = follower.name in self._membership.peers
        bytes_per_s = math.inf if is_voter else options.bounds.move_bytes_per_s
        follower.upload = Upload(options, self.term, self._round, snapshot, bytes_per_s)
        options.log.info("sending snapshot", follower=follower.name, index=snapshot.position.index)
        self._continue_uploads(now)

    def _continue_uploads(self, now: float) -> None:
        self._upload_at = math.inf
        for follower in self.followers.values():
            if (upload := follower.upload) is not None:
                self._send_chunks(follower, upload.next_chunks(now))
                self._upload_at = min(self._upload_at, upload.next_chunk_at)

    def _check_upload(self, follower: Progress, now: float) -> None:
        upload = follower.upload
        if upload is None:
            return
        if upload.is_stale(now) or upload.position.index < self._journal.base.index:
            self._abandon_upload(follower, now)
        else:
            self._send_chunks(follower, upload.overdue_chunks(now))

    def _abandon_upload(self, follower: Progress, now: float) -> None:
        self._options.log.warning("snapshot abandoned", follower=follower.name)
        follower.end_upload()
        follower.next_upload_at = now + self._options.timers.election_max_s

    def _send_chunks(self, follower: Progress, messages: list[RaftMessage]) -> None:
        for message in messages:
            self._send_queue.send_early(follower.name, message)
