"""What the streams and groups of one shard share."""

from pathlib import Path

from tenure_broker.log.batch_cache import BatchCache
from tenure_broker.log.batch_store import BatchStore
from tenure_broker.log.dedupe import Dedupe
from tenure_broker.queue import key_queues, turns
from tenure_broker.queue.leases import Leases
from tenure_broker.queue.open_keys import OpenKeys
from tenure_broker.queue.spans import Span
from tenure_broker.storage.schema import SHARD
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import ShardState


class Context:
    __slots__ = (
        "batch_cache",
        "batches",
        "dedupe",
        "ended",
        "key_queues",
        "leases",
        "open_keys",
        "shard_id",
        "state",
        "store",
        "turns",
    )

    def __init__(self, shard_id: int, store: Store, database: Path | None) -> None:
        self.shard_id = shard_id
        self.store = store
        self.state = ShardState.FromString(store.get(SHARD, (0,)) or b"")
        """Among other things, the time of the entry being applied."""
        self.leases = Leases(store)
        self.key_queues = key_queues.new_cache(store)
        self.open_keys = OpenKeys(store)
        self.turns = turns.new_cache(store)
        self.dedupe = Dedupe(store, self.state)
        self.batches = BatchStore(store, database)
        self.batch_cache = BatchCache()
        self.ended: list[tuple[int, list[Span]]] = []
        """The records that the current entry has acked or made dead, with their groups' ids."""

    @property
    def rules(self) -> int:
        """The active rules, which are also the database's format version."""
        return self.store.version

    def save(self) -> None:
        self.batches.save()
        self.leases.save()
        self.key_queues.save()
        self.open_keys.save()
        self.turns.save()
        self.dedupe.save()
        self.store.put(SHARD, (0,), self.state.SerializeToString())
