"""A sparse index of the journal's frames, kept in memory.

Truncating the log erases nothing: a later frame just names an earlier `previous`. So there is a
mark at the start of each segment, at each truncation and every 256 KiB. A truncation drops the
marks that it supersedes, so that

    marks[i].previous.index < marks[i + 1].previous.index

and entry n is found by reading on from the last mark with previous.index < n.
"""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from tenure_cluster.raft.entries import ORIGIN, Position
from tenure_cluster.raft.storage.segment import Kind
from tenure_proto.units import KIB

_MARK_EVERY_BYTES = 256 * KIB


class Mark(NamedTuple):
    """A frame's place. Entries after `previous` are read from here, as far as the next mark."""

    previous: Position
    number: int
    """Of the segment."""
    offset: int


class Marks:
    def __init__(self) -> None:
        self._marks: list[Mark] = []
        self._last = ORIGIN

    @property
    def first(self) -> Mark:
        return self._marks[0]

    @property
    def newest(self) -> Mark:
        return self._marks[-1]

    def add(self, kind: Kind, mark: Mark, last: Position) -> None:
        """Take the journal's next frame, which is at `mark` and ends the log at `last`."""
        marks = self._marks
        if kind is Kind.RESET:
            marks.clear()
        if (
            not marks
            or mark.previous != self._last
            or mark.number != marks[-1].number
            or mark.offset - marks[-1].offset >= _MARK_EVERY_BYTES
        ):
            del marks[bisect_left(marks, mark.previous.index, key=_previous_index) :]
            marks.append(mark)
        self._last = last

    def find(self, index: int) -> tuple[Mark, int]:
        """The mark from which an entry is read, and the last entry to read from there."""
        at = bisect_left(self._marks, index, key=_previous_index)
        end = self._marks[at].previous if at < len(self._marks) else self._last
        return self._marks[at - 1], end.index

    def segment_after(self, index: int) -> int:
        """The number of the segment where the entries after `index` begin."""
        return self._marks[max(bisect_right(self._marks, index, key=_previous_index) - 1, 0)].number

    def drop_before(self, number: int) -> None:
        del self._marks[: bisect_left(self._marks, number, key=lambda mark: mark.number)]


def _previous_index(mark: Mark) -> int:
    return mark.previous.index
