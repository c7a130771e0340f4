"""A shard's leader: batches the waiting requests into one entry, and hands out the results.

One entry is in flight at a time. Whatever arrives meanwhile forms the next, so batches grow with
the load and need no timer, and each entry is planned on the state that it will be applied to.

An entry holds the shard's time, the schedules that are due, the queued requests, and then the
dispatcher's grants. Grants come last so that they can lease records that the same entry appends.
An entry without operations is proposed when a deadline has fallen due, since only applying an entry
moves the shard's time on.

A new leader's first entry carries a `Takeover`, which extends the live leases by the time that
the shard had no leader. The leader serves reads only once that has been applied.

While the shard's rules are older than the cluster's, the next entry starts with an `Activate`. That
depends on the two versions alone, not on a message, so no change of leader can lose it.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

from tenure_broker import Effects, Granted, Shard
from tenure_broker.outbox import TargetKey
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.leadership.term import Leadership
from tenure_cluster.raft import Replica
from tenure_cluster.shard.admission import Admission
from tenure_cluster.shard.client_link import ClientLinks
from tenure_cluster.shard.dispatcher import Dispatcher
from tenure_cluster.shard.firing import Firing
from tenure_cluster.shard.meters import ShardMeters
from tenure_cluster.shard.request_queue import LINGER_S, Request, RequestQueue
from tenure_cluster.shard.shard_clock import ShardClock
from tenure_cluster.shard.watchers import JobWatchers, Watchers
from tenure_proto.refusals import RefusedError
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.admin_pb2 import Ledger
from tenure_proto.v1.log_pb2 import Activate, Entry, Grant, Takeover

_STAMP_PERIOD_MS = SECOND_MS
_SHORTEST_WAIT_S = 0.005
"""Deadlines that fall within this time of each other are handled by one entry."""
_LINGER_MARGIN_S = 10 * LINGER_S
"""Nothing lingers when a deadline is this near. It leaves room for a step that comes late."""


class ShardLeader(Leadership[Shard]):
    def __init__(
        self,
        shard_id: int,
        replica: Replica[Shard],
        wake: Callable[[], None],
        admission: Admission,
        clocks: Clocks,
        shard_clock: ShardClock,
        takeover: Takeover,
        meters: ShardMeters,
        cluster_rules: Callable[[], int],
    ) -> None:
        super().__init__(replica, wake)
        self.shard_id = shard_id
        self.shard = replica.machine
        self.requests = RequestQueue(
            self.shard, admission, clocks.timer, self._wake_unless_in_flight
        )
        self.watchers = Watchers()
        self.job_watchers = JobWatchers()
        self.dispatcher = Dispatcher(self.shard, wake, meters, clocks.wall_ms)
        self.links = ClientLinks(self, self.requests, self.dispatcher, admission)
        self.meters = meters
        self.stalled_targets: set[TargetKey] = set()
        """Those of the outbox that refused the last rows relayed to them."""
        self._firing = Firing(self.shard, clocks.wall_ms, admission.short_of_space)
        self._clocks = clocks
        self._shard_clock = shard_clock
        self._takeover = takeover
        self._cluster_rules = cluster_rules
        self._taken_over = False
        self._in_flight = False
        self._proposed_at = 0.0

    @property
    def serving(self) -> bool:
        return self._taken_over

    @property
    def is_idle(self) -> bool:
        """Whether every request, hand-on and deadline that could take effect by now has done so."""
        is_relayed = self.stalled_targets.issuperset(self.shard.outbox.queues)
        return self._can_propose() and self.requests.is_empty and is_relayed and self.idle_for() > 0

    def now_ms(self) -> int:
        """The shard's time, which is ahead of the last entry's."""
        return self._shard_clock.now_ms()

    def ledger(self, stream: str, group: str, *, with_oldest: bool) -> Ledger:
        ledger = self.shard.ledger(stream, group, with_oldest=with_oldest)
        ledger.consumers = self.dispatcher.count_consumers(self.shard.group(stream, group).id)
        return ledger

    def can_lease(self, stream: str, group: str) -> bool:
        """Whether a consumer that holds nothing would be given a record, now or in a moment."""
        group_id = self.shard.group(stream, group).id
        is_coming = self.shard.is_preparing(group_id) or not self.shard.is_classified(stream, group)
        return is_coming or self.shard.can_grant(group_id, "", time_ms=self.now_ms())

    def wall_ms_at(self, time_ms: int) -> int:
        """Convert the shard's time to wall-clock time."""
        return self._clocks.wall_ms() + time_ms - self._shard_clock.now_ms()

    def advance(self) -> None:
        if not self._can_propose():
            return
        if not self._taken_over:
            if not self._shard_clock.is_set:
                self._firing.note_outage()
            self._shard_clock.resume(self.shard.time_ms, self.shard.wall_ms)
        time_ms = self._shard_clock.now_ms()
        if self._entry_due_in_s(time_ms) <= 0:
            self._propose_entry(time_ms)
        elif grants := self.dispatcher.plan({}, time_ms):
            self._propose_entry(time_ms, grants)

    def idle_for(self) -> float:
        if not self._can_propose():
            return math.inf
        if self.dispatcher.has_groups_to_review or not self._taken_over:
            return 0.0
        time_ms = self._shard_clock.now_ms()
        review_in_s = (self.dispatcher.due_ms - time_ms) / SECOND_MS
        return min(self._entry_due_in_s(time_ms), _batched(review_in_s))

    def end(self, redirect: RefusedError) -> None:
        self.requests.close(redirect)  # First, so that the links know what was never proposed.
        self.links.close_all(redirect)
        super().end(redirect)
        self.watchers.wake_all()
        self.job_watchers.wake_all()

    def _wake_unless_in_flight(self) -> None:
        """A new request cannot be proposed before the entry in flight has been applied."""
        if not self._in_flight:
            self.wake()

    def _can_propose(self) -> bool:
        return (
            not self._in_flight
            and (self._taken_over or self.caught_up)
            and self.replica.can_propose
        )

    def _must_activate(self) -> bool:
        return self.shard.rules < self._cluster_rules()

    def _entry_due_in_s(self, time_ms: int) -> float:
        """How long the next entry may wait, unless there is something to grant."""
        requests_due_in_s = self.requests.due_at - self._clocks.timer()
        if requests_due_in_s <= 0 or not self._taken_over or self._must_activate():
            return 0.0
        deadline_in_s = min((self._deadline_ms() - time_ms) / SECOND_MS, self._firing.due_in_s())
        if self.requests.is_empty:
            return _batched(deadline_in_s)
        # An entry expires leases first, so a completion must not linger until its lease has ended.
        return requests_due_in_s if deadline_in_s > _LINGER_MARGIN_S else 0.0

    def _deadline_ms(self) -> float:
        """The shard time at which an entry is needed even without operations."""
        due_ms = self.shard.next_due_ms()
        # The next leader takes the time since the last entry as the length of the outage. While
        # there are leases to extend, an empty entry each second keeps that error under a second.
        stamp_ms = self.shard.time_ms + _STAMP_PERIOD_MS if self.shard.has_leases else math.inf
        return stamp_ms if due_ms is None else min(due_ms, stamp_ms)

    def _propose_entry(self, time_ms: int, grants: list[Grant] | None = None) -> None:
        """Without `grants`, plan them for the records that the entry appends."""
        entry = Entry(rules=self.shard.rules, time_ms=time_ms, wall_ms=self._clocks.wall_ms())
        activations = 0
        if self._must_activate():
            # Stamp it with the new rules: older code must stop at it, not skip it.
            entry.rules, activations = self._cluster_rules(), 1
            entry.operations.add(activate=Activate(rules=entry.rules))
        if not self._taken_over:
            entry.takeover.CopyFrom(self._takeover)
        fires = self._firing.plan(entry.wall_ms)
        for fire in fires:
            entry.operations.add(fire=fire)
        packed = self.requests.pack(entry)
        if grants is None:
            grants = self.dispatcher.plan(packed.appended, time_ms)
        for grant in grants:
            entry.operations.add(grant=grant)
        self._in_flight, self._proposed_at = True, self._clocks.timer()
        hand_out = partial(self._hand_out, activations, len(fires), packed.requests, grants)
        self.propose(entry.SerializeToString(), hand_out)

    def _hand_out(
        self,
        activations: int,
        fires: int,
        requests: list[Request],
        grants: list[Grant],
        effects: Effects | RefusedError,
    ) -> None:
        """Pass the results of the entry in flight to all who wait for them."""
        if isinstance(effects, RefusedError):
            for request in requests:
                request.reply(effects)
            return
        self._in_flight, self._taken_over = False, True
        self.meters.commit_seconds.observe(self._clocks.timer() - self._proposed_at)
        results = islice(effects.results, activations, None)
        if fires:
            self.meters.fired += sum(map(bool, islice(results, fires)))
        for request in requests:
            self.meters.published += sum(request.cost.appended.values())
            self.meters.settled += request.cost.settled
            request.reply(next(results))
        for grant, granted in zip(grants, results, strict=True):
            assert isinstance(granted, Granted)
            self.dispatcher.granted(grant, granted)
        for group_id in sorted(effects.groups):
            self.dispatcher.review(group_id)
        self.watchers.wake(effects.streams)
        self.job_watchers.wake(effects)


def _batched(due_in_s: float) -> float:
    """How long to wait for a deadline, so that those which follow it closely are due as well."""
    return 0.0 if due_in_s <= 0 else max(due_in_s, _SHORTEST_WAIT_S)
