"""The ids that a stream has seen under rules 1, with a row for each.

The table IDS maps an id to its record. ID_BATCHES lists the same ids in the order of their
arrival, so that the oldest can be expired. Nearly every id is new, so a Bloom filter in memory
saves most of them the look-up. The filter changes no result: an id that it cannot rule out is
looked up.
"""

import struct
from collections.abc import Collection, Iterable, Sequence
from zlib import crc32

from tenure_broker.storage.budget import Budget
from tenure_broker.storage.schema import ID_BATCHES, IDS
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import IdBatch, ShardState, StreamState

FILTER_BITS = 2**25
GENERATION_IDS = 2**21

_ID_ROW = struct.Struct(">qq")
"""The offset of an id's record, and when it was published."""


class IdTable:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        self._filter = BloomFilter(shard.time_ms)

    def drop_filter(self) -> None:
        """Free its memory. The ids stored so far are then looked up without it."""
        self._filter = BloomFilter(self._shard.time_ms)

    def look_up(self, stream: StreamState, ids: Sequence[str], after_ms: int) -> dict[str, int]:
        """Return the offsets of those ids that were stored after a time."""
        if not stream.HasField("oldest_id_ms"):
            return {}
        # The filter is of use only if it has seen every id that could match.
        if max(stream.oldest_id_ms, after_ms) > self._filter.since_ms:
            ids = self._filter.possible(stream.info.id, ids)
        known = {}
        for (_, record_id), value in self._store.get_many(IDS, (stream.info.id,), ids):
            offset, time_ms = _ID_ROW.unpack(value)
            if time_ms > after_ms:
                known[record_id] = offset
        return known

    def add(self, stream: StreamState, offsets: dict[str, int]) -> None:
        """Store the new ids of the batch that was just appended."""
        stream_id, time_ms = stream.info.id, self._shard.time_ms
        rows = [((stream_id, each), _ID_ROW.pack(at, time_ms)) for each, at in offsets.items()]
        self._store.put_many(IDS, rows)
        self._filter.add(stream_id, offsets, time_ms)
        batch = IdBatch(time_ms=time_ms, ids=list(offsets))
        self._store.put(ID_BATCHES, (stream_id, stream.end), batch.SerializeToString())
        if not stream.HasField("oldest_id_ms"):
            stream.oldest_id_ms = time_ms

    def expire(self, stream: StreamState, until_ms: int, budget: Budget) -> None:
        """Delete the ids that were stored up to a time."""
        store, stream_id = self._store, stream.info.id
        while stream.HasField("oldest_id_ms") and (row := store.first(ID_BATCHES, (stream_id,))):
            (_, batch_end), encoded = row
            batch = IdBatch.FromString(encoded)
            stream.oldest_id_ms = batch.time_ms
            if batch.time_ms > until_ms or not budget:
                return
            expired = []
            for key, value in store.get_many(IDS, (stream_id,), list(batch.ids)):
                offset, _ = _ID_ROW.unpack(value)
                # Otherwise the id has been published again since, and the row is the newer one's.
                if offset < batch_end:
                    expired.append(key)
            store.delete_many(IDS, expired)
            store.delete(ID_BATCHES, (stream_id, batch_end))
            budget.spend(4 + len(batch.ids))
        stream.ClearField("oldest_id_ms")


class BloomFilter:
    """A Bloom filter with one hash function, over the ids that were stored lately.

    Bits cannot be cleared one by one, so it keeps two generations. When the newer has
    `GENERATION_IDS` ids, the older is dropped.
    """

    def __init__(self, time_ms: int) -> None:
        self.since_ms = time_ms
        """It holds every id that was stored later than this."""
        self._both = self._newer = bytearray()
        self._newer_since_ms = time_ms
        self._newer_ids = 0

    def possible(self, stream_id: int, ids: Collection[str]) -> list[str]:
        """Return the ids that may have been added. The others certainly were not."""
        if not (both := self._both):
            return []
        bits = zip(ids, _bits(stream_id, ids), strict=True)
        return [each for each, bit in bits if both[bit >> 3] & 1 << (bit & 7)]

    def add(self, stream_id: int, ids: Collection[str], time_ms: int) -> None:
        if not self._both or self._newer_ids >= GENERATION_IDS:
            self._both = self._newer or bytearray(FILTER_BITS // 8)
            self._newer = bytearray(FILTER_BITS // 8)
            self.since_ms, self._newer_since_ms = self._newer_since_ms, time_ms
            self._newer_ids = 0
        self._newer_ids += len(ids)
        both, newer = self._both, self._newer
        for bit in _bits(stream_id, ids):
            both[bit >> 3] |= 1 << (bit & 7)
            newer[bit >> 3] |= 1 << (bit & 7)


def _bits(stream_id: int, ids: Iterable[str]) -> list[int]:
    return [crc32(each, stream_id) % FILTER_BITS for each in map(str.encode, ids)]
