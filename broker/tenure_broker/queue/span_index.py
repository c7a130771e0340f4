"""A group's spans on disk, by state and offset. Inflight spans are in `leases` instead.

Two indexes order spans by `due_ms`, and share the table DELAYS. That of the Delayed spans says
which falls due next. That of the spans which users see as Ready says which has waited longest.
A third, in EXPIRIES, says which waiting span expires next.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from heapq import merge
from operator import itemgetter

from tenure_broker.log.ranges import Range
from tenure_broker.queue.spans import Span, count_records, join, split
from tenure_broker.storage.schema import DELAYS, EXPIRIES, SPANS
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import GroupState


class SpanState(IntEnum):
    """The numbers are stored."""

    READY = 0
    DELAYED = 1
    BLOCKED = 2
    """Behind another record of its key, in an ordered group. Users see it as Ready."""
    DEAD = 3
    SUSPECT = 4
    """Since rules 2. Ready, but filed apart by a grant that skipped it as a suspected poison
    message, so that later grants need not read past it again."""
    QUEUED = 5
    """Since rules 2. Ready, and in its key's queue: `lease_order` says when it is next, not its
    offset."""


FIRST_STATES = 4
"""How many states a new group has a count for. It gains the others when it needs them."""
BY_OFFSET = (SpanState.READY, SpanState.SUSPECT)
"""The states in which the lowest offset is leased first."""
GRANTABLE = (*BY_OFFSET, SpanState.QUEUED)
SEEN_AS_READY = (SpanState.BLOCKED, *GRANTABLE)
WAITING = (*SEEN_AS_READY, SpanState.DELAYED)
_seen_as_ready = itemgetter(*SEEN_AS_READY)


def ready_times_id(group_id: int) -> int:
    """What a group's Ready times are filed under in DELAYS. No group has a negative id."""
    return -group_id


