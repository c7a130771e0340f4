"""The checks on changes of members, from inside the nodes.

It keeps its own record of each configuration that is proposed, and of where in the log. So it can
tell which one should be in effect at a replica without asking that replica.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from tenure_cluster.config.placement import Placement, ShardPlacement
from tenure_cluster.node.node import Node
from tenure_cluster.raft import Configuration, Replica
from tenure_cluster.raft.entries import ORIGIN, Position
from tenure_proto.v1.catalog_pb2 import CatalogEntry

_MAX_MOVES = 2


class Change(NamedTuple):
    position: Position
    configuration: Configuration


class GroupRecord:
    """What has been seen of one Raft group."""

    def __init__(self, founding: Configuration) -> None:
        self.committed = [Change(Position(0, 0), founding)]
        """By version."""
        self.proposed: list[Change] = []
        self.last_applied = ORIGIN
        """By any replica."""
        self.sound_through: dict[str, Position] = {}
        """By node, the newest entry that it has ever reported on disk while it was intact."""

    def note_copy(self, node: str, last: Position) -> None:
        self.sound_through[node] = max(self.sound_through.get(node, ORIGIN), last)

    @property
    def newest(self) -> Configuration:
        return self.committed[-1].configuration

    def uncommitted(self) -> list[Change]:
        """Those that may yet be committed."""
        return [each for each in self.proposed if each.configuration.version > self.newest.version]

    def in_log(self, replica: Replica) -> list[Change]:
        """Those in a replica's log or its snapshot, oldest first."""
        journal = replica._raft.journal
        saved = [each for each in self.committed if each.position.index < journal.base.index]
        held = [each for each in self.proposed if journal.holds(each.position)]
        return (saved or self.committed[:1]) + sorted(held, key=lambda each: each.position)


