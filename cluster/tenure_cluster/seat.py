"""A node's place in one Raft group: its replica and, while it leads, its leadership."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tenure_cluster.leadership import Leadership
from tenure_cluster.raft import Replica
from tenure_cluster.raft.machine import M
from tenure_proto.refusals import RefusedError

L = TypeVar("L", bound=Leadership[Any])


class Seat(Generic[M, L]):
    def __init__(
        self,
        shard: int,
        replica: Replica[M],
        take_office: Callable[[], L],
        redirect: Callable[[], RefusedError],
    ) -> None:
        self.shard = shard
        self.replica = replica
        self.leader: L | None = None
        self._take_office = take_office
        self._redirect = redirect

    def advance(self) -> None:
        self.replica.tick()
        self._follow_role()
        if self.leader is not None:
            self.leader.advance()

    def apply(self) -> None:
        self._follow_role()
        for entry in self.replica.apply():
            if self.leader is not None:
                self.leader.applied(entry)
        if self.leader is not None:
            self.leader.answer_reads()

    def next_step(self, now: float) -> float:
        if self.leader is None:
            return self.replica.next_tick()
        return min(self.replica.next_tick(), now + self.leader.idle_for())

    def resign(self) -> None:
        """Answer everyone who is waiting on this node's leadership."""
        leader, self.leader = self.leader, None
        if leader is not None:
            leader.end(self._redirect())

    def _follow_role(self) -> None:
        if self.leader is not None and not self.leader.in_office:
            self.resign()
        if self.leader is None and self.replica.is_leader:
            self.leader = self._take_office()
