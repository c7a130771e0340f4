"""Applying a Grant: picking the records for a lease, and reading them for its delivery.

A grant names a consumer and an amount, not records. It takes the lowest Ready offsets that fit:
first those that are Ready again, then fresh ones. Sizes come from the extents, so granting reads
no payload. Only the leader calls `deliver`, which does.

A suspected poison message must run alone, so it needs a consumer that holds nothing. A plain grant
gives a busy consumer nothing while such a suspect is next, and so that consumer drains. From rules
2 a grant may skip the suspects instead, which lets the leader have just one consumer drain.
"""

from bisect import bisect_right
from dataclasses import dataclass

from tenure_broker.log.log import Log, delivery_bytes
from tenure_broker.queue import transitions
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.leases import Lease
from tenure_broker.queue.span_index import SpanState
from tenure_broker.queue.spans import Span, join, ranges_of
from tenure_proto import limits
from tenure_proto.refusals import RefusedError
from tenure_proto.tokens import LeaseId
from tenure_proto.units import MIB
from tenure_proto.v1.link_pb2 import Delivery
from tenure_proto.v1.log_pb2 import Grant
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.state_pb2 import Extent

MAX_ORDERED_INFLIGHT_RECORDS = 8192
"""Settling a record of an ordered group touches rows, so this bounds the work of an entry."""
MAX_BATCHES = 1024
MAX_BATCHES_BYTES = 16 * MIB
"""Bounds on the batches that one lease draws from, since its delivery reads each whole."""
MAX_SKIPPED_SPANS = 64
"""How many suspects one grant files away. The next grant goes on from there."""


def room(group: Group) -> int:
    """How many records a new lease may hold, by the bounds on what is Inflight."""
    leases = group.context.leases
    records = min(limits.MAX_LEASE_RECORDS, leases.shard_room(), leases.group_room(group.id))
    if group.ordered:
        return min(records, MAX_ORDERED_INFLIGHT_RECORDS - group.inflight.records)
    return records


def may_skip_suspects(context: Context) -> bool:
    return context.rules >= 2


def has_suspect(group: Group) -> bool:
    """Whether a suspect is next in line, or has been skipped and still waits."""
    return any(map(group.runs_alone, group.spans.lowest_grantable()))


def can_grant(group: Group, consumer: str, *, skip_suspects: bool = False) -> bool:
    """When skipping, this takes a suspect for an ordinary record until a grant has met it."""
    return _has_work_for(group, consumer, skip_suspects=skip_suspects) and room(group) > 0


def _has_work_for(group: Group, consumer: str, *, skip_suspects: bool) -> bool:
    if not (group.grantable_unskipped if skip_suspects else group.grantable):
        return False
    held = group.inflight.consumers.get(consumer)
    if not held:
        return True
    if next(iter(held.values())).alone:
        return False
    return skip_suspects or not any(map(group.runs_alone, group.spans.lowest_grantable()[:1]))


def grant(group: Group, command: Grant) -> Lease | None:
    """Lease what fits. A strict grant raises `RefusedError` if the first record is too large."""
    skip = command.skip_suspects and may_skip_suspects(group.context)
    most_records = min(command.max_records, room(group))
    if most_records <= 0 or not _has_work_for(group, command.consumer, skip_suspects=skip):
        return None
    most_bytes = limits.MAX_ENTRY_BYTES if command.strict else limits.MAX_DELIVERY_BYTES
    selection = _Selection(
        group.log,
        records_left=most_records,
        bytes_left=min(command.max_bytes, most_bytes),
        strict=command.strict,
    )
    ready, skipped = _pick(group, selection, skip_suspects=skip)
    if skipped:
        transitions.file_suspects(group, skipped)
    if not selection.end:
        return None
    shard = group.context.state
    shard.leases_granted += 1
    lease = Lease(
        LeaseId(group.context.shard_id, group.id, shard.leases_granted, shard.salt),
        command.consumer,
        command.lease_ms or group.state.info.settings.lease_ms,
        alone=bool(ready) and group.runs_alone(ready[0]),
    )
    transitions.grant(group, lease, ready, selection.end, skip_suspects=skip)
    return lease


