"""A queue of records for each key. `ordered`, `max_per_key`, `fair` and priorities all use it.

Only the head of a key's queue can be leased. A group has up to two sets of queues:

- In an ordered group, one holds every unfinished record that has a key. The head stays there until
  it is acked or dead, and the records behind it are blocked.
- `lease_order` has one for Ready records, which leave it as they are leased.

A queue is sorted by *rank*, which is a record's offset unless it has a priority. It is one row,
holding the head and the first `FRONT_LENGTH` ranks behind it. Any more overflow into a row each.
Keys are known by a 64-bit hash, so that spans can carry them and no settlement has to read a
batch. Two keys with the same hash merely share a queue.
"""

import struct
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, TypeAlias

from tenure_broker.queue.spans import KEY_BYTES, Span
from tenure_broker.storage.row_cache import RowCache
from tenure_broker.storage.schema import KEY_OVERFLOW, KEY_QUEUES
from tenure_broker.storage.store import Store

NO_KEY = bytes(KEY_BYTES)
FRONT_LENGTH = 32
UNKEYED_FRONT_FACTOR = 64
"""All the records without a key share one queue, so its front is this many times as long."""
REFILL_LENGTH = 4
"""How many records refill an empty front. It is small, as every key may need it in one entry."""
MAX_CACHED = 16_384

_HAS_OVERFLOW, _HAS_POSITION = 1, 2
_OVERFLOW_PAGE_ROWS = 64

Records: TypeAlias = Sequence[tuple[int, int]]
"""The rank and the key's hash of each."""


def hash_keys(keys: Sequence[str]) -> bytes:
    hashes = {key: blake2b(key.encode(), digest_size=KEY_BYTES).digest() for key in set(keys)}
    hashes[""] = NO_KEY
    return b"".join(map(hashes.__getitem__, keys))


def keyed_records(spans: Iterable[Span]) -> Records:
    """Those that have a key, ranked by offset alone."""
    return [
        (offset, key)
        for span in spans
        for offset, key in enumerate(span.key_hashes(), span.first)
        if key
    ]


class LeasePosition(NamedTuple):
    """Where a record stands in the order of leases. The least is next."""

    minus_priority: int
    turn: int
    offset: int


@dataclass(slots=True)
class KeyQueue:
    head: int | None
    """None once the queue is empty, and gone."""
    front: list[int]
    """The lowest ranks behind the head, ascending. It is empty only if there are none."""
    has_overflow: bool = False
    position: LeasePosition | None = None
    """Where `lease_order` has listed its head, if it has."""

    def encode(self) -> bytes:
        flags = self.has_overflow * _HAS_OVERFLOW | bool(self.position) * _HAS_POSITION
        numbers = (*(self.position or ()), self.head, *self.front)
        return struct.pack(f">B{len(numbers)}q", flags, *numbers)

    @staticmethod
    def decode(encoded: bytes) -> "KeyQueue":
        flags, *numbers = struct.unpack(f">B{len(encoded) // 8}q", encoded)
        count = len(LeasePosition._fields) if flags & _HAS_POSITION else 0
        head, *front = numbers[count:]
        position = LeasePosition._make(numbers[:count]) if count else None
        return KeyQueue(head, front, bool(flags & _HAS_OVERFLOW), position)


def new_cache(store: Store) -> RowCache[KeyQueue]:
    return RowCache(store, KEY_QUEUES, KeyQueue.encode, KeyQueue.decode, MAX_CACHED, _front_factor)


def _front_factor(key: int) -> int:
    return 1 if key else UNKEYED_FRONT_FACTOR


class KeyQueues:
    """One set of queues. Each change returns those that it touched, by key."""

    __slots__ = ("_cache", "_owner", "_store")

    def __init__(self, store: Store, cache: RowCache[KeyQueue], owner: int) -> None:
        self._cache = cache
        self._store = store
        self._owner = owner

    def read(self, keys: Collection[int]) -> dict[int, KeyQueue]:
        return self._cache.read(self._owner, keys)

    def write(self, queues: dict[int, KeyQueue]) -> None:
        """Store a change to queues that were just read."""
        live: dict[int, KeyQueue | None] = {}
        for key, queue in queues.items():
            if queue.has_overflow and not queue.front:
                self._refill(key, queue)
            live[key] = None if queue.head is None else queue
        self._cache.write(self._owner, live)

    def add(self, records: Records, *, may_overtake_head: bool) -> dict[int, KeyQueue]:
        queues = self.read({key for _, key in records})
        overflow, unkeyed_length = [], FRONT_LENGTH * UNKEYED_FRONT_FACTOR
        for rank, key in records:
            queue = queues.get(key)
            if queue is None or queue.head is None:
                queues[key] = KeyQueue(rank, [])
                continue
            if may_overtake_head and rank < queue.head:
                queue.head, rank = rank, queue.head
            is_behind_front = queue.has_overflow and rank > queue.front[-1]
            insort(queue.front, rank)
            if is_behind_front or len(queue.front) > (FRONT_LENGTH if key else unkeyed_length):
                overflow.append(((self._owner, key, queue.front.pop()), b""))
                queue.has_overflow = True
        self._store.put_many(KEY_OVERFLOW, overflow)
        self.write(queues)
        return queues

    def remove(self, records: Records) -> dict[int, KeyQueue]:
        queues = self.read({key for _, key in records})
        headless, overflow = [], []
        for rank, key in records:
            queue = queues[key]
            if rank == queue.head:
                headless.append(key)
            elif queue.front and rank <= queue.front[-1]:
                del queue.front[bisect_left(queue.front, rank)]
            else:
                overflow.append((self._owner, key, rank))
        self._store.delete_many(KEY_OVERFLOW, overflow)
        for key in headless:
            queue = queues[key]
            if queue.has_overflow and not queue.front:
                self._refill(key, queue)
            queue.head = queue.front.pop(0) if queue.front else None
        self.write(queues)
        return queues

    def behind_head(self, key: int, queue: KeyQueue) -> Iterator[int]:
        """Yield the ranks of a queue in order, but for the first."""
        yield from queue.front
        if queue.has_overflow:
            rows = self._store.walk(KEY_OVERFLOW, (self._owner, key), _OVERFLOW_PAGE_ROWS)
            yield from (rank for (_, _, rank), _ in rows)

    def _refill(self, key: int, queue: KeyQueue) -> None:
        rows = self._store.scan(KEY_OVERFLOW, (self._owner, key), limit=REFILL_LENGTH)
        self._store.delete_many(KEY_OVERFLOW, [row for row, _ in rows])
        queue.front = [rank for (_, _, rank), _ in rows]
        queue.has_overflow = len(rows) == REFILL_LENGTH
