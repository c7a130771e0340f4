"""One stream's records on this shard, stored in the batches that they came in.

The log holds the offsets from `state.first` up to `state.end`, without gaps. Each batch has two
rows: its bytes, and an extent that describes it. Grants and retention work from the extents, so
only deliveries and reads touch payloads.

Rows below `state.first` are records that retention has passed but that are still needed. They
are read like any others; `aside` decides how long they stay.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, repeat
from operator import add

from tenure_broker.log.batch_cache import BatchCache, DecodedBatch, NewBatch
from tenure_broker.log.batch_store import BatchStore
from tenure_broker.storage.schema import DELAYED_BATCHES, EXTENTS
from tenure_broker.storage.store import Store
from tenure_proto.batches import has_controls
from tenure_proto.v1.records_pb2 import Batch, Chunk, Position
from tenure_proto.v1.state_pb2 import Extent, ShardState, StreamState

RECORD_BYTES = 160
HEADER_BYTES = 16
"""Upper bounds on what a PollResponse adds to a record and to a header, beside their own bytes."""


def running_totals(batch: Batch) -> list[int]:
    """Return the prefix sums, from 0, of the records' sizes as a delivery counts them."""
    sizes: Iterable[int] = map(add, batch.payload_sizes, repeat(RECORD_BYTES))
    for texts in (batch.keys, batch.ids):
        if texts:
            sizes = map(add, sizes, map(len, map(str.encode, texts)))
    if batch.headers:
        sizes = map(add, sizes, (_header_bytes(each.pairs) for each in batch.headers))
    return list(accumulate(sizes, initial=0))


