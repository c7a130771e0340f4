"""One Raft group on this node: its replica and, while that leads, its `Leadership`.

The host keeps the two in step. After anything that can change the replica's role, it creates a
`Leadership` for a term that was won, or ends the one of a term that was lost. So no queue, link
or waiter outlives its term. `stepping` calls the host's phases in order.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from tenure_broker import Shard
from tenure_cluster.catalog.catalog_leader import CatalogLeader
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.placement import Placement
from tenure_cluster.leadership.term import Leadership
from tenure_cluster.raft import Configuration, Goal, Replica
from tenure_cluster.shard.meters import ShardMeters
from tenure_cluster.shard.shard_clock import ShardClock
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import CATALOG, RefusedError
from tenure_proto.v1.raft_pb2 import RaftMessage

M = TypeVar("M", bound=Shard | Catalog)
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
        self.goal: Goal | None = None
        """The members that the placement wants, unless it records that the group has them."""
        self._recorded_version = 0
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

    @property
    def unrecorded(self) -> Configuration | None:
        """The configuration that it has committed as leader, if the placement lacks that."""
        if self.replica.configuration.version <= self._recorded_version or self.leader is None:
            return None
        committed = self.replica.committed_configuration
        return committed if committed.version > self._recorded_version else None

    def follow(self, placement: Placement) -> None:
        goal, recorded = placement.goal(self.shard), placement.groups[self.shard].configuration
        self.goal = None if goal.is_met_by(recorded) else goal
        self._recorded_version = recorded.version
        self.wake()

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
        if self.goal is not None and self._may_reconfigure():
            self.replica.reconfigure(self.goal)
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

    def _may_reconfigure(self) -> bool:
        """A group takes one step past its record, and no more (see `catalog.moves`)."""
        is_recorded = self.replica.configuration.version <= self._recorded_version
        return is_recorded and self.leader is not None and self.replica.machine.rules >= 2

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


class ShardHost(ReplicaHost[Shard, ShardLeader]):
    clock: ShardClock


AnyHost: TypeAlias = ReplicaHost[Any, Any]


class Hosts:
    """All the Raft groups on this node. A change makes new mappings, which no loop trips over."""

    def __init__(self, catalog: ReplicaHost[Catalog, CatalogLeader]) -> None:
        self.catalog = catalog
        self.shards: Mapping[int, ShardHost] = {}
        self.all: Mapping[int, AnyHost] = {CATALOG: catalog}
        """By shard, with the catalog under `CATALOG`."""
        self.order: list[AnyHost] = [catalog]
        """In which a step visits them."""
        self.knows_catalog = False
        """Whether the catalog's replica has once been whole, since this node started.

        Only then can a shard be founded. Before, replicas that are all empty may be those of a
        shard that has long since moved to other nodes.
        """

    def add(self, host: ShardHost) -> None:
        self._set_shards({**self.shards, host.shard: host})

    def remove(self, host: ShardHost) -> None:
        self._set_shards({shard: each for shard, each in self.shards.items() if each is not host})

    def wake_all(self) -> None:
        for host in self.order:
            host.wake()

    def check_catalog(self) -> None:
        """Call it once the placement of the catalog's replica has been learned."""
        replica = self.catalog.replica
        is_whole = replica.is_intact and self.catalog.applied_index >= replica.last_index
        if not self.knows_catalog and is_whole and replica.machine.state.cluster_id:
            self.knows_catalog = True
            self.wake_all()

    def _set_shards(self, shards: Mapping[int, ShardHost]) -> None:
        self.shards = dict(sorted(shards.items()))
        self.all = {CATALOG: self.catalog, **self.shards}
        self.order = list(self.all.values())
