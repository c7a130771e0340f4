"""Where a group's records stand, and how they ended. Deadlines are in the shard's time."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain
from typing import NamedTuple

from tenure_broker.commands import job_ids
from tenure_broker.log.log import Log, delivery_bytes
from tenure_broker.queue.group import AS_USERS_SEE_IT, Group
from tenure_broker.queue.spans import Span
from tenure_broker.queue.streams import Stream
from tenure_broker.reads.records import trimmed
from tenure_broker.storage.budget import Budget
from tenure_proto.limits import MAX_OFFSET
from tenure_proto.refusals import RefusedError, not_found, quoted
from tenure_proto.units import MIB, format_duration
from tenure_proto.v1.admin_pb2 import Location
from tenure_proto.v1.commands_pb2 import Cursor
from tenure_proto.v1.jobs_pb2 import ResultResponse
from tenure_proto.v1.records_pb2 import ACKED, DEAD, DELAYED, INFLIGHT, READY, Chunk, State
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.state_pb2 import Ending, Extent

PAGE_RECORDS = 256
PAGE_BYTES = MIB
"""Only a page's last record may overrun it."""
_PAGE_SEEN = 4096


class PeekPage(NamedTuple):
    records: list[tuple[Chunk, Location]]
    """Each chunk is of one record."""
    cursor: Cursor | None


def span_at(group: Group, offset: int) -> tuple[Span, State]:
    found = group.find([(offset, offset + 1)])
    if not found:
        name = quoted(group.state.info.name)
        raise not_found(
            f"group {name} has never had offset {offset} on this shard, or a seek has passed it"
        )
    return found[0]


def locate(stream: Stream, group_name: str, offset: int) -> Location:
    group = stream.group(group_name)
    span, state = span_at(group, offset)
    if state == ACKED and not group.is_known_to_have_had(offset):
        raise trimmed(stream, offset)
    return _location(group, span, state, offset)


def find(stream: Stream, group_name: str, record_id: str) -> Location:
    group, name = stream.group(group_name), quoted(group_name)
    if not group.has_all_ids:
        why = f"group {name} is still reading the ids of its backlog; try again"
        raise RefusedError(Refusal.BUSY, why)
    offset = job_ids.newest(group, record_id)
    if offset is None:
        raise not_found(f"group {name} has no unfinished or dead job with id {quoted(record_id)}")
    location = locate(stream, group_name, offset)
    location.published_ms = group.log.extent(offset).wall_ms
    return location


def _location(group: Group, span: Span, state: State, offset: int) -> Location:
    return Location(
        state=state,
        attempts=span.attempts,
        holder=group.context.leases.holder_of(span).consumer if state == INFLIGHT else "",
        deadline_ms=span.due_ms if state in (INFLIGHT, DELAYED) else None,
        reason=span.reason,
        shard=group.context.shard_id,
        offset=offset,
        traceback=span.traceback,
        expires_ms=span.expires_ms or None,
    )


def result(group: Group, offset: int, time_ms: int) -> ResultResponse:
    span, state = span_at(group, offset)
    if state == DEAD:
        return ResultResponse(
            status=ResultResponse.FAILED, reason=span.reason, traceback=span.traceback
        )
    if state != ACKED:
        return ResultResponse(status=ResultResponse.UNFINISHED)
    ending = group.endings.of(offset, time_ms)
    if ending is None:
        raise not_found(
            f"group {quoted(group.state.info.name)} no longer knows how offset {offset} ended; "
            f"its keep_results is {format_duration(group.endings.keep_ms)}"
        )
    if ending.kind != Ending.COMPLETED:
        reason = Ending.Kind.Name(ending.kind).lower()
        return ResultResponse(status=ResultResponse.FAILED, reason=reason)
    value = ending.result if ending.HasField("result") else None
    return ResultResponse(status=ResultResponse.COMPLETED, result=value)


def peek(group: Group, state: State, key: str | None, cursor: Cursor | None) -> PeekPage:
    log, budget = group.log, Budget.steps(4)
    start, boundary = (cursor.next_offset, cursor.boundary) if cursor else (0, log.state.end)
    records: list[tuple[Chunk, Location]] = []
    seen = size_bytes = 0
    for span in _in_state(group, state, start):
        if span.first >= boundary:
            break
        wanted = span.slice(max(start, span.first), min(boundary, span.end))
        for offset, matches in with_key(log, wanted, key, budget):
            is_full = len(records) >= PAGE_RECORDS or size_bytes >= PAGE_BYTES
            if is_full or seen >= _PAGE_SEEN or (seen and not budget):
                return PeekPage(records, Cursor(next_offset=offset, boundary=boundary))
            seen += 1
            if matches:
                extent = log.extent(offset)
                size_bytes += delivery_bytes(extent, offset, offset + 1) + len(span.reason)
                chunk = log.chunk(extent, offset, offset + 1)
                records.append((chunk, _location(group, span, state, offset)))
                if key is None and offset in (wanted.first, extent.first):
                    budget.spend(0, extent.size_bytes)
    return PeekPage(records, None)


def with_key(log: Log, span: Span, key: str | None, budget: Budget) -> Iterable[tuple[int, bool]]:
    """Each offset of a span, and whether its record has the key. With None, all have."""
    offsets = range(span.first, span.end)
    if key is None:
        return ((offset, True) for offset in offsets)

    def read(extent: Extent) -> Iterator[tuple[int, bool]]:
        first, end = max(span.first, extent.first), min(span.end, extent.end)
        budget.spend(1, extent.size_bytes)
        return enumerate((each == key for each in log.keys(extent, first, end)), first)

    return chain.from_iterable(map(read, log.extents(span.first, span.end)))


def _in_state(group: Group, state: State, offset: int) -> Iterator[Span]:
    """Yield whole spans in order, from the one that holds or follows an offset."""
    if state == INFLIGHT:
        return iter(group.inflight.overlapping([(offset, MAX_OFFSET)]))
    stored = [each for each, shown in AS_USERS_SEE_IT.items() if shown == state]
    fresh = Span(group.state.cursor, group.log.state.end)
    has_fresh = state == READY and max(offset, fresh.first) < fresh.end
    return merge(*(group.spans.scan(each, offset) for each in stored), [fresh] * has_fresh)