class MembersWitness:
    def __init__(self, founding: Placement, counts: Counter[str]) -> None:
        self.placement = founding
        """The newest that is committed."""
        self.groups = {
            shard: GroupRecord(group.configuration) for shard, group in founding.groups.items()
        }
        self.on_change: Callable[[str, int], None] = lambda node, shard: None
        """Called when a leader has appended a configuration, before it sends that."""
        self.on_refounding: Callable[[int], None] = lambda shard: None
        self._counts = counts
        self._displaced: set[tuple[int, str, int]] = set()
        """Lost founders of new shards that were founded again: shard, name and `added_in`."""

    def is_displaced(self, shard: int, name: str, added_in: int) -> bool:
        """Whether this replica has a log that nobody else will ever see."""
        return (shard, name, added_in) in self._displaced

    def is_member(self, machine) -> bool:
        member = self.placement.members.get(machine.name)
        return member is not None and member.added_in == machine.added_in

    @property
    def is_moving(self) -> bool:
        return any(group.is_moving for group in self.placement.groups.values())

    def is_unborn(self, shard: int) -> bool:
        """Whether a new shard has yet to change its members, so that another node may found it."""
        return not self.groups[shard].proposed

    def present_voter_sets(self, shard: int) -> list[Set[str]]:
        """Every set of voters that a group has, or may be about to have."""
        record, group = self.groups[shard], self.placement.groups[shard]
        configurations = [group.configuration, record.newest]
        configurations += [each.configuration for each in record.uncommitted()]
        return [voters for each in configurations for voters in (each.voters, each.next_voters)]

    def voter_sets(self, shard: int) -> list[Set[str]]:
        """Those, and the ones that it is working towards or may return to."""
        group = self.placement.groups[shard]
        aims = [{*nodes} for nodes in (group.target, group.planned, group.origin) if nodes]
        return self.present_voter_sets(shard) + aims

    def arriving(self) -> set[str]:
        """The nodes that a shard is moving to."""
        groups = (self.placement.groups[shard] for shard in range(self.placement.shards))
        return {node for each in groups for node in {*each.target} - each.configuration.voters}

    # The placement.

    def proposed_to_catalog(self, node: Node, command: bytes) -> None:
        entry = CatalogEntry.FromString(command)
        if not entry.HasField("placement"):
            return
        before, after = node.placement.current, Placement.from_wire(entry.placement)
        up = node.peers.up()
        copying = [shard for shard in range(after.shards) if _is_copying(after.groups[shard], up)]
        if any(_has_begun(before.groups.get(shard), after.groups[shard]) for shard in copying):
            assert len(copying) <= _MAX_MOVES, f"too many moves: shards {copying} at once"
            self._counts["moves that waited their turn"] += len(copying) == _MAX_MOVES and any(
                not group.is_moving and not group.is_as_planned for group in after.groups.values()
            )

    def applied_to_catalog(self, replica: Replica) -> None:
        stored = replica.machine.state.placement
        if stored.version <= self.placement.version:
            return
        before, self.placement = self.placement, Placement.from_wire(stored)
        self._count_progress(before, self.placement)
        for shard, group in self.placement.groups.items():
            recorded, record = group.configuration, self.groups.get(shard)
            if record is None:
                self.groups[shard] = GroupRecord(recorded)
            elif recorded.version == 0 and recorded != record.committed[0].configuration:
                self._found_again(shard, before)
            else:
                committed = [each.configuration for each in record.committed]
                assert recorded in committed, f"false record: {recorded} of shard {shard}"

    def _count_progress(self, before: Placement, after: Placement) -> None:
        dropped = before.members.keys() - after.members.keys()
        self._counts["removals completed"] += len(dropped - before.lost)
        self._counts["lost nodes replaced"] += len(dropped & before.lost)
        self._counts["new shards opened"] += after.open_shards - before.open_shards
        for shard in range(before.open_shards):
            origin, group = before.groups[shard].origin, after.groups[shard]
            if origin and not (group.origin or group.is_moving):
                self._counts["moves completed"] += {*origin} != group.configuration.voters

    def _found_again(self, shard: int, before: Placement) -> None:
        assert shard >= before.open_shards, f"founded twice: shard {shard} was open"
        [founder] = before.groups[shard].configuration.voters
        self._displaced.add((shard, founder, before.members[founder].added_in))
        self.groups[shard] = GroupRecord(self.placement.groups[shard].configuration)
        self._counts["new shards founded again"] += 1
        self.on_refounding(shard)

    # A group's configurations.

    def proposed(self, node: Node, shard: int, replica: Replica) -> None:
        """The last entry of this leader is a configuration that it has just appended."""
        record, journal = self.groups[shard], replica._raft.journal
        [entry] = journal.read(journal.last.index, 1)
        after = Configuration.from_command(entry.command)
        previous_at, before = record.in_log(replica)[-1]
        what = f"{node.name} proposed {after} for shard {shard}, after {before}"
        commit_index = replica.commit_index
        assert previous_at.index <= commit_index, f"two changes at once: {what}"
        assert len(after.voters ^ before.voters) <= 1, f"two changes at once: {what}"
        assert journal.term_at(commit_index) == replica.term, f"no commit in its term: {what}"
        recorded = self.placement.groups[shard].configuration
        assert after.version <= recorded.version + 1, f"ahead of the record: {what}"
        assert after.voters ^ before.voters <= {before.changing}, f"unannounced: {what}"
        # A node may have been wiped since it acknowledged, but no leader can know that yet.
        sound = {name for name, last in record.sound_through.items() if last >= previous_at}
        assert after.voters - before.voters <= sound, f"promoted early: {what}"
        lost = node.placement.current.lost
        target = {*node.placement.current.groups[shard].target}
        fewest = min(len(before.voters - lost), len(target - lost))
        assert len(after.voters - lost) >= fewest, f"fewer copies: {what}, for {target}"
        if before.voters - after.voters - lost:
            unsound = target - sound - {node.name}
            assert not unsound, f"fewer sound copies: {what}, though {unsound} may have none"
        record.proposed.append(Change(journal.last, after))
        self._counts["voters promoted"] += len(after.voters - before.voters)
        self._counts["voters removed"] += len(before.voters - after.voters)
        self.on_change(node.name, shard)

    def note_commits(self, shard: int, replica: Replica) -> None:
        record, journal = self.groups[shard], replica._raft.journal
        for change in record.uncommitted():
            if change.position.index <= replica.commit_index and journal.holds(change.position):
                version = change.configuration.version
                assert version == len(record.committed), f"diverged: {change} of shard {shard}"
                record.committed.append(change)
                rivals = [each for each in record.proposed if each.configuration.version == version]
                self._counts["configurations that were never committed"] += len(rivals) - 1

    def check_leader(self, name: str, shard: int, replica: Replica) -> None:
        """A leader whose log has nothing before its own no-op has founded the group."""
        if replica._raft.leader._no_op_index == ORIGIN.index + 1:
            record = self.groups[shard]
            has_moved = record.newest.version and len(record.in_log(replica)) == 1
            assert not has_moved, f"founded twice: shard {shard}, by {name}"

    def check_in_effect(self, name: str, shard: int, replica: Replica) -> None:
        """It is the last in the log, unless the replica was told of a newer, committed one."""
        record, actual = self.groups[shard], replica.configuration
        if not record.proposed:
            return
        logged = record.in_log(replica)[-1].configuration
        told = [each.configuration for each in record.committed[logged.version :]]
        # The founder of a new shard may have been replaced.
        assert actual == logged or actual in told or actual.version == logged.version == 0, (
            f"wrong configuration: {name} has {actual} for shard {shard}, and its log {logged}"
        )

    def voters_for(self, shard: int, leader: Replica, index: int) -> Iterator[Set[str]]:
        """The voters of each configuration that the leader has had since it appended an entry."""
        for change in reversed(self.groups[shard].in_log(leader)):
            yield change.configuration.voters
            if change.position.index <= index:
                return

    # A node's replicas.

    def opened(self, name: str, shard: int, stored: Placement | None) -> None:
        """A running node is creating a replica. `stored` is the placement in its file."""
        is_stored = stored is not None and shard in stored.held_by(name)
        assert is_stored, f"acted before storing: {name} opened shard {shard}"
        self._counts["replicas opened"] += 1

    def discarded(self, name: str, shard: int, replica: Replica, stored: Placement | None) -> None:
        is_stored = stored is not None and shard not in stored.held_by(name)
        assert is_stored, f"acted before storing: {name} deleted shard {shard}"
        # A replica that has yet to catch up after a loss has promised nothing.
        is_needed = replica.is_intact and name in self.groups[shard].newest.voters
        assert not is_needed, f"deleted a copy: {name} is a voter of shard {shard}"
        self._counts["replicas deleted"] += 1


def _is_copying(group: ShardPlacement, up: Set[str]) -> bool:
    voters = group.configuration.voters
    arriving = {*group.target} - voters
    return bool(arriving) and arriving <= up and 2 * len(voters & up) > len(voters)


def _has_begun(before: ShardPlacement | None, after: ShardPlacement) -> bool:
    """A move that was redirected or cancelled is no new one."""
    return before is not None and not before.is_moving and bool(after.origin)
