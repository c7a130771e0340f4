"""Bulk work on a group: redriving, discarding and purging.

There may be millions of records, so each call does one bounded step and returns a cursor for the
next. The first step fixes a boundary in the cursor: the latest death, or the end of the log. What
comes later is left alone, so a sweep ends even while records keep dying or arriving.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import takewhile

from tenure_broker.commands.classify import inherit
from tenure_broker.log.ranges import ranges_at
from tenure_broker.queue import transitions
from tenure_broker.queue.group import Group
from tenure_broker.queue.span_index import WAITING, SpanState
from tenure_broker.queue.spans import Span, ranges_of
from tenure_broker.storage.budget import Budget
from tenure_proto.limits import MAX_OFFSET
from tenure_proto.refusals import invalid
from tenure_proto.v1.commands_pb2 import Cursor, Sweep, Swept


def sweep(group: Group, command: Sweep, budget: Budget) -> Swept:
    """Take one step. With no budget left it does nothing, and its cursor says to go on."""
    if command.action == Sweep.PURGE:
        return _purge(group, command, budget)
    if command.action not in (Sweep.REDRIVE, Sweep.DISCARD):
        raise invalid(f"{command.action} is not an action")
    act = transitions.redrive if command.action == Sweep.REDRIVE else transitions.discard
    if not command.all:
        offsets = (offset for offset in command.offsets if offset < MAX_OFFSET)
        return Swept(count=act(group, ranges_at(offsets)))
    offset, boundary = resume_dead(group, command.cursor if command.HasField("cursor") else None)
    spans = group.within_budget(group.spans.scan(SpanState.DEAD, offset), budget)
    count = act(group, ranges_of(span for span in spans if span.death <= boundary))
    if budget:
        return Swept(count=count)
    next_offset = spans[-1].end if spans else offset
    return Swept(count=count, cursor=Cursor(next_offset=next_offset, boundary=boundary))


def resume_dead(group: Group, cursor: Cursor | None) -> tuple[int, int]:
    """Return the next offset of a pass over dead letters, and its boundary."""
    if cursor is None:
        return 0, group.state.deaths
    return min(cursor.next_offset, MAX_OFFSET), cursor.boundary


def _purge(group: Group, command: Sweep, budget: Budget) -> Swept:
    offset, boundary = 0, group.log.state.end
    if command.HasField("cursor"):
        boundary = min(boundary, command.cursor.boundary)
        offset = min(boundary, command.cursor.next_offset)
    elif command.HasField("before_ms"):
        boundary = group.log.offset_at_time(command.before_ms, 0)
    inherit(group, budget)
    if group.is_inheriting:
        return Swept(cursor=Cursor(next_offset=offset, boundary=boundary))
    stop = group.old_ids.step_end(offset, boundary)
    count = transitions.purge_fresh(group, stop)
    # A step purges all states up to one offset, so no record escapes by changing its state.
    spans = group.within_budget(_waiting(group, offset, stop), budget)
    end = min(stop, spans[-1].end) if spans else offset
    if offset < end:
        count += transitions.purge(group, [(offset, end)])
    if budget:
        end = stop
    if end == boundary:
        return Swept(count=count)
    return Swept(count=count, cursor=Cursor(next_offset=end, boundary=boundary))


def _waiting(group: Group, first: int, end: int) -> Iterator[Span]:
    spans = merge(*(group.spans.scan(state, first) for state in WAITING))
    return takewhile(lambda span: span.first < end, spans)
