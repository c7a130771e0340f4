"""The placement: which nodes a cluster has, and which of them hold each Raft group.

The catalog stores it and replaces it whole, under a version that only rises. So of two copies the
one with the higher version is right, wherever it came from. For each group it has three things:

    configuration   the members that the group's leader has last reported as committed
    target          the voters that the leader works towards
    planned         the voters that it should end up with, once its turn to move has come
"""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from tenure_cluster.config.formation import Formation
from tenure_cluster.raft import Configuration, Goal, majority
from tenure_proto.refusals import CATALOG, CATALOG_NAME
from tenure_proto.v1 import placement_pb2 as pb
from tenure_proto.v1.admin_pb2 import NODE_STATE_ACTIVE, NODE_STATE_LOST, NodeState

MAX_NODES = 64
MAX_SHARDS = 256
MAX_CATALOG_VOTERS = 5
"""More would slow its commits, and five outlast two failures. The other nodes are learners."""
NAME = re.compile(r"[A-Za-z0-9._-]{1,63}")
"""Of a node or a zone."""
NAME_RULE = "1 to 63 letters, digits, '.', '_' or '-'"


class Member(NamedTuple):
    address: str
    zone: str = ""
    state: NodeState = NODE_STATE_ACTIVE
    added_in: int = 0
    """The version that added it. That tells it from a removed node of the same name."""


@dataclass(frozen=True)
class ShardPlacement:
    """In each tuple of nodes, the preferred leader comes first."""

    configuration: Configuration
    target: tuple[str, ...]
    planned: tuple[str, ...]
    origin: tuple[str, ...] = ()
    """The target before the move that is under way, which cancelling goes back to."""

    @classmethod
    def founded_by(cls, nodes: tuple[str, ...]) -> Self:
        return cls(Configuration(frozenset(nodes)), nodes, nodes)

    @cached_property
    def voters(self) -> tuple[str, ...]:
        """Those that stay come first, in the order of the target."""
        voters = self.configuration.voters
        return (*(node for node in self.target if node in voters), *sorted(voters - {*self.target}))

    @property
    def is_moving(self) -> bool:
        """Whether its voters are not yet those of the target, or may be about to change."""
        return bool(self.configuration.changing) or self.configuration.voters != {*self.target}

    @property
    def is_as_planned(self) -> bool:
        return not self.is_moving and {*self.planned} == {*self.target}

    def has_majority(self, up: Set[str]) -> bool:
        return len(self.configuration.voters & up) >= majority(self.voters)

    def waits_for(self, up: Set[str]) -> list[str]:
        """The nodes that are down, and without which it cannot become as planned."""
        needed = self.planned if self.has_majority(up) else self.planned + self.voters
        return sorted({*needed} - up)

    def to_wire(self) -> pb.ShardPlacement:
        return pb.ShardPlacement(
            configuration=self.configuration.to_wire(),
            target=self.target,
            planned=self.planned,
            origin=self.origin,
        )

    @classmethod
    def from_wire(cls, wire: pb.ShardPlacement) -> Self:
        configuration = Configuration.from_wire(wire.configuration)
        return cls(configuration, tuple(wire.target), tuple(wire.planned), tuple(wire.origin))


@dataclass(frozen=True)
class Placement:
    version: int
    members: Mapping[str, Member]
    replicas: int
    groups: Mapping[int, ShardPlacement]
    """The catalog's under `CATALOG`, and then each shard's by its id."""
    open_shards: int
    """The shards below this id take streams. The others are new, and still lack replicas."""
    removed: tuple[str, ...] = ()
    """The nodes that were removed last, oldest first."""

    @classmethod
    def of(cls, formation: Formation, addresses: Mapping[str, str]) -> Self:
        """Version 0, which the catalog does not store."""
        members = {node: Member(addresses.get(node, "")) for node in formation.nodes}
        groups = {
            shard: ShardPlacement.founded_by(formation.members(shard))
            for shard in (CATALOG, *range(formation.shards))
        }
        return cls(0, members, formation.replicas, groups, formation.shards)

    @property
    def shards(self) -> int:
        """How many there are, open or not."""
        return len(self.groups) - 1

    @property
    def addresses(self) -> dict[str, str]:
        return {node: member.address for node, member in self.members.items()}

    @cached_property
    def lost(self) -> frozenset[str]:
        return self.nodes_in(NODE_STATE_LOST)

    @cached_property
    def emptied(self) -> frozenset[str]:
        """The nodes that are being removed, and on whose vote no group counts."""
        nodes = frozenset(self.members) - self.nodes_in(NODE_STATE_ACTIVE)
        for group in self.groups.values():
            nodes -= group.configuration.voters | group.configuration.next_voters | {*group.target}
        return nodes

    @cached_property
    def is_settled(self) -> bool:
        """Whether nothing is left to do, short of a new command."""
        return (
            self.open_shards == self.shards
            and len(self.nodes_in(NODE_STATE_ACTIVE)) == len(self.members)
            and len(self.groups[CATALOG].planned) <= MAX_CATALOG_VOTERS
            and not any(
                group.is_moving or group.origin or group.planned != group.target
                for group in self.groups.values()
            )
        )

    def nodes_in(self, state: NodeState) -> frozenset[str]:
        return frozenset(node for node, member in self.members.items() if member.state == state)

    def held_by(self, node: str) -> list[int]:
        """The groups that a node needs a replica of: the catalog, and its shards."""
        return [
            shard
            for shard, group in self.groups.items()
            if shard == CATALOG or node in group.target or node in group.configuration.members
        ]

    def goal(self, shard: int) -> Goal:
        """Even a lost node is sent the catalog. It may run after all, and lead a moving shard."""
        target = self.groups[shard].target
        learners = self.members.keys() - self.emptied - {*target} if shard == CATALOG else ()
        return Goal(frozenset(target), frozenset(learners), self.lost, target[0])

    def with_addresses(self, addresses: Mapping[str, str]) -> Self:
        """Names that are not members are ignored."""
        members = {
            node: member._replace(address=addresses.get(node) or member.address)
            for node, member in self.members.items()
        }
        return replace(self, members=members)

    def to_wire(self) -> pb.Placement:
        return pb.Placement(
            version=self.version,
            members=[
                pb.Member(name=node, **self.members[node]._asdict())
                for node in sorted(self.members)
            ],
            replicas=self.replicas,
            catalog=self.groups[CATALOG].to_wire(),
            shards=[self.groups[shard].to_wire() for shard in range(self.shards)],
            open_shards=self.open_shards,
            removed=self.removed,
        )

    @classmethod
    def from_wire(cls, wire: pb.Placement) -> Self:
        members = {
            each.name: Member(each.address, each.zone, each.state, each.added_in)
            for each in wire.members
        }
        groups = {
            shard: ShardPlacement.from_wire(each)
            for shard, each in [(CATALOG, wire.catalog), *enumerate(wire.shards)]
        }
        return cls(
            wire.version, members, wire.replicas, groups, wire.open_shards, tuple(wire.removed)
        )


def is_well_formed(wire: pb.Placement) -> bool:
    """Whether a placement that has come over the network is safe to act on."""
    names = {member.name for member in wire.members}
    return (
        len(names) == len(wire.members) <= MAX_NODES
        and all(map(NAME.fullmatch, names))
        and 1 <= wire.open_shards <= len(wire.shards) <= MAX_SHARDS
        and all(
            group.configuration.voters and group.target and group.planned
            for group in (wire.catalog, *wire.shards)
        )
    )


def shard_label(shard: int) -> str:
    """Name a shard in a log line or a message."""
    return CATALOG_NAME if shard == CATALOG else f"shard {shard}"
