"""Which nodes may lose files or be lost, without a group's rightly having to wait for an operator.

A node is fragile from such a fault until it has recovered or has been removed. Damage may lie
unnoticed, so only a node that was wiped can be known to have recovered.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tenure_proto.refusals import CATALOG
from tests.sim.machine import Machine
from tests.sim.membership.witness import MembersWitness


class Margins:
    def __init__(self, members: MembersWitness, machines: Mapping[str, Machine]) -> None:
        self._members, self._machines = members, machines
        self._wiped: set[str] = set()
        self._damaged: set[str] = set()
        self._lost: set[str] = set()
        self._is_lowering = False

    @property
    def fragile(self) -> set[str]:
        self._wiped -= {
            each.name
            for each in self._machines.values()
            if each.name in self._wiped and self._has_recovered(each)
        }
        return (self._wiped | self._damaged | self._lost) & self._members.placement.members.keys()

    @property
    def fewest_voters(self) -> int:
        """That the operator may now ask for."""
        return 2 * len(self.fragile) + 1

    @property
    def may_be_down(self) -> int:
        """How many nodes, the fragile ones first, leave every group a majority."""
        groups = (CATALOG, *range(self._members.placement.open_shards))
        sizes = [len(voters) for shard in groups for voters in self._members.voter_sets(shard)]
        return (min(sizes) - 1) // 2

    @contextmanager
    def lowering(self, is_lowering: bool = True) -> Iterator[None]:
        """Around a command that may leave groups with fewer voters."""
        self._is_lowering = is_lowering
        yield
        self._is_lowering = False

    def allow_harm(self, name: str, *, wipe: bool) -> bool:
        """Return whether the node may lose files now, and if so take it that it does."""
        # One of two voters can rebuild from the other.
        is_allowed = self._is_spare(name, least_voters=3 if self.fragile & self._lost else 2)
        if is_allowed and wipe:
            self._wiped.add(name)
            self._damaged.discard(name)
        elif is_allowed:
            self._damaged.add(name)
        return is_allowed

    def allow_loss(self, name: str) -> bool:
        is_allowed = self._is_spare(name, least_voters=3, or_unborn=True)
        if is_allowed:
            self._lost.add(name)
        return is_allowed

    def forget(self, name: str) -> None:
        """The name now belongs to a new node."""
        for names in (self._wiped, self._damaged, self._lost):
            names.discard(name)

    def _is_spare(self, name: str, least_voters: int, *, or_unborn: bool = False) -> bool:
        members, fragile = self._members, self.fragile | {name}
        if len(fragile) > 1:
            least_voters = 2 * len(fragile) + 1
        for shard in members.placement.groups:
            sets = members.voter_sets(shard)
            if or_unborn and shard >= members.placement.open_shards and members.is_unborn(shard):
                continue
            is_involved = len(fragile) > 1 or any(name in voters for voters in sets)
            if is_involved and any(
                len(voters) < least_voters and (least_voters > 2 or name in voters)
                for voters in sets
            ):
                return False
        return not self._is_lowering

    def _has_recovered(self, machine: Machine) -> bool:
        if machine.process is None or not self._members.is_member(machine):
            return False
        hosts = machine.process.node.hosts.all
        return all(
            shard in hosts
            and hosts[shard].replica.is_intact
            and hosts[shard].replica._raft.journal.state_is_durable
            for shard in self._members.placement.held_by(machine.name)
        )
