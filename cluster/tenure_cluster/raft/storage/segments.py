"""The journal's files: numbered segments, of which only the last is written.

When a segment is full the next is created, with a header that records where the full one ends.
Only then is the full one sealed. So no segment can go missing unnoticed: a gap shows in the
numbers, a missing last segment leaves a sealed one at the end, and a missing first segment leaves
a journal that does not reach back to the database.

`write` and `remove` wait for the disk, and each may run on a thread of its own. Reading and
trimming use only the marks, which learn of a frame when `mark_written` is called after its write.
"""

import math
import random
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tenure_cluster.raft.entries import ORIGIN, Entry, HardState, Integrity, Position
from tenure_cluster.raft.errors import JournalDamagedError
from tenure_cluster.raft.storage.disk import Disk
from tenure_cluster.raft.storage.marks import Mark, Marks
from tenure_cluster.raft.storage.segment import (
    FIRST_FRAME_AT,
    SALT_BYTES,
    Frame,
    Header,
    Kind,
    Segment,
    command_offsets,
    frame_bytes,
)
from tenure_proto._files import FileOffset

_NAME = re.compile(r"([0-9]{10})\.segment")
_BARE_FRAME_BYTES = frame_bytes(())
_MAX_LARGE_ENTRIES = 16_384
"""Past this the older half is forgotten, and the machine makes its own copies of those."""


