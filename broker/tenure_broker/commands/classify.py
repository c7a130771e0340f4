"""Classifying the fresh records that may not be Ready: those with a delay or, if ordered, a key.

It reads their batches and gives them spans, which moves the group's cursor over them. An append
does this at once if its entry's budget allows; the stream's timer does what is left.
"""

from itertools import groupby

from tenure_broker.queue import transitions
from tenure_broker.queue.group import Group
from tenure_broker.queue.key_order import NO_KEY, hash_keys
from tenure_broker.queue.spans import MAX_KEYED_RECORDS, Span, clip
from tenure_broker.storage.budget import Budget
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.state_pb2 import Extent


def classify(group: Group, budget: Budget) -> None:
    """Take in whole batches until the group is classified or the budget is spent."""
    if group.is_classified:
        return
    inherit(group, budget)
    while budget and not group.is_classified:
        log, cursor = group.log, group.state.cursor
        extent = log.extent(cursor) if group.ordered else log.next_delayed_batch(cursor)
        spans = spans_of(extent, log.decode(extent).batch, ordered=group.ordered)
        if cursor < extent.first:
            spans.insert(0, Span(cursor, extent.first))
        elif cursor > extent.first:
            spans = clip(spans, [(cursor, extent.end)])
        transitions.take_in(group, spans)
        budget.spend(8 + (extent.end - cursor if group.ordered else len(spans)), extent.size_bytes)


def inherit(group: Group, budget: Budget) -> None:
    """Look through the batches kept aside below a new group's start, and take the reserved."""
    log, state = group.log, group.state
    while budget and group.is_inheriting:
        extent = log.next_extent(state.inherit_cursor)
        if extent is None or extent.first >= state.start:
            state.ClearField("inherit_cursor")
            return
        if extent.reserved:
            spans = spans_of(extent, log.decode(extent).batch, ordered=group.ordered)
            transitions.inherit(group, clip(spans, [(state.inherit_cursor, extent.end)]))
            budget.spend(8 + extent.end - extent.first, extent.size_bytes)
        state.inherit_cursor = extent.end
        budget.spend(1)


def spans_of(extent: Extent, batch: Batch, *, ordered: bool) -> list[Span]:
    """Make a span of each run of records with the same delay."""
    count = extent.end - extent.first
    runs = [(delay_ms, len(list(run))) for delay_ms, run in groupby(batch.delays_ms)]
    keys = (hash_keys(list(batch.keys)) or NO_KEY * count) if ordered else b""
    most = MAX_KEYED_RECORDS if ordered else count
    spans: list[Span] = []
    start = extent.first
    for delay_ms, length in runs or [(0, count)]:
        due_ms = extent.time_ms + delay_ms if delay_ms else 0
        whole = Span(extent.first, extent.end, keys, due_ms=due_ms)
        end = start + length
        spans += (whole.slice(first, min(first + most, end)) for first in range(start, end, most))
        start = end
    return spans
