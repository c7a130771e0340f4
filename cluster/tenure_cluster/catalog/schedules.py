"""The catalog's list of schedules, and the checks on one.

A schedule is fired by the shard that its record belonged on when it was first declared. It stays
there even if it is declared again for another stream or key, since only that shard knows which
slots have fired. The shard then hands the record on.
"""

import struct
from collections.abc import Iterator

from tenure_broker import Store, Table
from tenure_cluster import timing
from tenure_proto import batches, limits
from tenure_proto.refusals import invalid
from tenure_proto.routing import route
from tenure_proto.v1.catalog_pb2 import CatalogState
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.settings_pb2 import ScheduleInfo, StreamInfo

_BY_NAME = Table[tuple[str]]("schedules", key=(str,), large=True, since=2)
_BY_STREAM = Table[tuple[str, str]]("stream_schedules", key=(str, str), since=2)
_COUNTS = Table[tuple[str]]("schedule_counts", key=(str,), since=2)
"""By stream."""
TABLES = (_BY_NAME, _BY_STREAM, _COUNTS)

_COUNT = struct.Struct(">I")
_SLOT_HEADER = {limits.SCHEDULED_FOR: timing.as_text(limits.MAX_TIME_MS)}


def check(schedule: ScheduleInfo) -> None:
    limits.check_name("schedule", schedule.name)
    limits.check_name("stream", schedule.target.stream)
    timing.check(schedule.timing)
    limits.check_time("the first slot", schedule.first_ms)
    limits.check_size("a schedule's record", len(schedule.batch), limits.MAX_SCHEDULED_BYTES)
    item, *others = batches.items(batches.check(schedule.batch, limits.MAX_SCHEDULED_BYTES))
    controls = item.controls
    if others or item.id or item.delay_ms or controls.due_at_ms or controls.expires_at_ms:
        raise invalid("a schedule has one record, with no id, no delay and no date to expire at")
    batches.check_item(batches.Item(b"", headers={**(item.headers or {}), **_SLOT_HEADER}), 0)


def placed(
    declared: ScheduleInfo, earlier: ScheduleInfo | None, stream: StreamInfo, new_id: int
) -> ScheduleInfo:
    """Fill in the id, the shard and the target of a schedule."""
    schedule = ScheduleInfo()
    schedule.CopyFrom(declared)
    schedule.id = earlier.id if earlier else new_id
    [item] = batches.items(Batch.FromString(schedule.batch))
    shard = route(item.key, "", stream.shard_ids)
    if shard is None:
        shard = stream.shard_ids[schedule.id % len(stream.shard_ids)]
    schedule.target.stream_id, schedule.target.shard = stream.id, shard
    schedule.shard = earlier.shard if earlier else shard
    if earlier and earlier.timing == schedule.timing:
        schedule.first_ms = earlier.first_ms
    return schedule


class Schedules:
    def __init__(self, store: Store, state: CatalogState) -> None:
        self._store = store
        self._state = state

    def __iter__(self) -> Iterator[ScheduleInfo]:
        rows = self._store.walk(_BY_NAME) if self._state.schedules else ()
        return (ScheduleInfo.FromString(row) for _, row in rows)

    def get(self, name: str) -> ScheduleInfo | None:
        row = self._store.get(_BY_NAME, (name,)) if self._state.schedules else None
        return None if row is None else ScheduleInfo.FromString(row)

    def count(self, stream: str) -> int:
        row = self._store.get(_COUNTS, (stream,)) if self._state.schedules else None
        return 0 if row is None else int(*_COUNT.unpack(row))

    def check_room(self, stream: str, earlier: ScheduleInfo | None) -> None:
        total = self._state.schedules + (earlier is None)
        limits.check_size("with this one the cluster", total, limits.MAX_SCHEDULES, "schedules")
        count = self.count(stream) + (earlier is None or earlier.target.stream != stream)
        most = limits.MAX_SCHEDULES_PER_STREAM
        limits.check_size("with this one the stream", count, most, "schedules")

    def put(self, schedule: ScheduleInfo) -> None:
        if earlier := self.get(schedule.name):
            self.delete(earlier.target.stream, [earlier.name])
        self._store.put(_BY_NAME, (schedule.name,), schedule.SerializeToString())
        self._store.put(_BY_STREAM, (schedule.target.stream, schedule.name))
        self._add_to_count(schedule.target.stream, 1)

    def names(self, stream: str) -> list[str]:
        rows = self._store.walk(_BY_STREAM, (stream,)) if self.count(stream) else ()
        return [name for (_, name), _ in rows]

    def delete(self, stream: str, names: list[str]) -> None:
        if names:
            self._store.delete_many(_BY_NAME, [(name,) for name in names])
            self._store.delete_many(_BY_STREAM, [(stream, name) for name in names])
            self._add_to_count(stream, -len(names))

    def _add_to_count(self, stream: str, change: int) -> None:
        if count := self.count(stream) + change:
            self._store.put(_COUNTS, (stream,), _COUNT.pack(count))
        else:
            self._store.delete(_COUNTS, (stream,))
        self._state.schedules += change
