"""The catalog's leader: proposes changes, and answers once the shards have them too.

Applying a change puts it in the outbox of each shard that it concerns. The caller is not answered
until the outbox relay has confirmed its delivery to all of those shards. So once a declare has
returned, the stream or group can be used on every one of its shards.

The leader also proposes some entries by itself. It activates newer rules once all nodes agree to
them (see `node.rules_gate`). In a new cluster it then founds the catalog, which gives the cluster
its id. Nothing is served before that, so a new cluster has its newest rules from the first call.

After that it keeps the placement. It has one new version in flight at a time, worked out from the
last: either an operator's edit, or the next thing that `moves` finds to do.
"""

import math
import random
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tenure_cluster.catalog import moves
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.placement import Placement
from tenure_cluster.config.policy import Policy
from tenure_cluster.leadership.replies import Reply, busy, outcome_unknown
from tenure_cluster.leadership.term import MAX_WAITING, Leadership
from tenure_cluster.raft import Replica
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.admin_pb2 import ResolveResponse
from tenure_proto.v1.catalog_pb2 import CatalogEntry, Delivered, Found
from tenure_proto.v1.log_pb2 import Activate
from tenure_proto.v1.refusal_pb2 import Refusal

_MAX_EDITS = 64


class _Edit(NamedTuple):
    apply: Callable[[Placement], Placement]
    reply: Reply[int]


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
        policy: Policy,
        clocks: Clocks,
        rng: random.Random,
        agreed_rules: Callable[[], int | None],
        placement: Callable[[], Placement],
        observed: Callable[[], moves.Observed],
    ) -> None:
        super().__init__(replica, wake)
        self.catalog = replica.machine
        self._policy = policy
        self._clocks = clocks
        self._agreed_rules = agreed_rules
        self._own_entry_in_flight = False
        self._placement = placement
        self._observed = observed
        self._new_cluster_id = f"{rng.getrandbits(64):016x}"
        self._edits: deque[_Edit] = deque()
        self._waiters: list[_Waiter] = []

    @property
    def serving(self) -> bool:
        return self.caught_up and bool(self.catalog.state.cluster_id)

    def advance(self) -> None:
        while self._edits and self._may_propose_own:
            self._propose_edit(self._edits.popleft())
        if (entry := self._own_entry()) is not None:
            self._propose_own(entry, lambda _: None)

    def idle_for(self) -> float:
        has_edit = self._edits and self._may_propose_own
        return 0.0 if has_edit or self._own_entry() is not None else math.inf

    def edit_placement(self, edit: Callable[[Placement], Placement], reply: Reply[int]) -> None:
        """Reply with the version of the placement that has the edit. Call it after a read."""
        if self.redirect is not None:
            reply(self.redirect)
        elif len(self._edits) >= _MAX_EDITS:
            reply(busy("changes"))
        else:
            self._edits.append(_Edit(edit, reply))
            self.wake()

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
        while self._edits:
            self._edits.popleft().reply(redirect)

    @property
    def _may_propose_own(self) -> bool:
        return not self._own_entry_in_flight and self.caught_up and self.replica.can_propose

    def _own_entry(self) -> CatalogEntry | None:
        """The entry that the leader should now propose without being asked, if any."""
        if not self._may_propose_own:
            return None
        rules, placement = self._agreed_rules(), self._placement()
        if rules is not None and rules > self.catalog.rules:
            return CatalogEntry(activate=Activate(rules=rules))
        if not self.catalog.state.cluster_id:
            found = Found(cluster_id=self._new_cluster_id, shards=placement.open_shards)
            return None if rules is None else CatalogEntry(found=found)
        if self.catalog.rules < 2:
            return None
        observed = self._observed()
        advanced = moves.advanced(placement, observed)
        # The node can be ahead of its catalog only after a loss that an operator has accepted.
        is_stored = placement.version == self.catalog.state.placement.version
        if advanced == placement and is_stored:
            return None
        return _next_version(advanced.with_addresses(observed.addresses))

    def _propose_edit(self, edit: _Edit) -> None:
        placement = self._placement()
        try:
            edited = edit.apply(placement.with_addresses(self._observed().addresses))
        except RefusedError as error:
            edit.reply(error)
            return
        if edited == placement:
            edit.reply(placement.version)
            return
        entry = _next_version(edited)
        version = entry.placement.version
        self._propose_own(
            entry, lambda done: edit.reply(done if isinstance(done, RefusedError) else version)
        )

    def _propose_own(self, entry: CatalogEntry, reply: Reply[ResolveResponse]) -> None:
        def done(result: ResolveResponse | RefusedError) -> None:
            self._own_entry_in_flight = False
            reply(result)

        self._own_entry_in_flight = True
        self._propose(entry, done)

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


def _next_version(placement: Placement) -> CatalogEntry:
    return CatalogEntry(placement=replace(placement, version=placement.version + 1).to_wire())
