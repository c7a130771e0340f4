"""A replica's Raft log and hard state.

Changes are made in memory. A flush is a job that writes all changes so far as one frame, which a
crash keeps or loses whole. One flush runs at a time, and the log may change meanwhile: `changes`
counts the changes, and `durable_changes` is what it was when the last finished flush was taken.
The log holds the entries after `base`, up to `last`; earlier ones are in the database.

    base.index <= durable_index <= last.index
    durable_changes == changes  =>  durable_index == last.index, and the hard state is on disk

Memory holds the first position of each term, so the term of any entry is known without a read.
It also holds the newest entries, which include all those after `durable_index`. Older entries are
read back from the segments.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tenure_cluster.raft.configuration import Configuration, is_configuration
from tenure_cluster.raft.entries import ORIGIN, Entry, HardState, Integrity, Position
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.storage.segment import Kind, frame_bytes
from tenure_cluster.raft.storage.segments import Segments
from tenure_proto._files import FileOffset
from tenure_proto.units import KIB

_MAX_QUICK_FRAME_BYTES = 256 * KIB
_index = attrgetter("index")


class LoggedConfiguration(NamedTuple):
    index: int  # type: ignore[assignment]
    configuration: Configuration


class Journal:
    """With no `segments` nothing is stored, and memory holds all that has not been trimmed."""

    def __init__(self, segments: Segments | None, cache_bytes: int) -> None:
        self.hard_state = HardState(0, False, Integrity.INTACT)
        self.base = ORIGIN
        """The position before the first entry that can be read. The database includes it."""
        self.last = ORIGIN
        self.durable_index = 0
        """The entries up to here are on disk as they are in memory."""
        self.configurations: list[LoggedConfiguration] = []
        """Those in the log that the database may not have saved, in order."""
        self.changes = self.durable_changes = 0
        self._taken_changes = 0
        self._taken_index = 0
        """What `durable_index` becomes when the flush that is running ends."""
        self._last_state_change = 0
        """The value of `changes` at the last change of the hard state, or reset."""
        self._next_kind = Kind.APPEND
        self._segments = segments
        self._term_starts = [ORIGIN]
        self._recent: deque[Entry] = deque()
        """The newest entries, ending at `last`."""
        self._recent_bytes = 0
        self._cache_bytes = cache_bytes
        if segments is not None:
            self._replay(segments)

    @property
    def directory(self) -> Path | None:
        return self._segments.directory if self._segments else None

    @property
    def dropped_frame(self) -> bool:
        """Whether its last frame was broken when it was opened."""
        return self._segments is not None and self._segments.dropped_frame

    @property
    def dirty(self) -> bool:
        """Whether there are changes that no flush has taken."""
        return self.changes > self._taken_changes

    @property
    def state_is_durable(self) -> bool:
        """Whether the hard state and the last reset are on disk, whatever entries are not."""
        return self.durable_changes >= self._last_state_change

    def term_at(self, index: int) -> int:
        assert self.base.index <= index <= self.last.index
        starts = self._term_starts
        if index >= starts[-1].index:
            return starts[-1].term
        return starts[bisect_right(starts, index, key=_index) - 1].term

    def position(self, index: int) -> Position:
        return Position(self.term_at(index), index)

    def holds(self, position: Position) -> bool:
        term, index = position
        return self.base.index <= index <= self.last.index and self.term_at(index) == term

    def read(self, first: int, max_bytes: int) -> list[Entry]:
        """Return entries from `first` on: at least one, and more only within `max_bytes`."""
        assert self.base.index < first <= self.last.index
        batch: list[Entry] = []
        for entry in self._entries_from(first):
            max_bytes -= entry.weight
            if batch and max_bytes < 0:
                break
            batch.append(entry)
        return batch

    def find_configurations(self, saved_index: int) -> None:
        """Fill `configurations` after a start, from the entries that the database lacks."""
        index = max(saved_index, self.base.index)
        while index < self.last.index:
            for entry in self._entries_from(index + 1):
                self._note_configuration(entry)
                index = entry.index

    def stored_at(self, position: Position) -> FileOffset | None:
        """Where a large entry's command is on disk, from its flush until it has been saved."""
        # An entry that was truncated and has come back is still listed, in a segment that may go.
        if self._segments is None or position.index > self.durable_index:
            return None
        return self._segments.large_entries.get(position)

    def set_hard_state(self, state: HardState) -> None:
        if state != self.hard_state:
            self.hard_state = state
            self._last_state_change = self.changes = self.changes + 1

    def append(self, entry: Entry) -> None:
        assert entry.index == self.last.index + 1 and entry.term >= self.last.term
        self._extend(entry.position)
        self._note_configuration(entry)
        self._recent.append(entry)
        self._recent_bytes += entry.weight
        self.changes += 1

    def truncate(self, index: int) -> None:
        """Drop the entries after `index`."""
        self.last = self.position(index)
        del self._term_starts[bisect_right(self._term_starts, index, key=_index) :]
        del self.configurations[bisect_right(self.configurations, index, key=_index) :]
        while self._recent and self._recent[-1].index > index:
            self._recent_bytes -= self._recent.pop().weight
        self.durable_index = min(self.durable_index, index)
        self._taken_index = min(self._taken_index, index)
        self.changes += 1

    def reset(self, base: Position) -> None:
        """Replace the whole log by an empty one that follows a snapshot."""
        self._start_at(base)
        self.durable_index = self._taken_index = base.index
        self._next_kind = Kind.RESET
        self._last_state_change = self.changes = self.changes + 1

    def take_flush(self) -> DiskJob:
        """The job that makes all changes so far durable. The one before it must be finished."""
        kind, self._next_kind = self._next_kind, Kind.APPEND
        self._taken_changes, self._taken_index = self.changes, self.last.index
        segments = self._segments
        if segments is None:
            return DiskJob(lambda: None, self._end_flush, quick=True)
        previous = self.position(self.durable_index)
        entries = list(self._entries_from(previous.index + 1))
        size = frame_bytes(entries)
        quick = size <= _MAX_QUICK_FRAME_BYTES and segments.fits(size)
        write = partial(segments.write, kind, self.hard_state, previous, entries)
        return DiskJob(write, self._end_flush, quick, size)

    def flush(self) -> None:
        """Write a frame on this thread, even an empty one."""
        self.take_flush().finish()

    def trim(self, saved_index: int, wanted_index: int, hold_bytes: int) -> None:
        """Drop entries up to `saved_index`, which the database has made durable.

        Those after `wanted_index` stay on disk for a slower member, up to `hold_bytes` of them.
        """
        if not self.state_is_durable:
            return  # The segments may not know of a reset yet.
        del self.configurations[: bisect_right(self.configurations, saved_index, key=_index)]
        while self._recent and self._recent[0].index <= saved_index:
            self._recent_bytes -= self._recent.popleft().weight
        if self._segments is None:
            self.base = self.position(saved_index)
        else:
            self._segments.trim(saved_index, wanted_index, hold_bytes)
            self.base = self._segments.base
        del self._term_starts[: bisect_right(self._term_starts, self.base.index, key=_index) - 1]

    def take_removal(self, *, evict: bool = False) -> DiskJob | None:
        """The job that removes the files of trimmed entries, if there are any."""
        if self._segments is None or not (unused := self._segments.take_unused()):
            return None
        return DiskJob(partial(self._segments.remove, unused, evict=evict))

    def close(self) -> None:
        if self._segments is not None:
            self._segments.close()

    def _end_flush(self, _: None) -> None:
        self.durable_index, self.durable_changes = self._taken_index, self._taken_changes
        if self._segments is None:
            return
        self._segments.mark_written()
        recent = self._recent
        while (
            recent
            and recent[0].index <= self.durable_index
            and self._recent_bytes - recent[0].weight >= self._cache_bytes
        ):
            self._recent_bytes -= recent.popleft().weight

    def _entries_from(self, first: int) -> Iterable[Entry]:
        count = self.last.index - first + 1
        if count <= len(self._recent):
            return map(self._recent.__getitem__, range(-count, 0))
        assert self._segments is not None
        return self._segments.read(first, self.durable_index)

    def _replay(self, segments: Segments) -> None:
        for frame in segments.replay():
            if frame.kind is Kind.APPEND and self.holds(frame.previous):
                self.truncate(frame.previous.index)
            else:
                # The log starts here: after a snapshot, or because earlier frames were trimmed.
                self._start_at(frame.previous)
            for slot in frame.slots:
                self._extend(slot.position)
        self.hard_state, self.base = segments.hard_state, segments.base
        self.durable_index = self.last.index
        self.changes = 0

    def _start_at(self, base: Position) -> None:
        self.base = self.last = base
        self._term_starts = [base]
        self.configurations.clear()
        self._recent.clear()
        self._recent_bytes = 0

    def _note_configuration(self, entry: Entry) -> None:
        if is_configuration(entry.command):
            configuration = Configuration.from_command(entry.command)
            self.configurations.append(LoggedConfiguration(entry.index, configuration))

    def _extend(self, position: Position) -> None:
        if position.term != self.last.term:
            self._term_starts.append(position)
        self.last = position
