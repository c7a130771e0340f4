"""A group's members, and the steps by which they change (Ongaro's thesis, chapter 4).

Voters elect the leader and count in its majorities. Learners are only sent the log. A newcomer is
a learner until it has caught up, so that adding it does not hold up commits.

The voters change by one node at a time. Then any majority of the old voters shares a node with any
majority of the new, and the two cannot decide apart. Each such change is also announced, by the
configuration before it. So a replica that has lost its log can tell from one committed
configuration which voters may have come next, which `rejoin` depends on. For consecutive ones:

    after.version == before.version + 1
    after.voters ^ before.voters <= {before.changing}
"""

from collections.abc import Set, Sized
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tenure_proto.v1.raft_pb2 import RaftConfiguration

_PREFIX = b"\0TenureConfiguration"
"""Begins an entry that holds a configuration. No protobuf message begins with a zero."""


@dataclass(frozen=True)
class Configuration:
    voters: frozenset[str]
    learners: frozenset[str] = frozenset()
    changing: str = ""
    """The learner that the next configuration may promote, or the voter that it may remove."""
    version: int = 0
    """The members that a group was founded with have version 0, and are in no entry."""

    @property
    def members(self) -> frozenset[str]:
        return self.voters | self.learners

    @property
    def next_voters(self) -> frozenset[str]:
        """The voters once the announced change is made."""
        return self.voters ^ {self.changing} if self.changing else self.voters

    def has_only(self, node: str) -> bool:
        """Whether no other node can have been a voter since this configuration."""
        return self.voters | self.next_voters == {node}

    def describe(self) -> dict[str, object]:
        """Fields for a line of the log."""
        voters, learners = (",".join(sorted(each)) for each in (self.voters, self.learners))
        return {"voters": voters, "learners": learners, "changing": self.changing}

    def to_wire(self) -> RaftConfiguration:
        return RaftConfiguration(
            version=self.version,
            voters=sorted(self.voters),
            learners=sorted(self.learners),
            changing=self.changing,
        )

    @classmethod
    def from_wire(cls, wire: RaftConfiguration) -> Self:
        return cls(frozenset(wire.voters), frozenset(wire.learners), wire.changing, wire.version)

    def to_command(self) -> bytes:
        return _PREFIX + self.to_wire().SerializeToString()

    @classmethod
    def from_command(cls, command: bytes) -> Self:
        return cls.from_wire(RaftConfiguration.FromString(command.removeprefix(_PREFIX)))


def is_configuration(command: bytes) -> bool:
    return command.startswith(_PREFIX)


def majority(voters: Sized) -> int:
    return len(voters) // 2 + 1


class Goal(NamedTuple):
    """The members that a host wants its group to have."""

    voters: frozenset[str]
    learners: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()
    """Nodes that are gone for good. They are removed without waiting for a replacement."""
    preferred: str | None = None
    """The voter that a leader hands over to, if it has to go itself."""

    def is_met_by(self, configuration: Configuration) -> bool:
        reached = (configuration.voters, configuration.learners, configuration.changing)
        return reached == (self.voters, self.learners, "")


def next_step(now: Configuration, goal: Goal, leader: str, sound: Set[str]) -> Configuration | None:
    """The configuration to propose after `now`, or None if there is nothing to do yet.

    `sound` has the members that answer and keep up, the leader among them.
    """
    if goal.is_met_by(now):
        return None
    same = replace(now, version=now.version + 1)
    if now.version == 0:
        # It shows that the group has been founded, before any other node is sent its log.
        return same
    learners = (goal.voters | goal.learners) - now.voters
    if learners != now.learners:
        return replace(same, learners=learners, changing="")
    node = _next_change(now, goal, leader, sound)
    if node != now.changing:
        return replace(same, changing=node)
    if not node:
        return None
    # A voter that is to stay as a learner is dropped first. If it were sent this entry it could
    # not stand for election, yet with the longest log it would refuse its vote to the others.
    return replace(same, voters=now.next_voters, learners=learners - {node}, changing="")


def _next_change(now: Configuration, goal: Goal, leader: str, sound: Set[str]) -> str:
    """Lost voters go first, then the learners are promoted, and then the other voters go.

    So a group never has fewer sound copies than it began with, or than its goal has. The leader
    stays: it hands over once it is the last that has to go.
    """
    leaving = now.voters - goal.voters - {leader}
    arriving = goal.voters - now.voters
    candidates = sorted(leaving & goal.lost - sound)
    if not candidates and arriving:
        # All or none, so that a group of one is a group of two only for a moment.
        candidates = sorted(arriving) if arriving <= sound else []
    elif not candidates and goal.voters <= sound:
        candidates = sorted(leaving, key=lambda node: (node in sound, node))
    for node in candidates:
        voters = now.voters ^ {node}
        if len(voters & sound) >= majority(voters):
            return node
    return ""
