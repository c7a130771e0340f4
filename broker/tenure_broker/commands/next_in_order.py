"""The next records to lease, in a group that has priorities or limits on keys.

`queue.lease_order` has the queued records in order. Unless the group goes by key, it may also have
Ready and fresh records that are not queued. Those have priority 0, and are merged in by offset.

A suspected poison message keeps its place here. A grant that skips suspects looks past a few.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import chain, islice, takewhile
from typing import NamedTuple

from tenure_broker.log.ranges import ranges_at
from tenure_broker.queue.group import Group
from tenure_broker.queue.key_queues import LeasePosition
from tenure_broker.queue.span_index import BY_OFFSET, SpanState
from tenure_broker.queue.spans import clip

MAX_SKIPPED = 64
"""How many suspects one grant looks past, or files away if it goes by offset."""


class Picked(NamedTuple):
    offsets: list[int]
    alone: bool
    """It is one suspect."""


def pick(group: Group, count: int, *, skip_suspects: bool) -> Picked:
    offsets = _next_offsets(group, count + MAX_SKIPPED * skip_suspects)
    suspects = _suspects_among(group, offsets)
    if not suspects:
        return Picked(offsets[:count], alone=False)
    if skip_suspects:
        return Picked([each for each in offsets if each not in suspects][:count], alone=False)
    if offsets[0] in suspects:
        return Picked(offsets[:1], alone=True)
    return Picked(list(takewhile(lambda each: each not in suspects, offsets)), alone=False)


def is_suspect(group: Group) -> bool:
    """Whether the very next record is one."""
    return bool(_states_with_suspects(group)) and pick(group, 1, skip_suspects=False).alone


def has_other_than_suspects(group: Group) -> bool:
    """Given that there is something to lease, whether a grant that skips suspects finds any."""
    return not is_suspect(group) or bool(pick(group, 1, skip_suspects=True).offsets)


def _next_offsets(group: Group, count: int) -> list[int]:
    # Read first, since looking up queues may write to the store.
    unqueued = [
        LeasePosition(0, group.state.turn, each) for each in islice(_unqueued(group), count)
    ]
    positions = group.lease_order.positions(count)
    return [
        position.offset
        for position in islice(merge(positions, unqueued) if unqueued else positions, count)
    ]


def _unqueued(group: Group) -> Iterator[int]:
    if group.limits.by_key:
        return iter(())
    ready = (range(span.first, span.end) for span in group.spans.scan_by_offset())
    fresh = range(group.state.cursor, group.log.state.end) if group.is_classified else ()
    return chain(chain.from_iterable(ready), fresh)


def _states_with_suspects(group: Group) -> list[SpanState]:
    states = [state for state in BY_OFFSET if group.spans.counts[state]]
    return [*states, SpanState.QUEUED] if group.state.queued_lapsed else states


def _suspects_among(group: Group, offsets: list[int]) -> set[int]:
    suspects: set[int] = set()
    for state in _states_with_suspects(group):
        ranges = ranges_at(offsets)
        for span in clip(filter(group.runs_alone, group.spans.overlapping(state, ranges)), ranges):
            suspects.update(range(span.first, span.end))
    return suspects
