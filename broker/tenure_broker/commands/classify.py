"""Classifying the fresh records that may not be Ready, or may not go by their offsets.

Those are the ones with a delay, a priority or an expiry, and all of them if the group cares for
keys. Classifying reads their batches and gives them spans, which moves the group's cursor over
them. An append does this at once if its entry's budget allows; the stream's timer does the rest.
"""

from array import array
from itertools import groupby

from tenure_broker.commands.give_keys import give_keys
from tenure_broker.queue import transitions
from tenure_broker.queue.group import Group
from tenure_broker.queue.key_queues import NO_KEY, hash_keys
from tenure_broker.queue.spans import Span, clip, cut_up
from tenure_broker.storage.budget import BATCH_ROWS, Budget
from tenure_proto.batches import has_controls
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.state_pb2 import Extent


def classify(group: Group, budget: Budget) -> None:
    """Take in whole batches until the group is classified or the budget is spent."""
    if group.limits.by_key:
        give_keys(group, budget)
    if not group.is_classified:
        inherit(group, budget)
        while budget and not group.is_classified:
            _take_in_batch(group, budget)
    if not group.is_behind:
        group.state.ClearField("behind_since_ms")
    elif not group.state.HasField("behind_since_ms"):
        group.state.behind_since_ms = group.context.state.time_ms


def inherit(group: Group, budget: Budget) -> None:
    """Look through the batches kept aside below a new group's start, and take the reserved."""
    log, state = group.log, group.state
    while budget and group.is_inheriting:
        extent = log.next_extent(state.inherit_cursor)
        if extent is None or extent.first >= state.start:
            state.ClearField("inherit_cursor")
            return
        if extent.reserved:
            spans = _spans_of(extent, log.decode(extent).batch, with_keys=group.needs_keys)
            transitions.inherit(group, clip(spans, [(state.inherit_cursor, extent.end)]))
            budget.spend(BATCH_ROWS + extent.end - extent.first, extent.size_bytes)
        state.inherit_cursor = extent.end
        budget.spend(1)


def due_times_ms(extent: Extent, batch: Batch) -> list[int]:
    """When each record falls due, in the shard's time. 0 is for at once."""
    delays_ms = batch.delays_ms[:] or [0] * (extent.end - extent.first)
    if has_controls(batch) and batch.due_at_ms:
        both = zip(delays_ms, batch.due_at_ms, strict=True)
        delays_ms = [max(0, at_ms - extent.wall_ms) if at_ms else delay for delay, at_ms in both]
    time_ms = extent.time_ms
    return [delay_ms and time_ms + delay_ms for delay_ms in delays_ms]


def _expiries_ms(extent: Extent, batch: Batch) -> list[int]:
    """When each record expires, in the shard's time. 0 is for never, and -1 for long ago."""

    def expiry_ms(in_ms: int, at_ms: int) -> int:
        lifetimes_ms = [in_ms] * bool(in_ms) + [at_ms - extent.wall_ms] * bool(at_ms)
        return (extent.time_ms + min(lifetimes_ms) or -1) if lifetimes_ms else 0

    none = [0] * (extent.end - extent.first)
    if not (has_controls(batch) and (batch.expire_in_ms or batch.expire_at_ms)):
        return none
    given = list(zip(batch.expire_in_ms or none, batch.expire_at_ms or none, strict=True))
    return list(map({each: expiry_ms(*each) for each in set(given)}.__getitem__, given))


def _take_in_batch(group: Group, budget: Budget) -> None:
    log, cursor = group.log, group.state.cursor
    extent = log.extent(cursor) if group.needs_keys else log.next_to_classify(cursor)
    spans = _spans_of(extent, log.decode(extent).batch, with_keys=group.needs_keys)
    has_keys = bool(spans[0].keys)
    if cursor < extent.first:
        spans.insert(0, Span(cursor, extent.first))
    elif cursor > extent.first:
        spans = clip(spans, [(cursor, extent.end)])
    transitions.take_in(group, spans)
    rows = extent.end - max(cursor, extent.first) if has_keys else len(spans)
    budget.spend(BATCH_ROWS + rows, extent.size_bytes)


def _spans_of(extent: Extent, batch: Batch, *, with_keys: bool) -> list[Span]:
    """Make a span of each run of records that fall due and expire together."""
    whole = Span(extent.first, extent.end)
    if has_controls(batch) and batch.priorities:
        whole = whole._replace(priorities=array("b", batch.priorities).tobytes())
    if with_keys or whole.priorities:
        whole = whole._replace(keys=hash_keys(batch.keys[:]) or NO_KEY * whole.records)
    spans: list[Span] = []
    first = extent.first
    times = zip(due_times_ms(extent, batch), _expiries_ms(extent, batch), strict=True)
    for (due_ms, expires_ms), run in groupby(times):
        end = first + len(list(run))
        span = whole.slice(first, end)._replace(due_ms=due_ms, expires_ms=expires_ms)
        spans += cut_up(span) if span.keys else [span]
        first = end
    return spans
