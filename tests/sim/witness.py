"""The checks that need a view inside the nodes, and the trace of a run.

As in `checks`, the message of each failure starts with the name of what went wrong.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any

import structlog

from tenure_cluster.config.placement import Placement
from tenure_cluster.node.node import Node
from tenure_cluster.raft import Applied, Goal, Replica
from tenure_cluster.raft.entries import Position
from tenure_cluster.raft.messages import from_wire
from tenure_proto.refusals import CATALOG, RefusedError
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.sim.jobs.witness import JobsWitness
from tests.sim.membership.rejoins import RejoinWitness
from tests.sim.membership.witness import MembersWitness
from tests.sim.rules import RulesWitness

_COUNTED = {
    "elected leader": "elections",
    "snapshot installed": "snapshots installed",
    "damaged files set aside": "replicas rebuilt",
    "dropped a torn frame": "torn frames dropped",
}


class Witness:
    def __init__(
        self, now: Callable[[], float], founding: Placement, *, verbose: bool = False
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.trace = hashlib.sha256()
        self.rules = RulesWitness(self.counts)
        self.jobs = JobsWitness(now, self.counts)
        self.members = MembersWitness(founding, self.counts)
        self.members.on_refounding = self._forget
        self.harmed: set[str] = set()
        """The nodes whose files a fault has spoiled."""
        self.rebuilt: set[str] = set()
        self._now = now
        self._verbose = verbose
        self._applied: dict[tuple[int, int], tuple[int, object]] = {}
        self._leaders: dict[tuple[int, int], str] = {}
        self._flushed: dict[tuple[int, Position], set[str]] = defaultdict(set)
        """The nodes that have ever had an entry of a shard on disk."""

    def note(self, text: str) -> None:
        line = f"{self._now():.3f} {text}"
        self.trace.update(line.encode())
        if self._verbose:
            print(line)

    def hear_log(self, _: object, level: str, event: MutableMapping[str, Any]) -> None:
        """A structlog processor. Paths differ from run to run, so no detail enters the trace."""
        what, node = event.pop("event"), event.pop("node", "")
        if what == "damaged files set aside":
            self.rebuilt.add(node)
        self.note(f"{node} {event.pop('shard', '')}: {what}")
        if self._verbose:
            print(f"         {event}")
        if what in _COUNTED:
            self.counts[_COUNTED[what]] += 1
        raise structlog.DropEvent

    def check_rebuilds(self) -> None:
        """No kill or power cut may leave files that pass for damaged."""
        unharmed = sorted(self.rebuilt - self.harmed)
        assert not unharmed, f"false damage: {unharmed} set sound files aside"

    def watch(self, owner: Node, shard: int, replica: Replica, knows_time: set[int]) -> None:
        """Check that a replica keeps what it acknowledges, and applies what the others do.

        `knows_time` is that of its `Process`.
        """
        apply, take_messages = replica.apply, replica.take_messages
        node, members = owner.name, self.members
        is_displaced = self._displacement(owner, shard)
        # A rebuild starts a new run of the protocol, which has promised nothing yet.
        acknowledged: Counter[tuple[object, int]] = Counter()
        rejoins = RejoinWitness(node, shard, replica, members, self.counts)
        machine = replica.machine
        self.rules.opened(node, shard, replica, at_start=True)

        def notice_replacement() -> None:
            nonlocal machine
            if replica.machine is not machine:
                machine = replica.machine
                self.rules.opened(node, shard, replica, at_start=False)

        def overheard() -> list[tuple[str, RaftMessage]]:
            if not is_displaced():
                members.note_commits(shard, replica)
                rejoins.check()
            messages = take_messages()
            for peer, message in messages:
                if message.HasField("snapshot_chunk"):
                    self.rules.sent(node, peer, message.snapshot_chunk)
                run = replica._raft, message.term
                acknowledged[run] = max(acknowledged[run], message.append_reply.verified_index)
                if message.HasField("append_reply") and replica.is_intact:
                    members.groups[shard].note_copy(node, from_wire(message.append_reply.last))
            return messages

        def watched() -> Iterator[Applied]:
            if is_displaced():
                yield from apply()
                return
            members.note_commits(shard, replica)
            members.check_in_effect(node, shard, replica)
            promised = acknowledged[replica._raft, replica.term]
            assert replica.last_index >= promised, f"forgot: {node} acknowledged entry {promised}"
            if replica.is_leader:
                members.check_leader(node, shard, replica)
                first = self._leaders.setdefault((shard, replica.term), node)
                assert first == node, f"two leaders: {first} and {node} in term {replica.term}"
            notice_replacement()
            for entry in apply():
                self._check_entry(node, shard, entry, replica)
                yield entry
            notice_replacement()

        replica.apply, replica.take_messages = watched, overheard
        self._watch_proposals(owner, shard, replica, knows_time)
        self._watch_flushes(node, shard, replica)

    def discarded(
        self, owner: Node, shard: int, replica: Replica, stored: Placement | None
    ) -> None:
        self.members.discarded(owner.name, shard, replica, stored)
        self.rules.discarded(owner.name, shard)

    def _displacement(self, owner: Node, shard: int) -> Callable[[], bool]:
        member = owner.placement.current.members.get(owner.name)
        added_in = member.added_in if member else -1
        return partial(self.members.is_displaced, shard, owner.name, added_in)

    def _forget(self, shard: int) -> None:
        for table in (self._applied, self._leaders, self._flushed):
            for key in [key for key in table if key[0] == shard]:
                del table[key]

    def _watch_proposals(
        self, owner: Node, shard: int, replica: Replica, knows_time: set[int]
    ) -> None:
        propose, reconfigure = replica.propose, replica.reconfigure
        node, members, is_displaced = owner.name, self.members, self._displacement(owner, shard)

        def proposed(command: bytes) -> int:
            self.rules.proposed(node, shard, command)
            if shard == CATALOG:
                members.proposed_to_catalog(owner, command)
            index = propose(command)
            self.jobs.proposed(shard, Position(replica.term, index), command, knows_time)
            return index

        def reconfigured(goal: Goal) -> None:
            members.note_commits(shard, replica)
            last_index = replica.last_index
            reconfigure(goal)
            if replica.last_index > last_index and not is_displaced():
                members.proposed(owner, shard, replica)

        replica.propose, replica.reconfigure = proposed, reconfigured

    def _watch_flushes(self, node: str, shard: int, replica: Replica) -> None:
        flush_done = replica.flush_done

        def note_flushed() -> None:
            journal = replica._raft.journal
            for index in range(journal.durable_index, journal.base.index, -1):
                holders = self._flushed[shard, journal.position(index)]
                if node in holders:
                    return
                holders.add(node)

        def flushed(error: BaseException | None) -> None:
            flush_done(error)
            note_flushed()

        replica.flush_done = flushed
        note_flushed()

    def _check_entry(self, node: str, shard: int, entry: Applied, replica: Replica) -> None:
        self._compare(node, shard, entry)
        record = self.members.groups[shard]
        record.last_applied = max(record.last_applied, Position(entry.term, entry.index))
        if shard == CATALOG:
            self.members.applied_to_catalog(replica)
        self.jobs.applied(shard, entry, replica.machine)
        if shard != CATALOG and not replica.is_leader:
            is_flushed = entry.index <= replica.match_index(node)
            assert is_flushed, f"applied early: {node} has not flushed {entry.index}"
        if replica.is_leader and entry.term == replica.term:
            self._check_majority(node, shard, entry, replica)
        self.counts["entries applied during a checkpoint"] += replica._raft.applier._is_saving
        self.rules.applied(node, shard, entry.index, replica.machine.rules)

    def _check_majority(self, leader: str, shard: int, entry: Applied, replica: Replica) -> None:
        holders = self._flushed[shard, Position(entry.term, entry.index)]
        voter_sets = list(self.members.voters_for(shard, replica, entry.index))
        assert any(2 * len(holders & voters) > len(voters) for voters in voter_sets), (
            f"unflushed: {leader} committed entry {entry.index} of shard {shard}, "
            f"which is on the disks of {sorted(holders)}, with voters {sorted(voter_sets[0])}"
        )
        self.counts["commits without the leader's disk"] += leader not in holders

    def _compare(self, node: str, shard: int, entry: Applied) -> None:
        index, term, result = entry.index, entry.term, entry.result
        self.note(f"{node} applies {index} of term {term} to shard {shard}")
        did = (term, result.message if isinstance(result, RefusedError) else result)
        first = self._applied.setdefault((shard, index), did)
        assert first == did, f"diverged: entry {index} of shard {shard} is {did}, and was {first}"
