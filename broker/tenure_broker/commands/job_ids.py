"""Finding jobs by their ids, however old: for `find`, and for publishing with `unique`.

An id is in its stream's id log, or else among the old ids of each group that still needs it.
"""

from collections.abc import Collection
from functools import partial

from tenure_broker.log.dedupe import logged_from
from tenure_broker.log.ranges import ranges_at
from tenure_broker.queue.group import Group
from tenure_broker.queue.span_index import SpanState
from tenure_broker.queue.streams import Stream
from tenure_broker.storage.budget import BATCH_ROWS, Budget
from tenure_proto.v1.records_pb2 import ACKED, DEAD, State


def expire(stream: Stream, budget: Budget) -> None:
    """Delete the ids that have left the dedupe window, once the groups have kept theirs."""
    stream.context.dedupe.expire(stream.state, budget, partial(keep_below, stream, budget))


def catch_up(stream: Stream, budget: Budget) -> bool:
    """Have the groups keep the ids that the id log lacks. Return whether they all have."""
    return stream.context.rules < 2 or keep_below(stream, budget, logged_from(stream.state))


def keep_below(stream: Stream, budget: Budget, end: int) -> bool:
    """Have the groups keep the ids that they need below an offset. Return whether they all have."""
    return all(_keep(group, end, budget) for group in stream.groups.values())


def newest(group: Group, record_id: str) -> int | None:
    """The offset of the newest record with an id that is unfinished or dead in the group."""
    found = _states(group, _logged(group, [record_id]), [record_id])
    return max((offset for _, offset, state in found if state != ACKED), default=None)


def unfinished(stream: Stream, ids: Collection[str]) -> dict[str, int]:
    """For each id that has one, the newest record that is unfinished in some group."""
    groups = list(stream.groups.values())
    logged = _logged(groups[0], ids) if groups else {}
    found = [each for group in groups for each in _states(group, logged, ids)]
    return {each: offset for each, offset, state in sorted(found) if state not in (ACKED, DEAD)}


def _logged(group: Group, ids: Collection[str]) -> dict[int, str]:
    return {offset: each for each, offset in group.context.dedupe.logged(group.log.state, ids)}


def _states(
    group: Group, logged: dict[int, str], ids: Collection[str]
) -> list[tuple[str, int, State]]:
    """The id, the offset and the state of each record that may have one of these ids."""
    by_offset = logged | {at: each for each in ids for at in group.old_ids.offsets_of(each)}
    return [
        (by_offset[offset], offset, state)
        for span, state in (group.find(ranges_at(by_offset)) if by_offset else ())
        for offset in range(span.first, span.end)
    ]


def _keep(group: Group, end: int, budget: Budget) -> bool:
    """Move a group's `id_cursor` up to an offset, and return whether it got there."""
    state, log = group.state, group.log
    while state.id_cursor < end and budget and not group.is_inheriting:
        state.id_cursor = first = group.lowest_unfinished(SpanState, state.id_cursor)
        budget.spend(1)
        if first < end:
            extent = log.extent(first)
            state.id_cursor = stop = min(end, extent.end)
            ids = log.decode(extent).batch.ids[:]
            needed = [span for span, at in group.find([(first, stop)]) if ids and at != ACKED]
            offsets = [offset for span in needed for offset in range(span.first, span.end)]
            group.old_ids.add({at: each for at in offsets if (each := ids[at - extent.first])})
            budget.spend(BATCH_ROWS + len(offsets), extent.size_bytes)
    return state.id_cursor >= end
