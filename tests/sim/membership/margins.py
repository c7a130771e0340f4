"""Which nodes may lose files or be lost, without a group's rightly having to wait for an operator.

A node is fragile from such a fault until it has recovered or has been removed. Damage may lie
unnoticed, so only a node that was wiped can be known to have recovered.
"""

from collections.abc import Iterator, Mapping, Set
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
        members, fragile = self._members, self.fragile | {name}
        if wipe:
            # An empty learner harms no group, since it is promoted only once it has caught up.
            groups = [
                shard
                for shard in members.placement.groups
                if any(name in voters for voters in members.present_voter_sets(shard))
            ]
            is_allowed = all(self._can_spare(shard, fragile, self._lost) for shard in groups)
        else:
            # Damage may lie unnoticed until later moves have put all these nodes in one group.
            is_allowed = all(
                self._can_spare(shard, fragile, self._lost, may_meet=len(fragile) > 1)
                for shard in members.placement.groups
            )
        if not is_allowed or self._is_lowering:
            return False
        self._damaged.discard(name)
        (self._wiped if wipe else self._damaged).add(name)
        return True

    def allow_loss(self, name: str) -> bool:
        members, fragile, lost = self._members, self.fragile | {name}, self._lost | {name}
        is_allowed = not self._is_lowering and all(
            self._can_spare(shard, fragile, lost)
            for shard in members.placement.groups
            if shard < members.placement.open_shards or not members.is_unborn(shard)
        )
        if is_allowed:
            self._lost.add(name)
        return is_allowed

    def forget(self, name: str) -> None:
        """The name now belongs to a new node."""
        for names in (self._wiped, self._damaged, self._lost):
            names.discard(name)

    def _can_spare(
        self, shard: int, fragile: Set[str], lost: Set[str], *, may_meet: bool = False
    ) -> bool:
        """Whether a group can recover by itself from the failure of all the fragile nodes."""
        sets = self._members.voter_sets(shard)
        failed = fragile if may_meet else fragile & set().union(*sets)
        if len(failed) == 1 and failed.isdisjoint(lost):
            # One of two voters can rebuild from the other.
            return failed not in sets
        return all(len(voters) > 2 * len(failed) for voters in sets)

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
