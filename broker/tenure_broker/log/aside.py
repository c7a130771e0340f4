"""Records that retention has passed, but that are kept aside because they are still needed.

They are stored as batches below the log's first offset, where subscribers do not see them. Such
a batch stays for as long as either of these holds:

- A group needs one of its records. `Extent.needed` is the reference count: one for each record
  in each group that has not yet acked or discarded it.
- It is *reserved* for groups that do not exist yet. These are records that were published with a
  delay, and whose age, counted from when they fall due, is still below the stream's limit.

Two totals let retention bound all this by the stream's `max_bytes`:

    waiting_bytes   = the size of the batches with `Extent.waiting` > 0
    reserved_bytes  = the size of the batches that are reserved

`Extent.waiting` counts the references that are not dead letters. It is unset in batches that were
kept for dead letters alone, so that a redrive cannot fill the stream.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from tenure_broker.log.log import Log
from tenure_broker.log.ranges import Range, union
from tenure_broker.storage.schema import RESERVATIONS
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import Extent


class Reservation(NamedTuple):
    """Consecutive records that fall due at the same time."""

    first: int
    end: int
    due_ms: int


class Aside:
    __slots__ = ("_log", "_state", "_store")

    def __init__(self, store: Store, log: Log) -> None:
        self._store = store
        self._log = log
        self._state = log.state

    def trim(
        self,
        oldest: Extent,
        dead: Sequence[Range],
        waiting: Sequence[Range],
        reservations: Sequence[Reservation],
    ) -> None:
        """Trim the log's oldest batch, but keep these of its records.

        `dead` and `waiting` hold the ranges of all groups, so they may overlap.
        """
        reserved = {(each.first, each.end) for each in reservations}
        pieces, batches = [], []
        for first, end in _cut([*dead, *waiting], reserved):
            batches.append(self._log.slice(oldest, first, end))
            piece = Extent(
                first=first,
                end=end,
                wall_ms=oldest.wall_ms,
                latest_wall_ms=oldest.latest_wall_ms,
                size_bytes=len(batches[-1]),
                totals=oldest.totals[first - oldest.first : end - oldest.first + 1],
                waiting=0 if waiting or reserved else None,
            )
            if self._store.version >= 2:
                piece.time_ms = oldest.time_ms
            if (first, end) in reserved:
                piece.reserved = True
                self._state.reserved_bytes += piece.size_bytes
            pieces.append(piece)
        for piece, records in _overlaps(pieces, dead):
            self._add(piece, needed=records, waiting=0)
        for piece, records in _overlaps(pieces, waiting):
            self._add(piece, needed=records, waiting=records)
        self._log.trim(oldest)
        for piece, encoded in zip(pieces, batches, strict=True):
            self._log.put(piece, encoded)
        if reservations:
            keys = [(self._log.stream_id, each.due_ms, each.end) for each in reservations]
            self._store.put_many(RESERVATIONS, [(key, b"") for key in keys])

    def count(self, ranges: Iterable[Range], *, needed: int = 0, waiting: int = 0) -> None:
        """Add 1 or -1 to the counts for each of these records, all of which are kept aside."""
        for first, end in ranges:
            extents = list(self._log.extents(first, end))
            for extent, records in _overlaps(extents, [(first, end)]):
                self._add(extent, needed * records, waiting * records)
                self._write(extent)

    # Reservations

    def is_reserved(self, offset: int) -> bool:
        extent = self._log.next_extent(offset) if self._state.reserved_bytes else None
        return extent is not None and extent.first <= offset and extent.reserved

    def earliest_reserved_due_ms(self) -> int:
        """There must be a reservation."""
        _, due_ms, _ = self._earliest_reservation()
        return due_ms

    def end_earliest_reservation(self) -> Extent:
        """Return its batch, which stays only if a group needs it."""
        key = _, _, end = self._earliest_reservation()
        self._store.delete(RESERVATIONS, key)
        extent = self._log.extent(end - 1)
        extent.reserved = False
        self._state.reserved_bytes -= extent.size_bytes
        self._write(extent)
        return extent

    def _earliest_reservation(self) -> tuple[int, int, int]:
        for key, _ in self._store.rows(RESERVATIONS, (self._log.stream_id,)):
            return key
        raise self._store.damaged(f"a row of {RESERVATIONS.name} is missing")

    # One batch

    def _add(self, extent: Extent, needed: int, waiting: int) -> None:
        extent.needed += needed
        if extent.HasField("waiting"):
            was_waiting = extent.waiting > 0
            extent.waiting += waiting
            self._state.waiting_bytes += ((extent.waiting > 0) - was_waiting) * extent.size_bytes

    def _write(self, extent: Extent) -> None:
        if extent.needed or extent.reserved:
            self._log.update(extent)
        else:
            self._log.delete(extent)


def _cut(needed: Sequence[Range], reserved: set[Range]) -> list[Range]:
    """Cover all the ranges with as few pieces as possible, each reserved one being a piece."""
    covered = union([*needed, *reserved])
    gaps = {end for _, end in covered}
    bounds = sorted({offset for each in (*covered, *reserved) for offset in each})
    return [(first, end) for first, end in pairwise(bounds) if first not in gaps]


def _overlaps(extents: Sequence[Extent], ranges: Iterable[Range]) -> Iterator[tuple[Extent, int]]:
    """For each range, yield the ascending extents that it overlaps, and by how many records."""
    for first, end in ranges:
        for index in range(bisect_right(extents, first, key=attrgetter("end")), len(extents)):
            extent = extents[index]
            if extent.first >= end:
                break
            yield extent, min(end, extent.end) - max(first, extent.first)
