"""How a group's acked records ended, and with what result, for `keep_results` afterwards.

A record that was discarded, or completed with a result, gets a row. Most are completed without
one, and those must cost next to nothing. So time is divided into short *periods*, and one row for
each says: the records that the cursor passed in this period were also completed in it, unless they
have a row of their own. A record that is completed after its period is over therefore gets one.

A period is dated by its start, so it is forgotten no later than any row of a record in it. A job
that failed, or had a result, can thus never pass for one that was completed without. In exchange,
a plain completion is forgotten up to a period early.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum

from tenure_broker.queue.spans import Span
from tenure_broker.storage.budget import Budget
from tenure_broker.storage.schema import ENDING_TIMES, ENDINGS
from tenure_broker.storage.store import Store
from tenure_proto.units import MINUTE_MS, SECOND_MS
from tenure_proto.v1.state_pb2 import Ending, GroupState, ShardState

MAX_PERIOD_MS = MINUTE_MS
PERIODS_KEPT = 64
"""With a short `keep_results`, a period is this part of it."""

_SIZE = struct.Struct(">I")


class Scope(IntEnum):
    """What a row stands for. The numbers are stored, and periods expire first."""

    PERIOD = 0
    RECORDS = 1


def keeps_endings(store: Store) -> bool:
    return store.version >= 2


class Endings:
    __slots__ = ("_rows_id", "_shard", "_state", "_store", "keep_ms")

    def __init__(self, store: Store, shard: ShardState, state: GroupState, rows_id: int) -> None:
        self.keep_ms = 0
        """The group's `keep_results`."""
        self._store = store
        self._shard = shard
        self._state = state
        self._rows_id = rows_id

    def of(self, offset: int, time_ms: int) -> Ending | None:
        """How an acked record ended, or None if that is forgotten by a time."""
        ending = self._row(Scope.RECORDS, offset) or self._period(offset)
        return ending if ending and time_ms < ending.time_ms + self.keep_ms else None

    def add_completed(self, spans: Sequence[Span]) -> None:
        """Note that ascending records were completed without results."""
        state = self._state
        if not (spans and self.keep_ms and keeps_endings(self._store)):
            return
        length_ms = min(MAX_PERIOD_MS, self.keep_ms // PERIODS_KEPT + 1)
        if not state.HasField("period_ms") or self._shard.time_ms >= state.period_ms + length_ms:
            self._begin_period()
        if spans[0].first < (first := state.period_first):
            self.add([span for span in spans if span.first < first], Ending.COMPLETED)

    def add(self, spans: Iterable[Span], kind: Ending.Kind) -> None:
        if keeps_endings(self._store):
            time_ms = self._shard.time_ms
            endings = {span.end: Ending(first=span.first, kind=kind) for span in spans}
            self._put(Scope.RECORDS, time_ms, endings)

    def add_results(self, results: Iterable[tuple[int, bytes]]) -> None:
        endings = {offset + 1: Ending(first=offset, result=value) for offset, value in results}
        self._put(Scope.RECORDS, self._shard.time_ms, endings)

    def due_ms(self) -> float:
        """When `expire` next has something to do."""
        if not self._state.HasField("oldest_ending_ms"):
            return math.inf
        # `of` ignores what is too old, so expiring once a second is enough.
        end_ms = self._state.oldest_ending_ms + self.keep_ms
        return end_ms + -end_ms % SECOND_MS

    def expire(self, budget: Budget) -> None:
        state, until_ms = self._state, self._shard.time_ms - self.keep_ms
        if self.due_ms() > self._shard.time_ms:
            return
        if state.period_ms <= until_ms:
            state.ClearField("period_ms")  # Or a longer `keep_results` could bring it back.
        state.ClearField("oldest_ending_ms")
        expired = []
        for key, size in self._store.rows(ENDING_TIMES, (self._rows_id,)):
            _, time_ms, _, _ = key
            if time_ms > until_ms or not budget:
                state.oldest_ending_ms = time_ms
                break
            expired.append(key)
            budget.spend(2, *_SIZE.unpack(size))
        self._store.delete_many(ENDING_TIMES, expired)
        self._store.delete_many(ENDINGS, [(group, scope, end) for group, _, scope, end in expired])

    def _begin_period(self) -> None:
        state = self._state
        if state.HasField("period_ms") and state.period_first < state.cursor:
            self._put(
                Scope.PERIOD, state.period_ms, {state.cursor: Ending(first=state.period_first)}
            )
        state.period_ms, state.period_first = self._shard.time_ms, state.cursor

    def _period(self, offset: int) -> Ending | None:
        if self._state.HasField("period_ms") and offset >= self._state.period_first:
            return Ending(time_ms=self._state.period_ms)
        return self._row(Scope.PERIOD, offset)

    def _row(self, scope: Scope, offset: int) -> Ending | None:
        for _, encoded in self._store.rows(ENDINGS, (self._rows_id, scope.value), (offset + 1,)):
            ending = Ending.FromString(encoded)
            return ending if ending.first <= offset else None
        return None

    def _put(self, scope: Scope, time_ms: int, endings: dict[int, Ending]) -> None:
        """Store endings, given by the end of their offsets."""
        rows, times = [], []
        for end, ending in endings.items():
            ending.time_ms = time_ms
            encoded = ending.SerializeToString()
            rows.append(((self._rows_id, scope.value, end), encoded))
            times.append(((self._rows_id, time_ms, scope.value, end), _SIZE.pack(len(encoded))))
        self._store.put_many(ENDINGS, rows)
        self._store.put_many(ENDING_TIMES, times)
        state = self._state
        if rows and not (state.HasField("oldest_ending_ms") and state.oldest_ending_ms <= time_ms):
            state.oldest_ending_ms = time_ms