class Segments:
    """Call `create`, or run `replay` to its end, before anything else."""

    def __init__(
        self,
        disk: Disk,
        directory: Path,
        segment_bytes: int,
        rng: random.Random,
        large_entry_bytes: float = math.inf,
    ) -> None:
        self.directory = directory
        self.large_entries: dict[Position, FileOffset] = {}
        """Where their commands are. It holds none that a trim has found saved."""
        self.hard_state = HardState(0, False, Integrity.EMPTY)
        self.dropped_frame = False
        """Whether `replay` found the last frame broken."""
        self._disk = disk
        self._segment_bytes = segment_bytes
        self._rng = rng
        self._large_entry_bytes = large_entry_bytes
        self._last = ORIGIN
        self._marks = Marks()
        self._unmarked: list[tuple[Kind, Mark, Position]] = []
        self._unmarked_entries: dict[Position, FileOffset] = {}
        self._first_number = 1
        self._open: Segment | None = None
        self._end = 0
        """The offset in the last segment at which the next frame goes."""

    @property
    def base(self) -> Position:
        return self._marks.first.previous

    def create(self, state: HardState, base: Position) -> None:
        self.hard_state, self._last = state, base
        self._disk.make_directory(self.directory)
        self._begin_segment(1, 0)
        self.mark_written()

    def replay(self) -> Iterator[Frame]:
        """Check every byte, and yield the frames in order."""
        numbers = self._numbers()
        self._first_number = numbers[0]
        self._drop_from_cache(numbers[-1])
        for number in numbers:
            segment = Segment(self._disk, self._path(number))
            before, self._open = self._open, segment
            if before is not None:
                with closing(before):
                    self._check_link(before, segment)
            sealed = yield from self._replay_segment(number)
        if sealed:
            raise JournalDamagedError(f"{self._path(numbers[-1] + 1)} is missing")
        if self._tail.is_torn(self._end):
            self.dropped_frame = True
            if not self._tail.is_unfinished(self._end):
                integrity = max(self.hard_state.integrity, Integrity.TORN)
                self.hard_state = self.hard_state._replace(integrity=integrity)
            self._roll(0)
            self.mark_written()

    def fits(self, size: int) -> bool:
        """Whether a frame of this size needs no new segment."""
        return self._end + size + _BARE_FRAME_BYTES <= self._tail.header.size

    def write(
        self, kind: Kind, state: HardState, previous: Position, entries: Sequence[Entry]
    ) -> None:
        """Make one frame durable."""
        size = frame_bytes(entries)
        if not self.fits(size):
            self._roll(size)
        self._tail.write(self._end, kind, state, previous, entries)
        self._note_frame(kind, previous, entries[-1].position if entries else previous)
        if size >= self._large_entry_bytes:
            for entry, offset in zip(entries, command_offsets(self._end, entries), strict=True):
                self._note_command(entry.position, offset, len(entry.command))
        self.hard_state = state
        self._end += size

    def mark_written(self) -> None:
        """Let `read` and `trim` see the frames that have been written."""
        for kind, mark, last in self._unmarked:
            self._marks.add(kind, mark, last)
        self._unmarked.clear()
        self.large_entries |= self._unmarked_entries
        self._unmarked_entries = {}
        if len(self.large_entries) > _MAX_LARGE_ENTRIES:
            self.large_entries = dict(list(self.large_entries.items())[_MAX_LARGE_ENTRIES // 2 :])

    def read(self, first: int, last: int) -> Iterator[Entry]:
        """Yield entries from `first` on: at least one, and none after `last`."""
        mark, end_index = self._marks.find(first)
        last = min(last, end_index)
        with closing(self._reopen(mark.number)) as segment:
            offset, reached = mark.offset, mark.previous.index
            while reached < last:
                frame = segment.frame(offset)
                for slot in frame.slots:
                    if first <= slot.position.index <= last:
                        yield segment.entry(slot)
                offset, reached = frame.end, frame.last.index

    def trim(self, saved_index: int, wanted_index: int, hold_bytes: int) -> None:
        """Give up the segments that hold nothing after `saved_index`.

        Those with entries after `wanted_index` stay, as far as `hold_bytes` allows.
        """
        self.large_entries = {
            position: at
            for position, at in self.large_entries.items()
            if position.index > saved_index
        }
        marks = self._marks
        oldest_held = marks.newest.number - hold_bytes // self._segment_bytes
        wanted = max(marks.segment_after(wanted_index), oldest_held)
        marks.drop_before(min(marks.segment_after(saved_index), wanted))

    def take_unused(self) -> range:
        """The numbers of the segments that have been given up since the last call."""
        unused = range(self._first_number, self._marks.first.number)
        self._first_number = unused.stop
        return unused

    def remove(self, numbers: range, *, evict: bool = False) -> None:
        """A file that the machine has linked to lives on. `evict` frees its page cache anyway."""
        for number in numbers:
            if evict:
                with closing(self._disk.open(self._path(number))) as file:
                    file.evict()
            self._disk.remove(self._path(number))
            # One at a time, or a power cut could leave a gap that looks like damage.
            self._disk.flush_directory(self.directory)

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    @property
    def _tail(self) -> Segment:
        assert self._open is not None
        return self._open

    def _path(self, number: int) -> Path:
        return self.directory / f"{number:010}.segment"

    def _reopen(self, number: int) -> Segment:
        try:
            return Segment(self._disk, self._path(number))
        except FileNotFoundError:
            raise JournalDamagedError(f"{self._path(number)} is missing") from None

    def _numbers(self) -> list[int]:
        names = self._disk.names(self.directory) if self._disk.exists(self.directory) else []
        numbers = [int(match[1]) for match in map(_NAME.fullmatch, names) if match]
        if not numbers:
            raise JournalDamagedError(f"the journal {self.directory} is missing")
        for expected, number in enumerate(numbers, numbers[0]):
            if number != expected:
                raise JournalDamagedError(f"{self._path(expected)} is missing")
        return numbers

    def _drop_from_cache(self, number: int) -> None:
        """Make the last segment the same in the page cache as on the disk.

        What a killed process wrote may be in the cache alone, and so may what it failed to flush.
        """
        with closing(Segment(self._disk, self._path(number))) as segment:
            segment.flush()
            segment.evict()
        self._disk.flush_directory(self.directory)

    def _replay_segment(self, number: int) -> Generator[Frame, None, bool]:
        """Yield a segment's frames, and return whether it is sealed."""
        segment = self._tail
        if segment.header.number != number:
            raise segment.damaged(f"it was written as segment {segment.header.number}")
        self._end = FIRST_FRAME_AT
        for frame in segment.whole_frames():
            if frame.kind is Kind.SEAL:
                return True
            follows_another = frame.offset == FIRST_FRAME_AT and number > self._first_number
            if follows_another and frame.previous != self._last:
                raise segment.damaged("it does not continue the segment before it")
            self._note_frame(frame.kind, frame.previous, frame.last)
            for slot in frame.slots:
                self._note_command(slot.position, slot.offset, slot.size)
            self.mark_written()
            self.hard_state, self._end = frame.hard_state, frame.end
            yield frame
        if self._end == FIRST_FRAME_AT:
            raise segment.damaged("its first frame fails its checksum")
        return False

    def _check_link(self, before: Segment, after: Segment) -> None:
        """Check that `after` continues `before`, and write the seal if a crash prevented it."""
        if self._end != after.header.previous_end:
            raise before.damaged(f"the frame at byte {self._end} fails its checksum")
        try:
            sealed = before.frame(self._end).kind is Kind.SEAL
        except JournalDamagedError:
            sealed = False
        if not sealed:
            before.write(self._end, Kind.SEAL, self.hard_state, self._last)

    def _note_frame(self, kind: Kind, previous: Position, last: Position) -> None:
        """Note the frame that is at `_end`, for `mark_written`."""
        self._unmarked.append((kind, Mark(previous, self._tail.header.number, self._end), last))
        self._last = last

    def _note_command(self, position: Position, offset: int, size: int) -> None:
        if size >= self._large_entry_bytes:
            self._unmarked_entries[position] = FileOffset(self._tail.path, offset)

    def _roll(self, room_bytes: int) -> None:
        """Continue in a new segment, with room for a frame of `room_bytes`."""
        before, end = self._tail, self._end
        self._begin_segment(before.header.number + 1, room_bytes)
        with closing(before):
            before.write(end, Kind.SEAL, self.hard_state, self._last)

    def _begin_segment(self, number: int, room_bytes: int) -> None:
        size = max(self._segment_bytes, FIRST_FRAME_AT + room_bytes + 2 * _BARE_FRAME_BYTES)
        header = Header(number, size, self._rng.randbytes(SALT_BYTES), self._end)
        self._open = Segment.create(
            self._disk, self._path(number), header, self.hard_state, self._last
        )
        self._end = FIRST_FRAME_AT
        self._note_frame(Kind.APPEND, self._last, self._last)
        self._end += _BARE_FRAME_BYTES
