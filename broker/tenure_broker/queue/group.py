"""The state of every record in one consumer group. Only `transitions` changes it.

A group reads its stream with a cursor. The records from the cursor on are *fresh*: the group has
not touched them and stores nothing for them, so a backlog costs it no space. Behind the cursor, a
record is in exactly one of three places:

    a lease's spans     Inflight
    the span index      Ready again, Delayed, blocked or Dead
    nowhere             Acked, and only counted

So published = ready + delayed + inflight + dead + completed + discarded, at all times.

A fresh record counts as Ready and goes by its offset. That is wrong if it has a delay, a priority
or an expiry, or if the group cares for keys. `commands.classify` moves the cursor over those, and
no fresh record is granted until it has.

A new group may also *inherit* records from below its start: delayed ones that retention has kept
aside for it. They are classified first, and from then on are like any others.
"""

import math
from collections.abc import Iterable, Sequence

from tenure_broker.log.aside import Aside
from tenure_broker.log.dedupe import logged_from
from tenure_broker.log.log import Log
from tenure_broker.log.ranges import Range
from tenure_broker.queue.context import Context
from tenure_broker.queue.endings import Endings
from tenure_broker.queue.group_limits import GroupLimits
from tenure_broker.queue.key_queues import KeyQueues
from tenure_broker.queue.lease_order import LeaseOrder
from tenure_broker.queue.leases import GroupLeases
from tenure_broker.queue.old_ids import OldIds
from tenure_broker.queue.span_index import SpanIndex, SpanState
from tenure_broker.queue.spans import Span, clip, without
from tenure_broker.storage.budget import Budget
from tenure_proto.v1.admin_pb2 import Ledger
from tenure_proto.v1.records_pb2 import ACKED, DEAD, DELAYED, INFLIGHT, READY, State
from tenure_proto.v1.settings_pb2 import GroupInfo
from tenure_proto.v1.state_pb2 import GroupState

AS_USERS_SEE_IT = {
    SpanState.READY: READY,
    SpanState.QUEUED: READY,
    SpanState.SUSPECT: READY,
    SpanState.BLOCKED: READY,
    SpanState.DELAYED: DELAYED,
    SpanState.DEAD: DEAD,
}


