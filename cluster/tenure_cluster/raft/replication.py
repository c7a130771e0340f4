"""How a leader sends its log to the followers: entries, heartbeats and snapshots.

Replication is pipelined. Entries are sent without waiting for replies, up to a window of bytes
for each follower, and nothing is resent on a timer. A heartbeat names the last entry sent, so a
follower that missed one rejects it, and the leader rewinds to what that follower holds. If the
journal no longer has those entries, the follower is sent a snapshot. For each follower:

    match_index < next_index <= journal.last.index + 1

The leader sends entries before it has flushed them, so that all the disks work at once. Followers
that are at the same place are sent the same message, so that it is built only once.

No heartbeat waits behind much data. Once more than `Bounds.bulk_bytes` would be in flight, entries
are marked as bulk, and the host sends them another way. Later entries follow them there until they
are acknowledged, to stay in order. So does the heartbeat that names the last entry sent, while one
that names no entry goes the usual way.

Every AppendEntries carries the leader's `round`, a counter that the reply echoes. The leader
raises it whenever it must tell replies to later messages from replies to earlier ones: after a
rewind, and for a read.
"""

import math
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.entries import ORIGIN, Entry, Position
from tenure_cluster.raft.membership import Membership
from tenure_cluster.raft.messages import SendQueue, from_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.progress import Progress
from tenure_cluster.raft.snapshots import Upload
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.v1.raft_pb2 import RaftMessage

_commit_notice_at = attrgetter("commit_notice_at")


class Replication:
    """Belongs to one `Leader`."""

    def __init__(
        self,
        options: Options,
        engine: Engine,
        journal: Journal,
        membership: Membership,
        send_queue: SendQueue,
        applier: Applier[Any],
    ) -> None:
        self.followers: dict[str, Progress] = {}
        """The other voters, and the learners."""
        self.voters: list[Progress] = []
        self.round = 0
        self._term = engine.term
        self._options = options
        self._engine = engine
        self._journal = journal
        self._membership = membership
        self._send_queue = send_queue
        self._applier = applier
        self._upload_at = math.inf
        """When a throttled upload may read its next chunk."""
        self.track_members()

    @property
    def next_tick(self) -> float:
        notices = map(_commit_notice_at, self.followers.values())
        return min(self._upload_at, min(notices, default=math.inf))

    @property
    def replicated_index(self) -> int:
        """The index up to which no follower needs entries from the journal."""
        needs = [
            follower.upload.position.index if follower.upload else follower.match_index
            for follower in self.followers.values()
        ]
        return min(needs, default=self._journal.last.index)

    def hold_bytes(self, saved_index: int, now: float) -> int:
        """How much saved journal to keep for the followers that are behind.

        One that answers is allowed more, and as much again as its snapshot has taken so far. So a
        snapshot of any size outruns the trimming, if it is sent faster than the log grows.
        """
        bounds, since = self._options.bounds, now - self._options.timers.snapshot_give_up_s
        allowances = (
            bounds.catch_up_hold_bytes + follower.snapshot_bytes
            for follower in self.followers.values()
            if follower.match_index < saved_index and follower.heard_at > since
        )
        return max(allowances, default=bounds.hold_bytes)

    def track_members(self) -> None:
        """Follow a new configuration, which is in the last entry unless the term has just begun."""
        membership, before = self._membership, self.followers
        names = (*membership.peers, *sorted(membership.configuration.learners))
        last_index = self._journal.last.index
        self.followers = {name: before.pop(name, Progress(name, last_index)) for name in names}
        self.voters = [self.followers[name] for name in membership.peers]
        for voter in self.voters:
            voter.counts_from = min(voter.counts_from, last_index)
        for removed in before.values():
            removed.end_upload()

    def send_entries(self, now: float) -> None:
        self._replicate(self.followers.values(), now)

    def tick(self, now: float, beat: bool) -> None:
        """`beat` says whether the periodic heartbeat is due."""
        if now >= self._upload_at:
            self._continue_uploads(now)
        for follower in self.followers.values():
            if beat:
                self._check_upload(follower, now)
                self._replicate([follower], now)
            if beat or now >= follower.commit_notice_at:
                self.heartbeat(follower, probe=beat)

    def plan_commit_notices(self, now: float) -> None:
        commit_notice_at = now + self._options.timers.commit_notice_s
        for follower in self.followers.values():
            if not follower.link_broken:
                follower.commit_notice_at = min(follower.commit_notice_at, commit_notice_at)

    def begin_round(self) -> None:
        """Ask the voters to confirm this leader, by echoing a new round."""
        self.round += 1
        for follower in self.voters:
            self.heartbeat(follower, probe=False)

    def heartbeat(self, follower: Progress, *, probe: bool = True) -> None:
        """With `probe`, find out even behind bulk entries whether the follower has missed any."""
        if follower.has_bulk:
            self._send([follower], ORIGIN, [], bulk=False)
        if probe or not follower.has_bulk:
            index = max(follower.next_index - 1, self._journal.base.index)
            self._send([follower], self._journal.position(index), [], bulk=follower.has_bulk)

    def on_append_reply(self, peer: str, reply: RaftMessage.AppendReply, now: float) -> int:
        """Return the index up to which the reply counts towards a commit."""
        follower, last = self.followers.get(peer), from_wire(reply.last)
        is_possible = reply.verified_index <= self._journal.last.index and reply.round <= self.round
        if follower is None or not is_possible:
            return 0
        follower.heard_at, follower.link_broken = now, False
        follower.is_rejoining = reply.rejoining
        follower.confirmed_round = max(follower.confirmed_round, reply.round)
        # A follower that has just restarted has verified little. But by the Log Matching
        # Property, if its last entry is in this log then so are all its others.
        held = max(reply.verified_index, last.index if self._journal.holds(last) else 0)
        counted = follower.counted(held)
        self._engine.acknowledge(peer, counted)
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
        return counted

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

    def close(self) -> None:
        for follower in self.followers.values():
            follower.end_upload()

    def _rewind(self, follower: Progress, held_index: int) -> None:
        self.round += 1
        follower.rewind(held_index, self.round)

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
        message = RaftMessage(term=self._term)
        request = message.append_entries
        request.previous.term, request.previous.index = previous.term, previous.index
        request.commit_index = self._engine.commit_index
        request.round = self.round
        request.bulk = bulk
        request.replicated_index = self.replicated_index
        for entry in entries:
            request.terms.append(entry.term)
            request.commands.append(entry.command)
        for follower in followers:
            self._send_queue.send_early(follower.name, message)
            follower.commit_notice_at = math.inf

    def _begin_upload(self, follower: Progress, now: float) -> None:
        self.round += 1
        options, snapshot = self._options, self._applier.export()
        is_voter = follower.name in self._membership.peers
        bytes_per_s = math.inf if is_voter else options.bounds.move_bytes_per_s
        follower.upload = Upload(options, self._term, self.round, snapshot, bytes_per_s)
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
