"""The id index: a map from hashes to numbers, for a whole shard, that is written only in order.

Hashes are random, so one table of them would have a whole page rewritten for each new entry. This
is a log-structured merge tree of hash tables instead. Each level has 16 times the buckets of the
one above, chosen by the leading bits of the address, so each bucket has 16 children:

    depth 0        64 buckets    up to 32 thousand entries    in memory, and written at a save
    depth 1     1,024 buckets    up to half a million         a row for each bucket
    depth 2    16,384 buckets    up to 8 million              and so on, as needed

A new entry goes into the top level. While a level has too many, its next bucket in round robin is
spilled: emptied into its children. That is the only merge. It rewrites 17 neighbouring rows to move
about 1,000 entries, however large the index is. Removing an entry adds a tombstone, which takes the
same path down until the two meet and cancel.

A look-up visits one bucket on each level, and reads its row unless a cached filter rules the hash
out. Filters are cached as rows are read and written, so a start has nothing to rebuild.

A level's rows are first written in order, and stay until the whole index is empty. So one counter
says which must exist, and a missing row is noticed when it is read.

The sizes here decide what is stored, so they are part of the rules.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from tenure_broker.log.id_buckets import ADDRESS_BITS, Bucket, FilterCache, Hash
from tenure_broker.storage.budget import Budget
from tenure_broker.storage.schema import ID_BUCKETS, ID_DEEP
from tenure_broker.storage.store import Store
from tenure_broker.storage.tables import Table
from tenure_proto.v1.state_pb2 import ShardState

TOP_BITS = 6
LEVEL_BITS = 4
"""How many bits of an address choose the top bucket, and how many more each further level takes."""
BUCKET_ENTRIES = 512
"""The average in a full level. The bucket that has waited longest for its turn has twice that."""

_BUCKET_COST = 4
"""Deleting a bucket takes about as long as handling this many small rows."""


class IdIndex:
    def __init__(self, store: Store, shard: ShardState) -> None:
        self._store = store
        self._shard = shard
        self._state = shard.id_index
        self._filters = FilterCache()
        self._top = [Bucket() for _ in range(_bucket_count(0))]
        self._unsaved: set[int] = set()
        """The places of the top buckets that have changed."""
        if self._state.top_entries:
            self._load_top()

    def find(self, hashes: Mapping[str, Hash]) -> Iterator[tuple[str, int]]:
        """Yield each id with each number under its hash.

        Until they have met, a removed entry and its tombstone are both among them.
        """
        top, shift = self._top, _shift(0)
        for record_id, (address, fingerprint) in hashes.items():
            bucket = top[address >> shift]
            if fingerprint in bucket.fingerprints:
                for _, number in bucket.find((address, fingerprint)):
                    yield record_id, number
        for depth in range(1, len(self._state.levels) + 1):
            for place, ids in self._not_ruled_out(depth, hashes).items():
                bucket = self._read(depth, place)
                self._filters.put(depth, place, bucket.fingerprints)
                for record_id in ids:
                    for _, number in bucket.find(hashes[record_id]):
                        yield record_id, number

    def add(self, hashes: Collection[Hash], number: int) -> None:
        self._state.ids += len(hashes)
        self._insert(hashes, number)

    def remove(self, hashes: Collection[Hash], number: int) -> None:
        """Undo an `add`."""
        self._state.ids -= len(hashes)
        if self._state.ids:
            self._insert(hashes, ~number)
        else:
            self._clear()

    def save(self) -> None:
        for place in sorted(self._unsaved):
            if self._top[place]:
                self._store.put(ID_BUCKETS, (0, place), self._top[place].encode())
            else:
                self._store.delete(ID_BUCKETS, (0, place))
        self._unsaved.clear()

    def delete_unused_rows(self, budget: Budget) -> None:
        """Delete the rows of levels that are gone. If budget is left, there are no more."""
        unused = (len(self._state.levels) + 1,)
        for table in (ID_BUCKETS, ID_DEEP):
            while budget and (row := self._store.first(table, start=unused)):
                key, _ = row
                self._store.delete(table, key)
                budget.spend(_BUCKET_COST)

    # The top level

    def _load_top(self) -> None:
        for (_, place), row in self._store.rows(ID_BUCKETS, (0,)):
            self._top[place] = Bucket.decode(row)
        if sum(map(len, self._top)) != self._state.top_entries:
            raise self._store.damaged(f"a row of {ID_BUCKETS.name} is missing")

    def _insert(self, hashes: Collection[Hash], number: int) -> None:
        top, shift, added = self._top, _shift(0), 0
        for each in hashes:
            address, _ = each
            added += top[address >> shift].add(each, number)
            self._unsaved.add(address >> shift)
        self._state.top_entries += added
        while self._state.top_entries > _capacity(0):
            place = self._next_to_spill(0)
            bucket, top[place] = top[place], Bucket()
            self._unsaved.add(place)
            self._state.top_entries -= len(bucket)
            self._merge(1, bucket)

    def _clear(self) -> None:
        """Drop what is left when no id is: entries, and tombstones that have yet to meet them."""
        for place, bucket in enumerate(self._top):
            if bucket:
                self._top[place] = Bucket()
                self._unsaved.add(place)
        self._state.top_entries = 0
        if self._state.levels:
            del self._state.levels[:]
            self._filters = FilterCache()
            self._shard.has_garbage = True

    # The levels below it

    def _next_to_spill(self, depth: int) -> int:
        """The place of the bucket whose turn it is. This adds the level below, if need be."""
        if depth == len(self._state.levels):
            self._state.levels.add()
        return (self._state.levels[depth].merged >> LEVEL_BITS) % _bucket_count(depth)

    def _merge(self, depth: int, parent: Bucket) -> None:
        """Deal a spilled bucket's entries to its children, and then spill in turn."""
        level, shift = self._state.levels[depth - 1], _shift(depth)
        first = level.merged % _bucket_count(depth)
        places = range(first, first + (1 << LEVEL_BITS))
        children = {place: self._read(depth, place) for place in places}
        added = 0
        for hashed, number in parent:
            address, _ = hashed
            added += children[address >> shift].add(hashed, number)
        level.entries += added
        level.merged += len(children)
        for place, child in children.items():
            self._write(depth, place, child)
        while level.entries > _capacity(depth):
            place = self._next_to_spill(depth)
            bucket = self._read(depth, place)
            self._write(depth, place, Bucket())
            level.entries -= len(bucket)
            self._merge(depth + 1, bucket)

    def _not_ruled_out(self, depth: int, hashes: Mapping[str, Hash]) -> dict[int, list[str]]:
        """The ids that a level may have, by the places of their buckets."""
        filters, shift = self._filters.levels[depth], _shift(depth)
        ids = defaultdict(list)
        for record_id, (address, fingerprint) in hashes.items():
            fingerprints = filters.get(address >> shift)
            if fingerprints is None or fingerprint in fingerprints:
                ids[address >> shift].append(record_id)
        return ids

    def _read(self, depth: int, place: int) -> Bucket:
        if place >= self._state.levels[depth - 1].merged:
            return Bucket()
        return Bucket.decode(self._store.require(_table(depth), (depth, place)))

    def _write(self, depth: int, place: int, bucket: Bucket) -> None:
        self._store.put(_table(depth), (depth, place), bucket.encode())
        self._filters.put(depth, place, bucket.fingerprints)


def _table(depth: int) -> Table[tuple[int, int]]:
    return ID_BUCKETS if depth < 2 else ID_DEEP


def _bucket_count(depth: int) -> int:
    return 1 << TOP_BITS + LEVEL_BITS * depth


def _capacity(depth: int) -> int:
    return BUCKET_ENTRIES * _bucket_count(depth)


def _shift(depth: int) -> int:
    """An address shifted right by this is the place of its bucket."""
    return ADDRESS_BITS - TOP_BITS - LEVEL_BITS * depth