class Group:
    __slots__ = (
        *("aside", "context", "log", "state", "id", "rows_id", "ordered", "limits"),
        *("spans", "key_order", "lease_order", "old_ids", "endings"),
    )

    def __init__(self, context: Context, log: Log, aside: Aside, state: GroupState) -> None:
        self.context = context
        self.log = log
        self.aside = aside
        self.state = state
        self.id = state.info.id
        self.rows_id = rows_id = state.rows_id or self.id
        """What its rows are filed under. A seek leaves the old ones behind as garbage."""
        self.ordered = state.info.settings.ordered
        self.limits = GroupLimits(state, log.state.info, context.shard_id)
        self.spans = SpanIndex(context.store, state, rows_id)
        self.key_order = KeyQueues(context.store, context.key_queues, rows_id)
        """If it is ordered: the unfinished records of each key."""
        self.lease_order = LeaseOrder(context, state, rows_id, self.limits)
        self.old_ids = OldIds(context.store, state, rows_id)
        self.endings = Endings(context.store, context.state, state, rows_id)
        self.endings.keep_ms = self.limits.keep_results_ms

    def update(self, info: GroupInfo) -> None:
        earlier = self.limits
        self.state.info.CopyFrom(info)
        self.limits = GroupLimits(self.state, self.log.state.info, self.context.shard_id)
        self.limits.take_over_from(earlier, self.context.state.time_ms)
        self.lease_order.limits, self.endings.keep_ms = self.limits, self.limits.keep_results_ms
        if self.limits.max_per_key != earlier.max_per_key:
            self.lease_order.recount()

    @property
    def needs_keys(self) -> bool:
        return self.ordered or self.limits.by_key

    @property
    def inflight(self) -> GroupLeases:
        return self.context.leases.of_group(self.id)

    @property
    def fresh(self) -> int:
        return self.log.state.end - self.state.cursor

    @property
    def ready(self) -> int:
        """How many records users see as Ready."""
        return self.fresh + self.spans.count_seen_as_ready()

    @property
    def is_classified(self) -> bool:
        """Whether every fresh record is known to be Ready."""
        stream = self.log.state
        end = stream.end if self.needs_keys else stream.delaying_end
        return self.state.cursor >= end and not self.is_inheriting

    @property
    def is_inheriting(self) -> bool:
        return self.state.HasField("inherit_cursor")

    @property
    def has_overdue_delays(self) -> bool:
        has_delays = self.spans.counts[SpanState.DELAYED] > 0
        return has_delays and self.state.wake_ms <= self.context.state.time_ms

    @property
    def has_overdue_expiries(self) -> bool:
        state = self.state
        return state.HasField("expiry_ms") and state.expiry_ms <= self.context.state.time_ms

    @property
    def is_behind(self) -> bool:
        """Whether the record that ought to be next may be one that is not yet queued."""
        if self.limits.by_key:
            return self._count_by_offset() > 0 or not self.is_classified
        end = self.log.state.prioritized_end
        return end > 0 and (self.state.cursor < end or self.is_inheriting)

    @property
    def has_all_ids(self) -> bool:
        """Whether each id that it needs is in the stream's id log or among its old ids."""
        return self.context.rules < 2 or self.state.id_cursor >= logged_from(self.log.state)

    @property
    def goes_by_offset(self) -> bool:
        """Whether the next record to lease is simply the lowest."""
        return not (self.limits.by_key or self.spans.counts[SpanState.QUEUED])

    @property
    def grantable(self) -> int:
        """How many records could be leased, but for `max_per_key` and the other limits."""
        skipped = 0 if self.limits.by_key else self.spans.counts[SpanState.SUSPECT]
        return self.grantable_unskipped + skipped

    @property
    def grantable_unskipped(self) -> int:
        counts = self.spans.counts
        queued = counts[SpanState.QUEUED] if self.state.open_keys else 0
        if self.limits.by_key:
            return queued
        return queued + counts[SpanState.READY] + (self.fresh if self.is_classified else 0)

    def due_ms(self) -> float:
        """When the group next has background work."""
        state = self.state
        if not (self.is_classified and self.has_all_ids):
            return 0
        if self.limits.by_key and (self._count_by_offset() or self.lease_order.lacks_keys):
            return 0
        return min(
            state.wake_ms if self.spans.counts[SpanState.DELAYED] else math.inf,
            state.expiry_ms if state.HasField("expiry_ms") else math.inf,
            self.endings.due_ms(),
        )

    def _count_by_offset(self) -> int:
        return self.spans.counts[SpanState.READY] + self.spans.counts[SpanState.SUSPECT]

    def runs_alone(self, span: Span) -> bool:
        """Whether a Ready span is a suspected poison message on its last attempt.

        Its lease expired last time, perhaps because it crashed the worker. Leasing it with other
        records could dead-letter those too.
        """
        return span.expired and span.attempts + 1 >= self.state.info.settings.max_attempts

    def ledger(self) -> Ledger:
        counts = self.spans.counts
        ledger = Ledger(
            published=self.log.state.end - self.state.start + self.state.inherited,
            ready=self.ready,
            delayed=counts[SpanState.DELAYED],
            inflight=self.inflight.records,
            completed=self.state.completed,
            dead=counts[SpanState.DEAD],
            discarded=self.state.discarded,
            expired=self.state.expired,
        )
        unfinished = ledger.ready + ledger.delayed + ledger.inflight + ledger.dead
        assert ledger.published == unfinished + ledger.completed + ledger.discarded
        return ledger

    def lowest_unfinished(self, states: Iterable[SpanState], first: int) -> int:
        """The lowest offset from `first` on that is fresh, Inflight or in one of these states."""
        spans = [self.inflight.first(first), *(self.spans.first(state, first) for state in states)]
        return max(first, min([self.state.cursor, *(span.first for span in spans if span)]))

    def oldest_ready_wall_ms(self) -> int | None:
        """When the record that has been Ready for longest, blocked or not, became so.

        For a blocked record whose delay has not ended, that is in the future. Rules 1 keep no such
        times, so under them this is when the lowest Ready record was published.
        """
        if self.spans.keeps_ready_times:
            spans = self.spans.longest_ready()
        else:
            spans = [span._replace(due_ms=0) for span in self.spans.lowest_ready()[:1]]
        if self.fresh:
            spans.append(Span(self.state.cursor, self.log.state.end))
        shard = self.context.state
        times = [shard.wall_ms - shard.time_ms + span.due_ms for span in spans if span.due_ms]
        if since_publish := [span.first for span in spans if not span.due_ms]:
            times.append(self.log.extent(min(since_publish)).wall_ms)
        return min(times, default=None)

    def find(self, ranges: Sequence[Range]) -> list[tuple[Span, State]]:
        """Return the state of the records in the ranges, from the group's first record on.

        The gaps between inherited records read as Acked: see `is_known_to_have_had`.
        """
        start = self.state.first_inherited if self.state.inherited else self.state.start
        cursor = self.state.cursor
        sources = [(INFLIGHT, self.inflight.overlapping(ranges))]
        sources += [
            (shown, self.spans.overlapping(state, ranges))
            for state, shown in AS_USERS_SEE_IT.items()
        ]
        sources.append((READY, [Span(cursor, self.log.state.end)] if self.fresh else []))
        found = [(span, state) for state, spans in sources for span in clip(spans, ranges)]
        if start < cursor:
            rest = without(ranges, (span for span, _ in found))
            found += [(span, ACKED) for span in clip([Span(start, cursor)], rest)]
        return sorted(found)

    def is_known_to_have_had(self, offset: int) -> bool:
        """Whether an offset that `find` calls Acked was in fact one of the group's records.

        Below its start a group had only what it inherited, and it keeps no list of that. But it
        took every reserved record there, and no record there becomes reserved later.
        """
        state = self.state
        looked_until = state.inherit_cursor if self.is_inheriting else state.start
        return offset >= state.start or (offset < looked_until and self.aside.is_reserved(offset))

    @property
    def costly_end(self) -> int:
        """Below this offset, records may be kept aside or have old ids."""
        return max(self.log.state.first, self.state.id_cursor if self.state.old_ids else 0)

    def within_budget(self, spans: Iterable[Span], budget: Budget) -> list[Span]:
        """Take spans for as long as the budget can pay for moving them."""
        taken = []
        for span in spans:
            if not budget:
                break
            budget.spend(cost(span, self.costly_end))
            taken.append(span)
        return taken


def cost(span: Span, costly_end: int) -> int:
    """Roughly how many rows it takes to move a span. Keys and costly records take one each."""
    return 2 + (span.records if span.keys or span.first < costly_end else 0)
