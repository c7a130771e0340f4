"""Deciding which slots of a shard's schedules fire in the next entry.

A slot that is a little late, as through a failover, fires all the same, and so does each after it.
After an outage only the latest slot fires. An outage is a delay of more than `OUTAGE_AFTER_MS`, or
any time for which the shard's leader finds that no replica was running.
"""

import math
from collections.abc import Callable

from tenure_broker import Shard
from tenure_cluster import timing
from tenure_proto.units import MIB, SECOND_MS
from tenure_proto.v1.log_pb2 import Fire

OUTAGE_AFTER_MS = 10 * SECOND_MS
_FIRES_PER_ENTRY = 256
_FIRED_BYTES_PER_ENTRY = MIB
_RECHECK_MS = SECOND_MS
"""The longest wait, since the wall clock may step, and a full disk may get room."""


class Firing:
    def __init__(
        self, shard: Shard, wall_ms: Callable[[], int], short_of_space: Callable[[], str | None]
    ) -> None:
        self._schedules = shard.schedules
        self._wall_ms = wall_ms
        self._short_of_space = short_of_space
        self._outage_end_ms = 0

    def note_outage(self) -> None:
        """Count the time until now as an outage, however short it was."""
        self._outage_end_ms = self._wall_ms()

    def due_in_s(self) -> float:
        if (due_ms := self._schedules.due_ms) is None:
            return math.inf
        due_in_ms = _RECHECK_MS if self._short_of_space() else due_ms - self._wall_ms()
        return min(due_in_ms, _RECHECK_MS) / SECOND_MS

    def plan(self, wall_ms: int) -> list[Fire]:
        if self._schedules.due_ms is None or self._short_of_space():
            return []
        fires: list[Fire] = []
        size_bytes = 0
        for state in self._schedules.due(wall_ms):
            when, slot_ms = state.info.timing, state.next_ms
            if slot_ms < max(self._outage_end_ms, wall_ms - OUTAGE_AFTER_MS):
                slot_ms = timing.latest_ms(when, slot_ms, max(slot_ms, wall_ms))
            fires.append(
                Fire(
                    schedule_id=state.info.id,
                    slot_ms=slot_ms,
                    slot=timing.as_text(slot_ms),
                    next_ms=timing.next_ms(when, slot_ms),
                )
            )
            size_bytes += len(state.info.batch)
            if len(fires) == _FIRES_PER_ENTRY or size_bytes >= _FIRED_BYTES_PER_ENTRY:
                break
        return fires
