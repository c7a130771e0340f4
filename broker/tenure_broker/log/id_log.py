"""The ids that a stream has seen since rules 2, in the order of their arrival.

Each stream has a log of numbered rows, each with a few ids, their records' offsets and their time.
Rows are added at one end and expire at the other, so a missing one is noticed. The log is the truth
about an id. To find one in it, `id_index` maps the id's hash to the number of its row. The index
only suggests where to look, so two ids with the same hash cost a read and change no result.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import blake2b

from tenure_broker.log.id_buckets import FINGERPRINTS, Hash
from tenure_broker.log.id_index import IdIndex
from tenure_broker.storage.budget import Budget
from tenure_broker.storage.schema import ID_LOG
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import IdBatch, IdLogState, ShardState

ROW_IDS = 64
"""The most in one row, all of which is read to confirm one duplicate."""

_SALT = struct.Struct("<QQ")
_DIGEST = struct.Struct("<IH")


def hash_ids(salt: int, stream_id: int, ids: Iterable[str]) -> dict[str, Hash]:
    """Hash ids, leaving out empty ones.

    An id's last two bytes go only into its fingerprint. So counted ids share a bucket in hundreds,
    and one read of it serves them all.
    """
    seed = blake2b(digest_size=_DIGEST.size, salt=_SALT.pack(salt, stream_id))
    hashes = {}
    for record_id in filter(None, ids):
        encoded, digest = record_id.encode(), seed.copy()
        digest.update(encoded[:-2])
        address, bits = _DIGEST.unpack(digest.digest())
        hashes[record_id] = address, chr((bits + int.from_bytes(encoded[-2:])) % FINGERPRINTS)
    return hashes


class IdLog:
    """The logs of all a shard's streams. Each call is given the state of the one that it is for."""

    def __init__(self, store: Store, shard: ShardState, index: IdIndex) -> None:
        self._store = store
        self._shard = shard
        self._index = index

    def hash(self, stream_id: int, ids: Iterable[str]) -> dict[str, Hash]:
        return hash_ids(self._shard.id_index.salt, stream_id, ids)

    def look_up(
        self, stream_id: int, log: IdLogState, hashes: Mapping[str, Hash], after_ms: int
    ) -> dict[str, int]:
        """Return the offsets of those ids that were stored after a time."""
        # Of an id that was published twice, the later record counts.
        return dict(self.find(stream_id, log, hashes, after_ms))

    def find(
        self, stream_id: int, log: IdLogState, hashes: Mapping[str, Hash], after_ms: float
    ) -> Iterator[tuple[str, int]]:
        """Yield each id with each offset that it was stored at after a time, oldest first."""
        suggested = defaultdict(list)
        for record_id, number in self._index.find(hashes):
            if log.first <= number < log.end:
                suggested[number].append(record_id)
        for number in sorted(suggested):
            row = self._read(stream_id, number)
            if row.time_ms > after_ms:
                offsets = dict(zip(row.ids, row.offsets, strict=True))
                yield from ((each, offsets[each]) for each in suggested[number] if each in offsets)

    def append(
        self, stream_id: int, log: IdLogState, offsets: dict[str, int], hashes: Mapping[str, Hash]
    ) -> None:
        """Add new ids, given the offsets of their records."""
        all_ids, time_ms = list(offsets), self._shard.time_ms
        if log.first == log.end:
            log.oldest_ms = time_ms
        for start in range(0, len(all_ids), ROW_IDS):
            ids = all_ids[start : start + ROW_IDS]
            row = IdBatch(time_ms=time_ms, ids=ids, offsets=[offsets[each] for each in ids])
            self._store.put(ID_LOG, (stream_id, log.end), row.SerializeToString())
            self._index.add([hashes[each] for each in ids], log.end)
            log.end += 1

    def expire(
        self,
        stream_id: int,
        log: IdLogState,
        until_ms: int,
        budget: Budget,
        let_go: Callable[[int], bool] = lambda end: True,
    ) -> None:
        """Delete the ids that were stored up to a time.

        `let_go` is given the end of each row's offsets, and can say that the row must stay.
        """
        while log.first < log.end and log.oldest_ms <= until_ms and budget:
            row = self._read(stream_id, log.first)
            log.oldest_ms = row.time_ms
            if row.time_ms <= until_ms:
                if not let_go(row.offsets[-1] + 1):
                    return
                self._store.delete(ID_LOG, (stream_id, log.first))
                self._index.remove(self.hash(stream_id, row.ids).values(), log.first)
                log.first += 1
                budget.spend(4 + len(row.ids))

    def _read(self, stream_id: int, number: int) -> IdBatch:
        return IdBatch.FromString(self._store.require(ID_LOG, (stream_id, number)))
