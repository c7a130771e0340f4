"""The catalog's leader: proposes changes, and answers once the shards have them too.

Applying a change puts it in the outbox of each shard that it concerns. The caller is not answered
until the outbox relay has confirmed its delivery to all of those shards. So once a declare has
returned, the stream or group can be used on every one of its shards.

The leader also proposes two entries by itself. It activates newer rules once all nodes agree to
them (see `node.rules_gate`). In a new cluster it then founds the catalog, which gives the cluster
its id. Nothing is served before that, so a new cluster has its newest rules from the first call.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.placement import Formation
from tenure_cluster.config.policy import Policy
from tenure_cluster.leadership.replies import Reply, busy, outcome_unknown
from tenure_cluster.leadership.term import MAX_WAITING, Leadership
from tenure_cluster.raft import Replica
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.admin_pb2 import ResolveResponse
from tenure_proto.v1.catalog_pb2 import CatalogEntry, Delivered, Found
from tenure_proto.v1.log_pb2 import Activate
from tenure_proto.v1.refusal_pb2 import Refusal


class _Waiter(NamedTuple):
    """A caller who waits until a stream's shards have every change up to `version`."""

    version: int
    found: ResolveResponse
    reply: Reply[ResolveResponse]


class CatalogLeader(Leadership[Catalog]):
    def __init__(
        self,
        replica: Replica[Catalog],
        wake: Callable[[], None],
        formation: Formation,
        policy: Policy,
        clocks: Clocks,
        rng: random.Random,
        agreed_rules: Callable[[], int | None],
    ) -> None:
        super().__init__(replica, wake)
        self.catalog = replica.machine
        self._policy = policy
        self._clocks = clocks
        self._agreed_rules = agreed_rules
        self._own_entry_in_flight = False
        self._founding = Found(cluster_id=f"{rng.getrandbits(64):016x}", shards=formation.shards)
        self._waiters: list[_Waiter] = []

    @property
    def serving(self) -> bool:
        return self.caught_up and bool(self.catalog.state.cluster_id)

    def advance(self) -> None:
        if (entry := self._own_entry()) is not None:
            self._own_entry_in_flight = True
            self._propose(entry, self._own_entry_done)

    def idle_for(self) -> float:
        return math.inf if self._own_entry() is None else 0.0

    def change(self, entry: CatalogEntry, reply: Reply[ResolveResponse]) -> None:
        """Commit a checked change, and reply once its shards have confirmed it."""
        if self.redirect is None and not self.serving:
            # Wait until this leader serves. A read does that, so try again after one.
            self.read(lambda refusal: reply(refusal) if refusal else self.change(entry, reply))
        elif len(self._waiters) >= MAX_WAITING:
            reply(busy("changes"))
        else:
            if entry.HasField("declare"):
                entry.declare.stream_defaults.CopyFrom(self._policy.stream_defaults())
                entry.declare.group_defaults.CopyFrom(self._policy.group_defaults())
            if entry.HasField("declare_schedule"):
                entry.declare_schedule.stream_defaults.CopyFrom(self._policy.stream_defaults())
            self._propose(entry, partial(self.when_delivered, reply=reply))

    def when_delivered(
        self, found: ResolveResponse | RefusedError, reply: Reply[ResolveResponse]
    ) -> None:
        """Reply once the shards of a stream have every change that has been applied here."""
        version = self.catalog.state.version
        if isinstance(found, RefusedError) or self.catalog.is_delivered(
            version, found.stream.shard_ids
        ):
            reply(found)
        elif self.redirect is not None:
            reply(self.redirect)
        elif len(self._waiters) >= 2 * MAX_WAITING:
            reply(RefusedError(Refusal.OUTCOME_UNKNOWN, "a shard has yet to confirm the change"))
        else:
            self._waiters.append(_Waiter(version, found, reply))

    def confirm(self, shard: int, version: int, reply: Reply[None]) -> None:
        """Record that a shard has the changes up to a version."""

        def confirmed(result: ResolveResponse | RefusedError) -> None:
            self._answer_waiters()
            reply(result if isinstance(result, RefusedError) else None)

        self._propose(CatalogEntry(delivered=Delivered(shard=shard, version=version)), confirmed)

    def end(self, redirect: RefusedError) -> None:
        waiters, self._waiters = self._waiters, []
        super().end(redirect)
        for waiter in waiters:
            waiter.reply(outcome_unknown())

    def _own_entry(self) -> CatalogEntry | None:
        """The entry that the leader should now propose without being asked, if any."""
        if self._own_entry_in_flight or not (self.caught_up and self.replica.can_propose):
            return None
        rules = self._agreed_rules()
        if rules is None:
            return None
        if rules > self.catalog.rules:
            return CatalogEntry(activate=Activate(rules=rules))
        return None if self.catalog.state.cluster_id else CatalogEntry(found=self._founding)

    def _own_entry_done(self, _: object) -> None:
        self._own_entry_in_flight = False

    def _propose(self, entry: CatalogEntry, reply: Reply[ResolveResponse]) -> None:
        # An Activate is stamped with the new rules: older code must stop at it, not skip it.
        entry.rules = max(self.catalog.rules, entry.activate.rules)
        entry.wall_ms = self._clocks.wall_ms()
        entry.DiscardUnknownFields()
        self.propose(entry.SerializeToString(), reply)
        self.wake()

    def _answer_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if self.catalog.is_delivered(waiter.version, waiter.found.stream.shard_ids):
                waiter.reply(waiter.found)
            else:
                self._waiters.append(waiter)
