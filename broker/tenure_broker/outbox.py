"""The transactional outbox: records that wait to be stored on other shards.

A hand-on or a schedule puts records here in the entry that causes them. The shard's leader relays
them to their target, and then commits a `Relayed`, which removes them. A row may be relayed twice,
so each stream keeps a high-water mark for each source, and passes over what is not above it.

Each target has a queue of its own, so a full stream holds up no other. Rows are numbered from the
wall clock. So a shard that has lost data, and its count with it, still gets past the old marks.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tenure_broker.storage.schema import OUTBOX, OUTBOX_QUEUES
from tenure_broker.storage.store import Store
from tenure_proto.refusals import RefusedError, quoted
from tenure_proto.units import GIB, MIB
from tenure_proto.v1.log_pb2 import OutboxRow, Relayed
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import Target
from tenure_proto.v1.state_pb2 import OutboxQueue, ShardState

MAX_QUEUE_BYTES = 64 * MIB
MAX_BYTES = GIB
MAX_QUEUES = 4096
RELAY_ROWS = 256
RELAY_RECORDS = 8192
RELAY_BYTES = MIB
"""Bounds on what is relayed at once, unless it is one row."""

_ROWS_PER_MS = 1024
_ROW_BYTES = 64
"""What a row costs beside its batch, roughly."""


class TargetKey(NamedTuple):
    stream_id: int
    shard: int

    @staticmethod
    def of(target: Target) -> "TargetKey":
        return TargetKey(target.stream_id, target.shard)


class Outbox:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        rows = store.rows(OUTBOX_QUEUES) if OUTBOX_QUEUES in store.tables else ()
        self.queues = {TargetKey(*key): OutboxQueue.FromString(value) for key, value in rows}
        """Those that are not empty."""
        self.records = sum(queue.records for queue in self.queues.values())
        self.size_bytes = sum(queue.size_bytes for queue in self.queues.values())
        self._unsaved: set[TargetKey] = set()

    @property
    def dropped(self) -> int:
        """How many records were dropped, since their stream had been deleted."""
        return self._shard.dropped_hand_ons

    def first_sequence(self, key: TargetKey) -> int:
        """That of the first row of a queue, which must not be empty."""
        return next(self.rows(key, 0)).sequence

    def rows(self, key: TargetKey, after: int) -> Iterator[OutboxRow]:
        """Yield the next rows to relay to a target."""
        records = size_bytes = 0
        for count, (_, encoded) in enumerate(self._store.rows(OUTBOX, key, (after + 1,))):
            row = OutboxRow.FromString(encoded)
            records, size_bytes = records + row.records, size_bytes + len(encoded)
            is_over = count >= RELAY_ROWS or records > RELAY_RECORDS or size_bytes > RELAY_BYTES
            if count and is_over:
                return
            yield row

    def check_room(self, targets: Mapping[TargetKey, Target]) -> None:
        """Refuse more for these targets if a bound has been reached."""
        is_full = self.size_bytes >= MAX_BYTES
        is_full |= len(self.queues) + sum(key not in self.queues for key in targets) > MAX_QUEUES
        for key, target in targets.items():
            queue = self.queues.get(key, OutboxQueue())
            if is_full or queue.size_bytes >= MAX_QUEUE_BYTES:
                raise RefusedError(
                    Refusal.STREAM_FULL,
                    f"the outbox has no room for stream {quoted(target.stream)}: "
                    f"{queue.records:,} records wait to reach it on shard {target.shard}, and "
                    f"{self.records:,} in all; a target is full or cannot be reached",
                )

    def add(self, target: Target, batch: bytes, records: int) -> None:
        shard, key = self._shard, TargetKey.of(target)
        shard.outbox_sequence = max(shard.outbox_sequence + 1, shard.wall_ms * _ROWS_PER_MS)
        row = OutboxRow(
            sequence=shard.outbox_sequence, batch=batch, records=records, wall_ms=shard.wall_ms
        )
        self._store.put(OUTBOX, (*key, row.sequence), row.SerializeToString())
        if key not in self.queues:
            self.queues[key] = OutboxQueue(target=target)
        self._count(key, records, len(batch) + _ROW_BYTES)

    def remove(self, relayed: Relayed) -> None:
        key = TargetKey.of(relayed.target)
        rows = [row for row in self.rows(key, 0) if row.sequence <= relayed.sequence]
        if not rows:
            return
        self._store.delete_many(OUTBOX, [(*key, row.sequence) for row in rows])
        records = sum(row.records for row in rows)
        self._count(key, -records, -sum(len(row.batch) + _ROW_BYTES for row in rows))
        if relayed.dropped:
            self._shard.dropped_hand_ons += records
        if not self.queues[key].records:
            del self.queues[key]
            self._store.delete(OUTBOX_QUEUES, key)
            self._unsaved.remove(key)

    def save(self) -> None:
        for key in self._unsaved:
            self._store.put(OUTBOX_QUEUES, (*key,), self.queues[key].SerializeToString())
        self._unsaved.clear()

    def _count(self, key: TargetKey, records: int, size_bytes: int) -> None:
        queue = self.queues[key]
        queue.records += records
        queue.size_bytes += size_bytes
        self.records += records
        self.size_bytes += size_bytes
        self._unsaved.add(key)
