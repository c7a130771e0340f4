"""The live leases of a shard, and the Inflight spans that they hold.

Nearly every entry changes these, and most leases end before the next save. So they are kept in
memory, which is why they are bounded, and only those that are live at a save become rows.

Each Inflight span is indexed twice: in its lease, and among its group's in order of offset.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from tenure_broker.log.ranges import Range
from tenure_broker.queue.spans import Span, split
from tenure_broker.storage.schema import LEASES
from tenure_broker.storage.store import Store
from tenure_proto.tokens import LeaseId, parse_lease
from tenure_proto.v1.state_pb2 import LeaseState

MAX_LEASES = 16_384
MAX_INFLIGHT_RECORDS = 131_072
"""A shard's bounds. One group may use half of each, so that it cannot stop the others."""


@dataclass(slots=True)
class Lease:
    id: LeaseId
    consumer: str
    lease_ms: int
    alone: bool
    """It holds a suspected poison message, so its consumer is granted nothing else."""
    order: Sequence[int] = ()
    """The offsets in the order in which they were picked, unless that was ascending."""
    spans: dict[int, Span] = field(default_factory=dict)
    """By first offset. Each has its own deadline."""
    due_ms: int = 0
    """The earliest of those, as of the last `update_deadlines`."""
    stored: bool = False
    """It has a row, which must be deleted when it ends."""


class _Deadline(NamedTuple):
    due_ms: int
    serial: int


@dataclass(slots=True)
class GroupLeases:
    """What the leases of one group hold."""

    spans: list[Span] = field(default_factory=list)
    """Ascending."""
    records: int = 0
    leases: int = 0
    consumers: dict[str, dict[int, Lease]] = field(default_factory=dict)
    """Each consumer's leases by serial, oldest first."""

    def first(self, offset: int) -> Span | None:
        """Return the span that holds or follows an offset."""
        index = self._index_of(offset)
        return self.spans[index] if index < len(self.spans) else None

    def _index_of(self, offset: int) -> int:
        index = bisect_left(self.spans, (offset,))
        return index - 1 if index and self.spans[index - 1].end > offset else index

    def overlapping(self, ranges: Sequence[Range]) -> list[Span]:
        found: list[Span] = []
        done = 0
        for first, end in ranges:
            start = max(done, self._index_of(first))
            done = bisect_left(self.spans, (end,))
            found += self.spans[start:done]
        return found


