"""One Raft group on this node: its replica and, while that leads, its `Leadership`.

The host keeps the two in step. After anything that can change the replica's role, it creates a
`Leadership` for a term that was won, or ends the one of a term that was lost. So no queue, link
or waiter outlives its term. `stepping` calls the host's phases in order.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

from tenure_broker import Shard
from tenure_cluster.catalog.catalog_leader import CatalogLeader
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.leadership.term import Leadership
from tenure_cluster.raft import Replica
from tenure_cluster.raft.machine import M
from tenure_cluster.shard.meters import ShardMeters
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import CATALOG, RefusedError
from tenure_proto.v1.raft_pb2 import RaftMessage

L = TypeVar("L", bound=Leadership[Any])


class ReplicaHost(Generic[M, L]):
    def __init__(
        self,
        shard: int,
        replica: Replica[M],
        new_leader: Callable[[], L],
        redirect: Callable[[], RefusedError],
    ) -> None:
        self.shard = shard
        self.replica = replica
        self.leader: L | None = None
        self.meters = ShardMeters()
        self.step_at = -math.inf
        """When it next needs a step. Until then the node's steps skip it."""
        self._new_leader = new_leader
        self._redirect = redirect
        self._has_resigned = False

    @property
    def applied_index(self) -> int:
        index, _ = self.replica.machine.applied
        return index

    @property
    def is_serving(self) -> bool:
        """Whether this node leads the group and can answer clients."""
        return self.leader is not None and self.leader.serving

    def wake(self) -> None:
        """Have the node's next step include this replica."""
        self.step_at = -math.inf

    def receive(self, peer: str, message: RaftMessage) -> None:
        leader = self.leader
        self.replica.receive(peer, message)
        self._follow_role()
        # Once an entry is committed, the other followers' replies leave a leader nothing to do.
        is_leading_on = leader is not None and leader is self.leader and not leader.reads
        if not is_leading_on or self.replica.next_tick() < self.step_at:
            self.wake()

    def report_damage(self, error: DamagedError) -> None:
        self.wake()
        self.replica.report_damage(error)
        self._follow_role()

    def flush_done(self, error: BaseException | None, took_s: float) -> None:
        if self.step_at < math.inf:  # Otherwise the step that took the flush is still under way.
            self.wake()
        self.meters.flush_seconds.observe(took_s)
        self.replica.flush_done(error)
        self._follow_role()

    def job_done(self, error: BaseException | None) -> None:
        self.wake()
        self.replica.job_done(error)
        self._follow_role()

    def resign(self) -> None:
        """Take no more requests, since no step will follow."""
        self._has_resigned = True
        self._end_leadership()

    # The phases of a step, in order.

    def advance(self) -> None:
        self.step_at = math.inf
        self.replica.tick()
        self._follow_role()
        if self.leader is not None:
            self._catching_damage(self.leader.advance)

    def apply(self) -> None:
        for entry in self.replica.apply():
            if self.leader is not None:
                self.leader.applied(entry)
        self._follow_role()
        if self.leader is not None and self.leader.reads:
            self._catching_damage(self.leader.answer_reads)

    def end_step(self, now: float) -> None:
        idle_for = math.inf if self.leader is None else self.leader.idle_for()
        self.step_at = min(self.step_at, self.replica.next_tick(), now + idle_for)

    def _catching_damage(self, work: Callable[[], None]) -> None:
        """A leader reads the state machine directly, so tell the replica of damage it finds."""
        try:
            work()
        except DamagedError as error:
            self.report_damage(error)

    def _end_leadership(self) -> None:
        """Refuse every request that waits on it."""
        leader, self.leader = self.leader, None
        if leader is not None:
            leader.end(self._redirect())

    def _follow_role(self) -> None:
        """End or start a leadership if the replica's role has changed.

        It cannot wait for the next step: a follower may install a snapshot, which closes the
        state machine that the `Leadership` refers to.
        """
        term = self.replica.leading_term
        if self.leader is not None and self.leader.term != term:
            self._end_leadership()
        if self.leader is None and term is not None and not self._has_resigned:
            self.leader = self._new_leader()
            self.meters.elections_won += 1


AnyHost: TypeAlias = ReplicaHost[Any, Any]


@dataclass
class Hosts:
    """All the Raft groups on this node."""

    catalog: ReplicaHost[Catalog, CatalogLeader]
    shards: Mapping[int, ReplicaHost[Shard, ShardLeader]]

    @cached_property
    def all(self) -> Mapping[int, AnyHost]:
        """By shard, with the catalog under `CATALOG`."""
        return {CATALOG: self.catalog, **self.shards}
