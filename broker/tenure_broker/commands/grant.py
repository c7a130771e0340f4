"""Applying a Grant: picking the records for a lease.

A grant names a consumer and an amount, not records. It takes the lowest Ready offsets that fit:
first those that are Ready again, then fresh ones. If the group has priorities or limits on keys,
`next_in_order` picks instead. Sizes come from the extents, so granting reads no payload.

A suspected poison message must run alone, so it needs a consumer that holds nothing. A plain grant
gives a busy consumer nothing while such a suspect is next, and so that consumer drains. From rules
2 a grant may skip the suspects instead, which lets the leader have just one consumer drain.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace

from tenure_broker.commands import next_in_order
from tenure_broker.log.log import Log, delivery_bytes
from tenure_broker.log.ranges import ranges_at
from tenure_broker.queue import transitions
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.leases import Lease
from tenure_broker.queue.span_index import SpanState
from tenure_broker.queue.spans import Span
from tenure_proto import limits
from tenure_proto.refusals import RefusedError
from tenure_proto.tokens import LeaseId
from tenure_proto.units import MIB, SECOND_MS
from tenure_proto.v1.log_pb2 import Grant
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.state_pb2 import Extent

MAX_KEYED_INFLIGHT_RECORDS = 8192
"""Settling a record that has a key's queue touches rows, so this bounds the work of an entry."""
MAX_BATCHES = 1024
MAX_BATCHES_BYTES = 16 * MIB
"""Bounds on the batches that one lease draws from, since its delivery reads each whole."""
MAX_GRANT_WAIT_MS = 5 * SECOND_MS
"""How long grants wait for a group that is behind. Then they take the best that it has queued."""


def room(group: Group, time_ms: int) -> int:
    """How many records a new lease may hold, by the group's limits and the shard's bounds."""
    leases, inflight = group.context.leases, group.inflight.records
    records = min(limits.MAX_LEASE_RECORDS, leases.shard_room(), leases.group_room(group.id))
    if group.ordered or not group.goes_by_offset:
        records = min(records, MAX_KEYED_INFLIGHT_RECORDS - inflight)
    return int(min(records, group.limits.room(inflight, time_ms)))


def is_preparing(group: Group) -> bool:
    """Whether grants must wait for background work, which the next few entries will do."""
    if group.has_overdue_expiries or group.lease_order.lacks_keys:
        return True
    state = group.state
    return group.is_behind and not (
        state.HasField("behind_since_ms")
        and group.context.state.time_ms >= state.behind_since_ms + MAX_GRANT_WAIT_MS
    )


def may_skip_suspects(context: Context) -> bool:
    return context.rules >= 2


def has_suspect(group: Group) -> bool:
    """Whether a suspect is next in line, or has been skipped and still waits."""
    if not group.goes_by_offset:
        return next_in_order.is_suspect(group)
    return any(map(group.runs_alone, group.spans.lowest_by_offset()))


def can_grant(group: Group, consumer: str, time_ms: int, *, skip_suspects: bool = False) -> bool:
    """When skipping, this may take a suspect for an ordinary record until a grant has met it."""
    return _has_work_for(group, consumer, skip_suspects=skip_suspects) and room(group, time_ms) > 0


def _has_work_for(group: Group, consumer: str, *, skip_suspects: bool) -> bool:
    by_offset = group.goes_by_offset
    if not (group.grantable_unskipped if skip_suspects and by_offset else group.grantable):
        return False
    held = group.inflight.consumers.get(consumer)
    if is_preparing(group) or (held and next(iter(held.values())).alone):
        return False
    if skip_suspects:
        return by_offset or next_in_order.has_other_than_suspects(group)
    if not held:
        return True
    if not by_offset:
        return not next_in_order.is_suspect(group)
    return not any(map(group.runs_alone, group.spans.lowest_by_offset()[:1]))


def grant(group: Group, command: Grant) -> Lease | None:
    """Lease what fits. A strict grant raises `RefusedError` if the first record is too large."""
    skip = command.skip_suspects and may_skip_suspects(group.context)
    most_records = min(command.max_records, room(group, group.context.state.time_ms))
    if most_records <= 0 or not _has_work_for(group, command.consumer, skip_suspects=skip):
        return None
    most_bytes = limits.MAX_ENTRY_BYTES if command.strict else limits.MAX_DELIVERY_BYTES
    selection = _Selection(
        group.log,
        records_left=most_records,
        bytes_left=min(command.max_bytes, most_bytes),
        strict=command.strict,
    )
    if not group.goes_by_offset:
        offsets, alone = next_in_order.pick(group, most_records, skip_suspects=skip)
        offsets = _fitting(offsets, selection)
        lease = _new_lease(group, command, alone=alone)
        transitions.grant_in_order(group, lease, offsets)
        return lease
    ready, skipped = _pick(group, selection, skip_suspects=skip)
    if skipped:
        transitions.file_suspects(group, skipped)
    if not selection.end:
        return None
    lease = _new_lease(group, command, alone=bool(ready) and group.runs_alone(ready[0]))
    transitions.grant(group, lease, ready, selection.end, skip_suspects=skip)
    return lease


def _new_lease(group: Group, command: Grant, *, alone: bool) -> Lease:
    shard = group.context.state
    shard.leases_granted += 1
    lease_id = LeaseId(group.context.shard_id, group.id, shard.leases_granted, shard.salt)
    lease_ms = command.lease_ms or group.state.info.settings.lease_ms
    return Lease(lease_id, command.consumer, lease_ms, alone)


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
    for span in spans.scan(SpanState.READY) if skip_suspects else spans.scan_by_offset():
        if not group.runs_alone(span):
            if not selection.fill(span.first, span.end):
                return ([*ready, span] if selection.end > span.first else ready), skipped
            ready.append(span)
        elif skip_suspects and len(skipped) < next_in_order.MAX_SKIPPED:
            skipped.append(span)
        elif skip_suspects or ready:
            return ready, skipped
        else:
            selection.fill(span.first, span.first + 1)
            return [span], skipped
    if group.is_classified:
        selection.fill(group.state.cursor, group.log.state.end)
    return ready, skipped


def _fitting(offsets: list[int], empty: _Selection) -> list[int]:
    """Halve a list of offsets until its records fit in a lease. At least the first is left."""
    while len(offsets) > 1:
        trial = replace(empty, strict=False)
        if all(trial.fill(*each) for each in ranges_at(offsets)) and trial.bytes_left >= 0:
            return offsets
        offsets = offsets[: len(offsets) // 2]
    empty.fill(offsets[0], offsets[0] + 1)
    return offsets
