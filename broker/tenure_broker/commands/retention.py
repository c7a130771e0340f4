"""Retention: trimming a stream by age and by size, oldest batch first, losing no unfinished work.

A batch goes once it is older than `max_age`, or the stream is over `max_bytes`. What happens to
its unfinished records depends on their state:

    fresh, Ready, Inflight   They pin the log: trimming waits, and a stream at `max_bytes`
                             refuses appends. That is the backpressure on producers.
    Dead                     They are kept aside, and trimming goes on.
    Delayed, blocked         The same, since they may wait for a year. But they count toward
                             `max_bytes`, and pin the log once they take three quarters of it.

A record's age counts from when it falls due. So one that was published with a delay is also kept
aside for groups that are declared later. Those reservations never refuse an append, and have a
`max_bytes` of their own.

Under rules 1, Delayed and blocked records always pin the log, and nothing is reserved.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from tenure_broker.commands.classify import due_times_ms
from tenure_broker.log.aside import Reservation
from tenure_broker.log.ranges import Range
from tenure_broker.queue.span_index import GRANTABLE, WAITING, SpanState
from tenure_broker.queue.spans import clip
from tenure_broker.queue.streams import Stream
from tenure_broker.storage.budget import ROW_BYTES, Budget
from tenure_proto.refusals import RefusedError, quoted
from tenure_proto.units import MIB
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.state_pb2 import Extent

SPARE_BYTES = 16 * MIB
"""Free space that stays in the file, since a stream that is trimmed will soon use it again."""


def has_room(stream: Stream, size_bytes: int) -> bool:
    """Whether this much fits beside the unfinished work."""
    spare_bytes = stream.max_bytes - size_bytes
    return _stored_bytes(stream) <= spare_bytes or _held_bytes(stream) <= spare_bytes


def check_room(stream: Stream, size_bytes: int) -> None:
    """Refuse a batch that does not fit beside the unfinished work, if any of that pins the log."""
    if has_room(stream, size_bytes):
        return
    if _first_pinned(stream, _pinning_states(stream)) < stream.state.end:
        raise RefusedError(
            Refusal.STREAM_FULL,
            f"stream {quoted(stream.name)} is full: unfinished work holds "
            f"{_held_bytes(stream):,} bytes, the batch has {size_bytes:,}, "
            f"and max_bytes allows {stream.max_bytes:,} on this shard",
        )


def _held_bytes(stream: Stream) -> int:
    """What retention cannot remove: the log from where it is pinned, and the work kept aside."""
    state, offset = stream.state, _first_pinned(stream, _pinning_states(stream))
    pinned_bytes = (
        state.end_bytes - stream.log.extent(offset).bytes_before if offset < state.end else 0
    )
    return pinned_bytes + state.waiting_bytes


def due_ms(stream: Stream) -> float:
    """When `trim` next has something to do. A batch that is due but pinned sets no timer."""
    batch_ms = _oldest_batch_end_ms(stream)
    if batch_ms <= stream.context.state.time_ms:
        is_pinned = stream.state.oldest_end > _first_pinned(stream, _pinning_states(stream))
        batch_ms = math.inf if is_pinned else batch_ms
    return min(batch_ms, _earliest_reservation_end_ms(stream))


def trim(stream: Stream, budget: Budget) -> None:
    """End the reservations and trim the batches whose time has come, as far as the budget goes."""
    spent_before, time_ms = budget.spent, stream.context.state.time_ms
    trimmer = None
    while budget:
        if _earliest_reservation_end_ms(stream) <= time_ms:
            budget.spend(4, stream.aside.end_earliest_reservation().size_bytes)
        elif _oldest_batch_end_ms(stream) <= time_ms:
            trimmer = trimmer or _Trimmer(stream)
            if not trimmer.trim_oldest(budget):
                break
        else:
            break
    if budget.spent > spent_before:
        stream.context.store.shrink((budget.spent - spent_before) * ROW_BYTES, SPARE_BYTES)


class _Trimmer:
    """Trims batches during one step. It asks the groups what they need once, not for each batch."""

    def __init__(self, stream: Stream) -> None:
        groups = stream.groups.values()
        self._stream = stream
        self._pinning = _pinning_states(stream)
        # A Delayed record that is already due is about to become Ready, so it pins the log too.
        # So does one that has expired: it would be kept aside for nothing.
        expiring = any(group.has_overdue_expiries for group in groups)
        overdue = expiring or any(group.has_overdue_delays for group in groups)
        self._first_pinned = _first_pinned(stream, WAITING if overdue else self._pinning)
        if expiring and stream.state.waiting_bytes:
            self._first_pinned = stream.state.first  # Dropping those may make room enough.
        passed = [state for state in SpanState if state not in self._pinning]
        self._sources = [
            (group, state) for group in groups for state in passed if group.spans.counts[state]
        ]

    def trim_oldest(self, budget: Budget) -> bool:
        """Return False if it is pinned."""
        stream = self._stream
        if stream.state.oldest_end > self._first_pinned or _pinning_states(stream) != self._pinning:
            return False
        oldest = stream.log.extent(stream.state.first)
        whole = [(oldest.first, oldest.end)]
        dead: list[Range] = []
        waiting: list[Range] = []
        for group, state in self._sources:
            for span in clip(group.spans.overlapping(state, whole), whole):
                (dead if state is SpanState.DEAD else waiting).append((span.first, span.end))
        reservations = _reservations(stream, oldest)
        stream.aside.trim(oldest, dead, waiting, reservations)
        rows = 4 + len(self._sources) + 2 * (len(dead) + len(waiting)) + 4 * len(reservations)
        budget.spend(rows, oldest.size_bytes)
        return True


def _first_pinned(stream: Stream, states: Sequence[SpanState]) -> int:
    first = stream.state.first
    offsets = (group.lowest_unfinished(states, first) for group in stream.groups.values())
    return min(offsets, default=stream.state.end)


# In this module, only the next two functions differ between rules 1 and 2.


def _pinning_states(stream: Stream) -> Sequence[SpanState]:
    # The last quarter stays with the log, so that subscribers always have something to read.
    has_room_aside = 4 * (stream.state.waiting_bytes + 1) <= 3 * stream.max_bytes
    return GRANTABLE if stream.context.rules >= 2 and has_room_aside else WAITING


def _reservations(stream: Stream, batch: Extent) -> list[Reservation]:
    if stream.context.rules < 2 or not stream.log.may_have_delays(batch):
        return []
    reservations, first = [], batch.first
    for due_ms, run in groupby(due_times_ms(batch, stream.log.decode(batch).batch)):
        end = first + len(list(run))
        if due_ms and _reservation_end_ms(stream, due_ms) > stream.context.state.time_ms:
            reservations.append(Reservation(first, end, due_ms))
        first = end
    return reservations


# When things go, by the stream's settings. 0 is at once, and infinity is never.


def _oldest_batch_end_ms(stream: Stream) -> float:
    state = stream.state
    if state.first == state.end:
        return math.inf
    # Size never takes the newest batch, however large it is.
    if state.oldest_end < state.end and _stored_bytes(stream) > stream.max_bytes:
        return 0
    return state.oldest_time_ms + stream.max_age_ms


def _earliest_reservation_end_ms(stream: Stream) -> float:
    if not stream.state.reserved_bytes:
        return math.inf
    return _reservation_end_ms(stream, stream.aside.earliest_reserved_due_ms())


def _reservation_end_ms(stream: Stream, record_due_ms: int) -> float:
    reserved_bytes = stream.state.reserved_bytes
    if reserved_bytes > stream.max_bytes:
        return 0
    if reserved_bytes + stream.log.size_bytes > stream.max_bytes:
        # Once it is due it is like any other record, and older than all those in the log.
        return record_due_ms
    return record_due_ms + stream.max_age_ms


def _stored_bytes(stream: Stream) -> int:
    """What counts toward `max_bytes`."""
    state = stream.state
    return state.end_bytes - state.first_bytes + state.waiting_bytes