@dataclass(slots=True)
class _Selection:
    """The records picked for a lease so far, and the room that is left in it."""

    log: Log
    records_left: int
    bytes_left: int
    strict: bool
    end: int = 0
    """Past the last record taken; 0 while there is none."""
    batches: int = 0
    batches_bytes: int = 0
    extent: Extent | None = None
    """The last one read, which the next range may begin in."""

    def fill(self, first: int, end: int) -> bool:
        """Take records from the start of a range, and say whether all of them fitted."""
        stop = min(end, first + self.records_left)
        if self.extent is not None and first < min(stop, self.extent.end):
            first = self._take(self.extent, first, stop)
            if first < min(stop, self.extent.end):
                return False
        for extent in self.log.extents(first, stop):
            if self.batches >= MAX_BATCHES or self.batches_bytes >= MAX_BATCHES_BYTES:
                break
            self.extent = extent
            self.batches += 1
            self.batches_bytes += extent.size_bytes
            first = self._take(extent, first, stop)
            if first < extent.end:
                break
        return first == end

    def _take(self, extent: Extent, first: int, stop: int) -> int:
        most_total = extent.totals[first - extent.first] + self.bytes_left
        end = min(stop, extent.first + bisect_right(extent.totals, most_total) - 1)
        if end <= first:
            if self.end:
                return first
            end = first + 1
            if self.strict:
                raise RefusedError(
                    Refusal.TOO_LARGE,
                    f"the next record takes {delivery_bytes(extent, first, end):,} bytes; "
                    f"max_bytes is {self.bytes_left:,}",
                )
        self.records_left -= end - first
        self.bytes_left -= delivery_bytes(extent, first, end)
        self.end = end
        return end


def _pick(
    group: Group, selection: _Selection, *, skip_suspects: bool
) -> tuple[list[Span], list[Span]]:
    """Fill the selection. Return the Ready spans that it draws from, and those that it skipped."""
    ready: list[Span] = []
    skipped: list[Span] = []
    spans = group.spans
    for span in spans.scan(SpanState.READY) if skip_suspects else spans.scan_grantable():
        if not group.runs_alone(span):
            if not selection.fill(span.first, span.end):
                return ([*ready, span] if selection.end > span.first else ready), skipped
            ready.append(span)
        elif skip_suspects and len(skipped) < MAX_SKIPPED_SPANS:
            skipped.append(span)
        elif skip_suspects or ready:
            return ready, skipped
        else:
            selection.fill(span.first, span.first + 1)
            return [span], skipped
    if group.is_classified:
        selection.fill(group.state.cursor, group.log.state.end)
    return ready, skipped


def size_bytes(log: Log, lease: Lease) -> int:
    """The size of what `deliver` would read."""
    size = 0
    for first, end in ranges_of(lease.spans.values()):
        for extent in log.extents(first, end):
            size += delivery_bytes(extent, max(first, extent.first), min(end, extent.end))
    return size


def deliver(log: Log, lease: Lease) -> Delivery:
    """Read what a lease holds."""
    delivery = Delivery(
        consumer=lease.consumer, lease=str(lease.id), lease_ms=lease.lease_ms, alone=lease.alone
    )
    held = [Span(span.first, span.end, attempts=span.attempts) for span in lease.spans.values()]
    extent = Extent()
    for span in join(sorted(held)):
        first = span.first
        while first < span.end:
            if first >= extent.end:
                extent = log.extent(first)
            end = min(span.end, extent.end)
            # Built in place: passing in a finished message would copy its payloads once more.
            chunk = delivery.leased.add(attempts=span.attempts).chunk
            chunk.first_offset, chunk.published_at_ms = first, extent.wall_ms
            chunk.batch = log.slice(extent, first, end)
            delivery.size += delivery_bytes(extent, first, end)
            delivery.count += end - first
            first = end
    return delivery
