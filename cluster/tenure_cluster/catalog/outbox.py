"""The changes that the catalog has made, and that shards have yet to confirm.

Shards need copies of the catalog's settings in their own logs, and get them through a transactional
outbox: each change takes the next catalog version, and the same entry posts it for every shard that
it concerns. It stays there until a `Delivered` entry confirms that the shard has it.
"""

from collections.abc import Sequence

from tenure_broker import Store, Table
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.catalog_pb2 import CatalogState
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.refusal_pb2 import Refusal

TABLE = Table[tuple[int, int]]("outbox", key=(int, int))
"""By shard and version."""

MAX_UNDELIVERED = 20_000
"""For each shard."""


class Outbox:
    def __init__(self, store: Store, state: CatalogState) -> None:
        self._store = store
        self._state = state

    def undelivered(self, shard: int, limit: int) -> list[Configure]:
        rows = self._store.scan(TABLE, (shard,), limit=limit)
        return [Configure.FromString(row) for _, row in rows]

    def is_delivered(self, version: int, shard_ids: Sequence[int]) -> bool:
        """Whether these shards have every change up to a version."""
        loads = (self._state.shards[shard] for shard in shard_ids)
        return all(load.delivered >= min(version, load.posted) for load in loads)

    def check_room(self, shard_ids: Sequence[int], changes: int) -> None:
        for shard in shard_ids:
            if self._state.shards[shard].undelivered + changes > MAX_UNDELIVERED:
                raise RefusedError(
                    Refusal.BUSY, f"shard {shard} has too many changes still to confirm; try again"
                )

    def post(self, shard_ids: Sequence[int], change: Configure) -> None:
        """Give a change the catalog's next version, and keep it for these shards."""
        self._state.version += 1
        change.version = self._state.version
        for shard in shard_ids:
            self._store.put(TABLE, (shard, change.version), change.SerializeToString())
            self._state.shards[shard].posted = change.version
            self._state.shards[shard].undelivered += 1

    def confirm(self, shard: int, version: int) -> None:
        """Note that a shard has every change up to a version, and drop those."""
        load = self._state.shards[shard]
        while (row := self._store.first(TABLE, (shard,))) is not None:
            (_, oldest), _ = row
            if oldest > version:
                break
            self._store.delete(TABLE, (shard, oldest))
            load.undelivered -= 1
        load.delivered = max(load.delivered, version)
        load.restored = False