_NO_LEASES = GroupLeases()
_due_ms = attrgetter("due_ms")


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._leases: dict[int, Lease] = {}
        self._by_group: dict[int, GroupLeases] = {}
        self._records = 0
        self._deadlines: list[_Deadline] = []
        """Ascending."""
        self._stale_deadlines: set[int] = set()
        self.unsaved: set[int] = set()
        for _, encoded in store.rows(LEASES):
            state = LeaseState.FromString(encoded)
            lease = Lease(parse_lease(state.lease), state.consumer, state.lease_ms, state.alone)
            lease.order, lease.stored = state.order[:], True
            self.open(lease)
            self.add_spans(lease, map(Span.decode, state.spans))
        self.update_deadlines()
        self.unsaved.clear()

    def __len__(self) -> int:
        return len(self._leases)

    def all(self) -> list[Lease]:
        return list(self._leases.values())

    def get(self, lease_id: LeaseId) -> Lease | None:
        lease = self._leases.get(lease_id.serial)
        return lease if lease and lease.id == lease_id else None

    def holder_of(self, span: Span) -> Lease:
        return self._leases[span.serial]

    def of_group(self, group_id: int) -> GroupLeases:
        return self._by_group.get(group_id, _NO_LEASES)

    def earliest(self) -> Lease | None:
        return self._leases[self._deadlines[0].serial] if self._deadlines else None

    def shard_room(self) -> int:
        """How many records a new lease may hold, by the shard's bounds."""
        return MAX_INFLIGHT_RECORDS - self._records if len(self._leases) < MAX_LEASES else 0

    def group_room(self, group_id: int) -> int:
        inflight = self.of_group(group_id)
        if inflight.leases >= MAX_LEASES // 2:
            return 0
        return MAX_INFLIGHT_RECORDS // 2 - inflight.records

    def open(self, lease: Lease) -> None:
        self._leases[lease.id.serial] = lease
        inflight = self._by_group.get(lease.id.group_id)
        if inflight is None:
            inflight = self._by_group[lease.id.group_id] = GroupLeases()
        inflight.leases += 1
        inflight.consumers.setdefault(lease.consumer, {})[lease.id.serial] = lease

    def add_spans(self, lease: Lease, spans: Iterable[Span]) -> None:
        inflight = self._by_group[lease.id.group_id]
        for span in spans:
            insort(inflight.spans, span)
            lease.spans[span.first] = span
            inflight.records += span.end - span.first
            self._records += span.end - span.first
        self._changed(lease)

    def remove_spans(self, lease: Lease, spans: Iterable[Span]) -> None:
        """Remove whole spans. The lease stays open until `close_if_empty`."""
        inflight = self._by_group[lease.id.group_id]
        for span in spans:
            del inflight.spans[bisect_left(inflight.spans, span)]
            del lease.spans[span.first]
            inflight.records -= span.end - span.first
            self._records -= span.end - span.first
        self._changed(lease)

    def take(self, lease: Lease, ranges: Sequence[Range]) -> list[Span]:
        """Remove and return what a lease holds inside the ranges."""
        nearby = self._by_group[lease.id.group_id].overlapping(ranges)
        held = [span for span in nearby if span.serial == lease.id.serial]
        taken, kept = split(held, ranges)
        self.remove_spans(lease, held)
        if kept:
            self.add_spans(lease, kept)
        return taken

    def close_if_empty(self, lease: Lease) -> None:
        if lease.spans:
            return
        serial = lease.id.serial
        del self._leases[serial]
        self._remove_deadline(lease)
        self._stale_deadlines.discard(serial)
        if not lease.stored:
            self.unsaved.discard(serial)
        inflight = self._by_group[lease.id.group_id]
        inflight.leases -= 1
        del inflight.consumers[lease.consumer][serial]
        if not inflight.consumers[lease.consumer]:
            del inflight.consumers[lease.consumer]
        if not inflight.leases:
            del self._by_group[lease.id.group_id]

    def close_all(self, group_id: int) -> list[Span]:
        """Close all the leases of a group, and return what they held."""
        inflight = self.of_group(group_id)
        spans = list(inflight.spans)
        for lease in [each for held in inflight.consumers.values() for each in held.values()]:
            self.remove_spans(lease, list(lease.spans.values()))
            self.close_if_empty(lease)
        return spans

    def update_deadlines(self) -> None:
        """Recompute the deadline of each lease that has changed: once, however often it did."""
        for serial in self._stale_deadlines:
            lease = self._leases[serial]
            due_ms = min(map(_due_ms, lease.spans.values()))
            if due_ms != lease.due_ms:
                self._remove_deadline(lease)
                lease.due_ms = due_ms
                insort(self._deadlines, _Deadline(due_ms, serial))
        self._stale_deadlines.clear()

    def save(self) -> None:
        for serial in self.unsaved:
            lease = self._leases.get(serial)
            if lease is None:
                self._store.delete(LEASES, (serial,))
                continue
            state = LeaseState(
                lease=str(lease.id),
                consumer=lease.consumer,
                lease_ms=lease.lease_ms,
                alone=lease.alone,
                spans=[span.encode() for span in sorted(lease.spans.values())],
                order=lease.order,
            )
            self._store.put(LEASES, (serial,), state.SerializeToString())
            lease.stored = True
        self.unsaved.clear()

    def _changed(self, lease: Lease) -> None:
        self._stale_deadlines.add(lease.id.serial)
        self.unsaved.add(lease.id.serial)

    def _remove_deadline(self, lease: Lease) -> None:
        if lease.due_ms:
            del self._deadlines[bisect_left(self._deadlines, (lease.due_ms, lease.id.serial))]