def _header_bytes(pairs: Sequence[str]) -> int:
    return len("".join(pairs).encode()) + HEADER_BYTES * (len(pairs) // 2)


def _has_lasting_controls(batch: Batch) -> bool:
    """Whether it has any control but `unique`, which matters only as it is appended."""
    return has_controls(batch) and bool(
        batch.priorities or batch.expire_in_ms or batch.expire_at_ms or batch.due_at_ms
    )


def delivery_bytes(extent: Extent, first: int, end: int) -> int:
    return extent.totals[end - extent.first] - extent.totals[first - extent.first]


class Log:
    __slots__ = ("_batches", "_cache", "_store", "state", "stream_id")

    def __init__(
        self, store: Store, batches: BatchStore, cache: BatchCache, state: StreamState
    ) -> None:
        self.state = state
        self._batches = batches
        self._cache = cache
        self._store = store
        self.stream_id = state.info.id

    @property
    def size_bytes(self) -> int:
        return self.state.end_bytes - self.state.first_bytes

    # Writing

    def append(
        self,
        batch: Batch,
        encoded: bytes,
        totals: Sequence[int],
        now: ShardState,
        *,
        is_in_entry: bool,
    ) -> None:
        state = self.state
        first, size_bytes = state.end, len(encoded)
        end = first + len(totals) - 1
        state.latest_wall_ms = max(state.latest_wall_ms, now.wall_ms)
        extent = Extent(
            first=first,
            end=end,
            time_ms=now.time_ms,
            wall_ms=now.wall_ms,
            latest_wall_ms=state.latest_wall_ms,
            bytes_before=state.end_bytes,
            size_bytes=size_bytes,
            totals=totals,
        )
        self.put(extent, encoded, is_in_entry=is_in_entry)
        self._cache.add_newest(self.stream_id, NewBatch(extent, encoded))
        if any(batch.delays_ms) or _has_lasting_controls(batch):
            self._store.put(DELAYED_BATCHES, (self.stream_id, extent.end))
            state.delaying_end = extent.end
            if has_controls(batch) and batch.priorities:
                state.prioritized_end = extent.end
        if state.first == first:
            state.oldest_end, state.oldest_time_ms = end, now.time_ms
        state.end = end
        state.end_bytes += size_bytes

    def trim(self, oldest: Extent) -> None:
        """Remove the oldest batch from the log."""
        state = self.state
        assert oldest.first == state.first
        self.delete(oldest)
        self._store.delete(DELAYED_BATCHES, (self.stream_id, oldest.end))
        state.first = oldest.end
        state.first_bytes += oldest.size_bytes
        if state.first < state.end:
            following = self.extent(state.first)
            state.oldest_end, state.oldest_time_ms = following.end, following.time_ms

    def put(self, extent: Extent, encoded: bytes, *, is_in_entry: bool = False) -> None:
        self.update(extent)
        self._batches.put((self.stream_id, extent.end), encoded, is_in_entry=is_in_entry)

    def update(self, extent: Extent) -> None:
        self._store.put(EXTENTS, (self.stream_id, extent.end), extent.SerializeToString())

    def delete(self, extent: Extent) -> None:
        self._store.delete(EXTENTS, (self.stream_id, extent.end))
        self._batches.delete([(self.stream_id, extent.end)])

    # Reading

    def extents(self, first: int, end: int) -> Iterator[Extent]:
        """Yield the extents that cover a range of records, all of which must be stored."""
        while first < end and (batch := self._newest(first)):
            yield batch.extent
            first = batch.extent.end
        if first >= end:
            return
        for _, encoded in self._store.rows(EXTENTS, (self.stream_id,), (first + 1,)):
            extent = Extent.FromString(encoded)
            if extent.first > first:
                break
            yield extent
            first = extent.end
            if first >= end:
                return
        raise self._store.damaged(f"offset {first} of stream {self.state.info.name} is missing")

    def extent(self, offset: int) -> Extent:
        batch = self._newest(offset)
        return batch.extent if batch else next(self.extents(offset, offset + 1))

    def next_extent(self, offset: int) -> Extent | None:
        """Return the first extent that holds or follows an offset."""
        for _, encoded in self._store.rows(EXTENTS, (self.stream_id,), (offset + 1,)):
            return Extent.FromString(encoded)
        return None

    def may_have_delays(self, extent: Extent) -> bool:
        key = (self.stream_id, extent.end)
        may_have = extent.end <= self.state.delaying_end
        return may_have and self._store.get(DELAYED_BATCHES, key) is not None

    def next_to_classify(self, offset: int) -> Extent:
        """Return the first batch of DELAYED_BATCHES that holds or follows an offset. One exists."""
        for (_, end), _ in self._store.rows(DELAYED_BATCHES, (self.stream_id,), (offset + 1,)):
            return self.extent(end - 1)
        raise self._store.damaged(f"a row of {DELAYED_BATCHES.name} is missing")

    def decode(self, extent: Extent) -> DecodedBatch:
        key = (self.stream_id, extent.first, extent.end)
        return self._cache.decoded(key, lambda: self._encoded(extent))

    def keys(self, extent: Extent, first: int, end: int) -> list[str]:
        """The keys of some of an extent's records."""
        keys = self.decode(extent).batch.keys
        return keys[first - extent.first : end - extent.first] or [""] * (end - first)

    def slice(self, extent: Extent, first: int, end: int) -> bytes:
        """Return an encoded batch of some of an extent's records."""
        if first == extent.first and end == extent.end:
            return self._encoded(extent)
        return self.decode(extent).slice(first - extent.first, end - extent.first)

    def chunk(self, extent: Extent, first: int, end: int) -> Chunk:
        batch = self.slice(extent, first, end)
        return Chunk(first_offset=first, published_at_ms=extent.wall_ms, batch=batch)

    def _encoded(self, extent: Extent) -> bytes:
        batch = self._newest(extent.first)
        return batch.encoded if batch else self._batches.get((self.stream_id, extent.end))

    def _newest(self, first: int) -> NewBatch | None:
        """The batch in memory that begins at an offset. Those kept aside are only in the store."""
        if first < self.state.first:
            return None
        return self._cache.newest.get((self.stream_id, first))

    # Searching

    def offset_at(self, position: Position, first: int) -> int:
        """Find a position among the records from `first` on. An explicit offset is left as is."""
        match position.WhichOneof("at"):
            case "offset":
                return position.offset
            case "time_ms":
                return self.offset_at_time(position.time_ms, first)
            case "new":
                return self.state.end
            case _:
                return first

    def offset_at_time(self, wall_ms: int, first: int) -> int:
        """Return the first offset, from `first` on, published at or after a wall-clock time."""
        # A binary search needs sorted times, but a wall clock can step back. So it searches
        # `latest_wall_ms`, the running maximum. If that maximum was set by a batch that has since
        # been trimmed, it says nothing about the rest, and their own times are searched instead.
        oldest = self.next_extent(first)
        by_maximum = oldest is None or oldest.latest_wall_ms < wall_ms or oldest.wall_ms >= wall_ms

        def has_reached(offset: int) -> bool:
            extent = self.next_extent(offset)
            if extent is None:
                return True
            return (extent.latest_wall_ms if by_maximum else extent.wall_ms) >= wall_ms

        return first + bisect_left(range(first, self.state.end), True, key=has_reached)