class SpanIndex:
    """Keeps the rows in step with the group's count for each state, and with its times."""

    __slots__ = ("_group", "_group_id", "_lowest", "_store", "counts")

    def __init__(self, store: Store, group: GroupState, rows_id: int) -> None:
        self.counts = [*group.lanes, *[0] * (len(SpanState) - len(group.lanes))]
        """How many records are in each state. It is a copy of `lanes`, which is slower to read."""
        self._store = store
        self._group = group
        self._group_id = rows_id
        self._lowest: dict[SpanState, Span | None] = {}

    @property
    def keeps_ready_times(self) -> bool:
        """Whether a Ready span's `due_ms` says since when it has been Ready."""
        return self._store.version >= 2

    def count_seen_as_ready(self) -> int:
        return sum(_seen_as_ready(self.counts))

    def lowest_by_offset(self) -> list[Span]:
        """The lowest span in each of the states of `BY_OFFSET` that has any."""
        for state in BY_OFFSET:
            if state not in self._lowest:
                self._lowest[state] = self.first(state)
        return sorted(filter(None, self._lowest.values()))

    def scan_by_offset(self) -> Iterator[Span]:
        if not self.counts[SpanState.SUSPECT]:
            return self.scan(SpanState.READY)
        return merge(*map(self.scan, BY_OFFSET))

    def lowest_ready(self) -> list[Span]:
        """The lowest span in each state that users see as Ready, in order."""
        return sorted(filter(None, map(self.first, SEEN_AS_READY)))

    def longest_ready(self) -> list[Span]:
        """Return a few spans, among which is the one that has been Ready for longest.

        A `due_ms` of 0 means Ready since its publish, so of such spans the lowest is the oldest.
        Any that became Ready under rules 1 are not indexed, and are seen only once the lowest.
        """
        lowest = self.lowest_ready()
        if not lowest:
            return []
        since_publish = self._first_ready_from(due_ms=0)
        since_own_time = self._first_ready_from(due_ms=1)
        return [*lowest, *since_publish, *since_own_time]

    def scan(self, state: SpanState, offset: int = 0) -> Iterator[Span]:
        """Yield whole spans in order, from the one that holds or follows an offset."""
        if self.counts[state]:
            for _, encoded in self._store.rows(SPANS, (self._group_id, state.value), (offset + 1,)):
                yield Span.decode(encoded)

    def first(self, state: SpanState, offset: int = 0) -> Span | None:
        return next(self.scan(state, offset), None)

    def overlapping(self, state: SpanState, ranges: Sequence[Range]) -> list[Span]:
        """Return the whole spans that have a record in any of the ranges."""
        found: list[Span] = []
        ahead: Span | None = None
        spans: Iterator[Span] = iter(())
        for first, end in ranges:
            if ahead is not None and ahead.end <= first:
                ahead = next(spans, None)  # Often the next is the one, which saves a search.
            if ahead is None or ahead.end <= first:
                spans = self.scan(state, first)
                ahead = next(spans, None)
            while ahead is not None and ahead.first < end:
                if not found or found[-1] is not ahead:
                    found.append(ahead)
                if ahead.end >= end:
                    break
                ahead = next(spans, None)
            if ahead is None:
                break
        return found

    def due(self, time_ms: int) -> Iterator[Span]:
        """Yield the Delayed spans that are due by a time, earliest first."""
        for (_, due_ms, end), _ in self._store.rows(DELAYS, (self._group_id,)):
            if due_ms > time_ms:
                return
            key = (self._group_id, SpanState.DELAYED.value, end)
            yield Span.decode(self._store.require(SPANS, key))

    def expired(self, time_ms: int) -> Iterator[Span]:
        """Yield the waiting spans that have expired by a time, earliest first."""
        for (_, expires_ms, end), (state,) in self._store.rows(EXPIRIES, (self._group_id,)):
            if expires_ms > time_ms:
                return
            yield Span.decode(self._store.require(SPANS, (self._group_id, state, end)))

    def add(self, state: SpanState, spans: Sequence[Span]) -> None:
        if not spans:
            return
        spans = join(spans)
        rows = [((self._group_id, state.value, span.end), span.encode()) for span in spans]
        self._store.put_many(SPANS, rows)
        if keys := self._time_keys(state, spans):
            self._store.put_many(DELAYS, [(key, b"") for key in keys])
        if keys := self._expiry_keys(state, spans):
            self._store.put_many(EXPIRIES, [(key, bytes([state])) for key in keys])
            self._find_next_expiry()
        self._changed(state, count_records(spans))

    def remove(self, state: SpanState, spans: Sequence[Span]) -> None:
        """Remove whole spans, exactly as they were read."""
        if not spans:
            return
        self._store.delete_many(SPANS, [(self._group_id, state.value, span.end) for span in spans])
        if keys := self._time_keys(state, spans):
            self._store.delete_many(DELAYS, keys)
        if keys := self._expiry_keys(state, spans):
            self._store.delete_many(EXPIRIES, keys)
            self._find_next_expiry()
        self._changed(state, -count_records(spans))

    def take_from(
        self, state: SpanState, spans: Sequence[Span], ranges: Sequence[Range]
    ) -> list[Span]:
        """Of spans that were just read, remove and return the pieces inside the ranges."""
        taken, kept = split(spans, ranges)
        self.remove(state, spans)
        self.add(state, kept)
        return taken

    def take(self, state: SpanState, ranges: Sequence[Range]) -> list[Span]:
        """Remove and return the records inside the ranges that are in a state."""
        return self.take_from(state, self.overlapping(state, ranges), ranges)

    def _first_ready_from(self, due_ms: int) -> list[Span]:
        """The first span in the index of Ready times with at least this `due_ms`, if any."""
        row = self._store.first(DELAYS, (ready_times_id(self._group_id),), (due_ms,))
        if row is None:
            return []
        (_, _, end), _ = row
        spans = (self.first(state, end - 1) for state in SEEN_AS_READY)
        return [span for span in spans if span and span.end == end]

    def _time_keys(self, state: SpanState, spans: Sequence[Span]) -> list[tuple[int, int, int]]:
        if state is SpanState.DELAYED:
            return [(self._group_id, span.due_ms, span.end) for span in spans]
        if state in SEEN_AS_READY and self.keeps_ready_times:
            return [(ready_times_id(self._group_id), span.due_ms, span.end) for span in spans]
        return []

    def _expiry_keys(self, state: SpanState, spans: Sequence[Span]) -> list[tuple[int, int, int]]:
        if state is SpanState.DEAD:
            return []
        return [(self._group_id, span.expires_ms, span.end) for span in spans if span.expires_ms]

    def _find_next_expiry(self) -> None:
        self._group.ClearField("expiry_ms")
        for (_, expires_ms, _), _ in self._store.scan(EXPIRIES, (self._group_id,), limit=1):
            self._group.expiry_ms = expires_ms

    def _changed(self, state: SpanState, records: int) -> None:
        stored = self._group.lanes
        while state >= len(stored):
            stored.append(0)
        stored[state] += records
        self.counts[state] += records
        self._lowest.pop(state, None)
        if state is SpanState.DELAYED:
            rows = self._store.rows(DELAYS, (self._group_id,))
            self._group.wake_ms = next((due_ms for (_, due_ms, _), _ in rows), 0)
