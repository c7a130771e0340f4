"""The schedules that a shard fires, and when each is next due.

All times here are those of the wall clock. The state machine never works one out: the catalog gives
a schedule's first slot, and each `Fire` from the leader gives the next.
"""

import struct
from collections.abc import Iterator

from tenure_broker.storage.schema import SCHEDULE_TIMES, SCHEDULES, STREAM_SCHEDULES
from tenure_broker.storage.store import Store
from tenure_proto.v1.settings_pb2 import ScheduleInfo
from tenure_proto.v1.state_pb2 import ScheduleState, ShardState

_DUE = struct.Struct(">q")


class Schedules:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        self.due_ms = self._read_due_ms()
        """When the first is due, or None if there is none."""

    def __len__(self) -> int:
        return self._shard.schedules

    def get(self, schedule_id: int) -> ScheduleState | None:
        encoded = self._store.get(SCHEDULES, (schedule_id,)) if self._shard.schedules else None
        return None if encoded is None else ScheduleState.FromString(encoded)

    def after(self, schedule_id: int) -> Iterator[ScheduleState]:
        """Yield those with a higher id, in order."""
        if self._shard.schedules:
            for _, encoded in self._store.rows(SCHEDULES, start=(schedule_id + 1,)):
                yield ScheduleState.FromString(encoded)

    def due(self, wall_ms: int) -> Iterator[ScheduleState]:
        """Yield those that are due by a time, earliest first."""
        if self.due_ms is not None:
            for (due_ms, schedule_id), _ in self._store.rows(SCHEDULE_TIMES):
                if due_ms > wall_ms:
                    return
                yield ScheduleState.FromString(self._store.require(SCHEDULES, (schedule_id,)))

    def declare(self, info: ScheduleInfo) -> None:
        """Create or replace one. If its timing is as before, so is its next slot."""
        state = self.get(info.id) or ScheduleState()
        if (state.info.timing, state.info.first_ms) != (info.timing, info.first_ms):
            state.next_ms = state.due_ms = info.first_ms
        state.info.CopyFrom(info)
        self.put(state)

    def put(self, state: ScheduleState) -> None:
        schedule_id, stream_id = state.info.id, state.info.target.stream_id
        self.delete(schedule_id)
        self._store.put(SCHEDULES, (schedule_id,), state.SerializeToString())
        self._store.put(STREAM_SCHEDULES, (stream_id, schedule_id), _DUE.pack(state.due_ms))
        if state.HasField("next_ms"):
            self._store.put(SCHEDULE_TIMES, (state.due_ms, schedule_id))
        self._shard.schedules += 1
        self.due_ms = self._read_due_ms()

    def delete(self, schedule_id: int) -> None:
        if state := self.get(schedule_id):
            self._delete(state.info.target.stream_id, {schedule_id: state.due_ms})

    def delete_of_stream(self, stream_id: int) -> None:
        if self._shard.schedules:
            rows = self._store.rows(STREAM_SCHEDULES, (stream_id,))
            self._delete(stream_id, {each: _DUE.unpack(due)[0] for (_, each), due in rows})

    def _delete(self, stream_id: int, due_by_id: dict[int, int]) -> None:
        self._store.delete_many(SCHEDULES, [(each,) for each in due_by_id])
        self._store.delete_many(STREAM_SCHEDULES, [(stream_id, each) for each in due_by_id])
        self._store.delete_many(SCHEDULE_TIMES, [(due, each) for each, due in due_by_id.items()])
        self._shard.schedules -= len(due_by_id)
        self.due_ms = self._read_due_ms()

    def _read_due_ms(self) -> int | None:
        rows = self._store.rows(SCHEDULE_TIMES) if self._shard.schedules else ()
        return next((due_ms for (due_ms, _), _ in rows), None)
