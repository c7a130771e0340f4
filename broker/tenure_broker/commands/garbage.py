"""Garbage collection: deleting the rows of deleted streams and groups, in bounded steps.

A deletion takes effect at once, by removing the name. The rows are keyed by an id that is never
used again, so they can wait.
"""

from collections.abc import Callable
from typing import Any

from tenure_broker.queue.context import Context
from tenure_broker.queue.group import cost
from tenure_broker.queue.lease_order import queued_id
from tenure_broker.queue.span_index import SpanState, ready_times_id
from tenure_broker.queue.spans import Span, ranges_below
from tenure_broker.queue.streams import Stream, Streams
from tenure_broker.storage import schema
from tenure_broker.storage.budget import ROW_BYTES, STEP_ROWS, Budget
from tenure_broker.storage.store import Store
from tenure_broker.storage.tables import K, Table
from tenure_proto.v1.state_pb2 import Extent, IdLogState

_GROUP_TABLES_SINCE_2: tuple[Table[Any], ...] = (
    *(schema.EXPIRIES, schema.OPEN_KEYS, schema.TURNS),
    *(schema.OLD_IDS, schema.OLD_ID_OFFSETS, schema.ENDINGS, schema.ENDING_TIMES),
)


def add(stream: Stream, group_id: int = 0) -> None:
    """Mark a stream's rows, or those of one of its groups, for removal."""
    id_log = b"" if group_id else stream.state.id_log.SerializeToString()
    stream.context.store.put(schema.GARBAGE, (stream.id, group_id, stream.state.first), id_log)
    stream.context.state.has_garbage = True


def collect(context: Context, streams: Streams) -> None:
    store, budget = context.store, Budget.steps()
    while budget:
        row = store.first(schema.GARBAGE)
        if row is None:
            context.dedupe.collect_garbage(budget)
            context.state.has_garbage = not budget
            break
        key, encoded = row
        stream_id, group_id, aside_end = key
        if group_id:
            context.key_queues.clear()
            context.open_keys.save()
            context.turns.clear()
            stream = streams.by_id(stream_id)
            if stream is not None and stream.state.waiting_bytes:
                # Releasing the group's records may make room to set others aside.
                streams.reschedule(stream)
            _clear_group(store, stream, group_id, aside_end, budget)
        else:
            _clear_stream(context, stream_id, budget)
            id_log = IdLogState.FromString(encoded)
            context.dedupe.clear_id_log(stream_id, id_log, budget)
            store.put(schema.GARBAGE, key, id_log.SerializeToString())
        if budget:
            store.delete(schema.GARBAGE, key)
            budget.spend(8)
    # Shrink by twice what the step can have freed, so that no free pages are left at the end.
    store.shrink(2 * max(STEP_ROWS, budget.spent) * ROW_BYTES)


def _clear_stream(context: Context, stream_id: int, budget: Budget) -> None:
    def weigh(extent: bytes) -> int:
        return 2 + Extent.FromString(extent).size_bytes // ROW_BYTES

    store = context.store
    context.batches.delete(_clear(store, schema.EXTENTS, stream_id, budget, weigh))
    _clear(store, schema.DELAYED_BATCHES, stream_id, budget)
    _clear(store, schema.IDS, stream_id, budget)
    _clear(store, schema.ID_BATCHES, stream_id, budget)
    if schema.RESERVATIONS in store.tables:
        _clear(store, schema.RESERVATIONS, stream_id, budget)


def _clear_group(
    store: Store, stream: Stream | None, group_id: int, aside_end: int, budget: Budget
) -> None:
    spans = _clear(
        store, schema.SPANS, group_id, budget, lambda span: cost(Span.decode(span), aside_end)
    )
    if stream is not None:
        for (_, state, _), encoded in spans.items():
            ranges = ranges_below([Span.decode(encoded)], aside_end)
            stream.aside.count(ranges, needed=-1, waiting=0 if state == SpanState.DEAD else -1)
    _clear(store, schema.DELAYS, group_id, budget)
    _clear(store, schema.DELAYS, ready_times_id(group_id), budget)
    _clear(store, schema.KEY_QUEUES, group_id, budget)
    _clear(store, schema.KEY_OVERFLOW, group_id, budget)
    if store.version >= 2:
        _clear(store, schema.KEY_QUEUES, queued_id(group_id), budget)
        _clear(store, schema.KEY_OVERFLOW, queued_id(group_id), budget)
        for table in _GROUP_TABLES_SINCE_2:
            _clear(store, table, group_id, budget)


def _clear(
    store: Store,
    table: Table[K],
    owner_id: int,
    budget: Budget,
    weigh: Callable[[bytes], int] = lambda value: 1 + len(value) // ROW_BYTES,
) -> dict[K, bytes]:
    """Delete and return rows of one stream or group. If budget is left, there are no more."""
    rows = {}
    for key, value in store.rows(table, (owner_id,)):
        if not budget:
            break
        rows[key] = value
        budget.spend(weigh(value))
    store.delete_many(table, rows)
    return rows
