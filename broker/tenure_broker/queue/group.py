"""The state of every record in one consumer group. Only `transitions` changes it.

A group reads its stream with a cursor. The records from the cursor on are *fresh*: the group has
not touched them and stores nothing for them, so a backlog costs it no space. Behind the cursor, a
record is in exactly one of three places:

    a lease's spans     Inflight
    the span index      Ready again, Delayed, blocked or Dead
    nowhere             Acked, and only counted

So published = ready + delayed + inflight + dead + completed + discarded, at all times.

A fresh record counts as Ready, which is wrong if it has a delay or, in an ordered group, a key.
`commands.classify` moves the cursor over those, and no fresh record is granted until it has.

A new group may also *inherit* records from below its start: delayed ones that retention has kept
aside for it. They are classified first, and from then on are like any others.
"""

import math
from collections.abc import Iterable, Sequence

from tenure_broker.log.aside import Aside
from tenure_broker.log.log import Log
from tenure_broker.log.ranges import Range
from tenure_broker.queue.context import Context
from tenure_broker.queue.key_order import KeyOrder
from tenure_broker.queue.leases import GroupLeases
from tenure_broker.queue.span_index import SpanIndex, SpanState
from tenure_broker.queue.spans import Span, clip, without
from tenure_broker.storage.budget import Budget
from tenure_proto.v1.admin_pb2 import Ledger
from tenure_proto.v1.records_pb2 import ACKED, DEAD, DELAYED, INFLIGHT, READY, State
from tenure_proto.v1.state_pb2 import GroupState

_AS_USERS_SEE_IT = {
    SpanState.READY: READY,
    SpanState.SUSPECT: READY,
    SpanState.BLOCKED: READY,
    SpanState.DELAYED: DELAYED,
    SpanState.DEAD: DEAD,
}


class Group:
    __slots__ = ("aside", "context", "id", "key_order", "log", "ordered", "spans", "state")

    def __init__(self, context: Context, log: Log, aside: Aside, state: GroupState) -> None:
        self.context = context
        self.log = log
        self.aside = aside
        self.state = state
        self.id = state.info.id
        self.ordered = state.info.settings.ordered
        self.spans = SpanIndex(context.store, state)
        self.key_order = KeyOrder(context.store, context.key_queues, self.id)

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
        end = stream.end if self.ordered else stream.delaying_end
        return self.state.cursor >= end and not self.is_inheriting

    @property
    def is_inheriting(self) -> bool:
        return self.state.HasField("inherit_cursor")

    @property
    def has_overdue_delays(self) -> bool:
        has_delays = self.spans.counts[SpanState.DELAYED] > 0
        return has_delays and self.state.wake_ms <= self.context.state.time_ms

    @property
    def grantable(self) -> int:
        return self.grantable_unskipped + self.spans.counts[SpanState.SUSPECT]

    @property
    def grantable_unskipped(self) -> int:
        return self.spans.counts[SpanState.READY] + (self.fresh if self.is_classified else 0)

    def due_ms(self) -> float:
        """When the group next has fresh records to classify, or Delayed ones to make Ready."""
        if not self.is_classified:
            return 0
        return self.state.wake_ms if self.spans.counts[SpanState.DELAYED] else math.inf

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
        )
        unfinished = ledger.ready + ledger.delayed + ledger.inflight + ledger.dead
        assert ledger.published == unfinished + ledger.completed + ledger.discarded
        return ledger

    def lowest_unfinished(self, states: Iterable[SpanState]) -> int:
        """The lowest offset in the log that is fresh, Inflight or in one of these states."""
        first = self.log.state.first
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
            for state, shown in _AS_USERS_SEE_IT.items()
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

    def within_budget(self, spans: Iterable[Span], budget: Budget) -> list[Span]:
        """Take spans for as long as the budget can pay for moving them."""
        taken = []
        for span in spans:
            if not budget:
                break
            budget.spend(cost(span, self.log.state.first))
            taken.append(span)
        return taken


def cost(span: Span, aside_end: int) -> int:
    """Roughly how many rows it takes to move a span. Keys and records kept aside cost one each."""
    return 2 + (span.records if span.keys or span.first < aside_end else 0)
