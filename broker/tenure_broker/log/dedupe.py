"""Deduplication: the ids that each stream has seen within its dedupe window.

Under rules 1 new ids go into `id_table`, and since rules 2 into `id_log`. An activation moves
nothing: a stream's ids in the table are looked up as before, until the last has left the window.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tenure_broker.log.id_buckets import Hash
from tenure_broker.log.id_index import IdIndex
from tenure_broker.log.id_log import IdLog
from tenure_broker.log.id_table import IdTable
from tenure_broker.storage.budget import Budget
from tenure_broker.storage.store import Store
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.state_pb2 import IdLogState, ShardState, StreamState


class NewIds(NamedTuple):
    offsets: dict[str, int]
    """The offset that each will get."""
    hashes: dict[str, Hash]
    """Made for the look-up, and kept to save making them again."""


class CheckedIds(NamedTuple):
    new: NewIds
    duplicates: dict[int, int]
    """For the index of each duplicate in the batch, the offset of the original."""


class Dedupe:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        self._table = IdTable(store, shard)
        self._index = IdIndex(store, shard)
        self._log = IdLog(store, shard, self._index)

    @property
    def uses_id_log(self) -> bool:
        return self._store.version >= 2

    def begin_id_log(self) -> None:
        """Call this when rules 2 are activated."""
        # Not `salt`, which leases show: a client could then choose ids that crowd one bucket.
        self._shard.id_index.salt = self._shard.session_salt
        self._table.drop_filter()

    def check(self, stream: StreamState, ids: Sequence[str], first_offset: int) -> CheckedIds:
        """Find the ids of a batch that repeat an earlier record's, also within the batch."""
        if not (ids and stream.info.settings.dedupe_window_ms):
            return CheckedIds(NewIds({}, {}), {})
        after_ms = self._window_start_ms(stream)
        known, hashes = self._table.look_up(stream, ids, after_ms), {}
        if self.uses_id_log:
            hashes = self._log.hash(stream.info.id, ids)
            known |= self._log.look_up(stream.info.id, stream.id_log, hashes, after_ms)
        offsets: dict[str, int] = {}
        duplicates: dict[int, int] = {}
        for index, record_id in enumerate(ids):
            if record_id in known:
                duplicates[index] = known[record_id]
            elif record_id:
                offsets[record_id] = known[record_id] = first_offset + index - len(duplicates)
        return CheckedIds(NewIds(offsets, hashes), duplicates)

    def remember(self, stream: StreamState, new: NewIds) -> None:
        """Store the new ids of the batch that was just appended."""
        if not new.offsets:
            return
        if self.uses_id_log:
            self._log.append(stream.info.id, stream.id_log, new.offsets, new.hashes)
        else:
            self._table.add(stream, new.offsets)

    def due_ms(self, stream: StreamState) -> float:
        """When `expire` next has something to do."""
        if stream.HasField("oldest_id_ms"):
            oldest_ms = stream.oldest_id_ms
        elif (log := stream.id_log).first < log.end:
            oldest_ms = log.oldest_ms
        else:
            return math.inf
        # `check` ignores ids that have left the window, so expiring once a second is enough.
        end_ms = oldest_ms + stream.info.settings.dedupe_window_ms
        return end_ms + -end_ms % SECOND_MS

    def expire(self, stream: StreamState, budget: Budget) -> None:
        """Delete ids that have left the window."""
        until_ms = self._window_start_ms(stream)
        self._table.expire(stream, until_ms, budget)
        self._log.expire(stream.info.id, stream.id_log, until_ms, budget)

    def clear_id_log(self, stream_id: int, log: IdLogState, budget: Budget) -> None:
        """Delete the ids of a deleted stream. If budget is left, there are no more."""
        self._log.expire(stream_id, log, self._shard.time_ms, budget)

    def collect_garbage(self, budget: Budget) -> None:
        """Delete what an emptied index has left behind. If budget is left, there is no more."""
        if self.uses_id_log:
            self._index.delete_unused_rows(budget)

    def save(self) -> None:
        self._index.save()

    def _window_start_ms(self, stream: StreamState) -> int:
        """The window holds the ids that were stored later than this."""
        return self._shard.time_ms - stream.info.settings.dedupe_window_ms
