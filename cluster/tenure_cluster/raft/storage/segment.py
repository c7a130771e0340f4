"""One file of the journal: a header, a frame for each flush, then zeros.

    preamble   magic, version, CRC
    header     number, size, salt, where the previous segment ends, CRC
    frame      head: salt, kind, hard state, previous position, sizes, the table's CRC, CRC
               table: the term, size and CRC of each command
               the commands

The file is allocated in full when it is created, and nothing is ever overwritten. A frame is
begun only once the one before it is durable. So a broken frame at the end may be a torn write, but
a broken frame with another after it is damage.

Telling the two apart means searching for a later frame. A frame begins with its segment's random
salt and its CRC is seeded with its offset, so no bytes inside a command can be taken for one.

A broken last frame may also be one that was acknowledged and then damaged. A disk writes each
sector whole or not at all, so a frame with a sector that is still blank was never flushed, and
never acknowledged. Commands can have blank sectors of their own, so the head counts those that are
not. Version 0.1.0 wrote the commands' size in that field, and reads it only as a bound.
"""

import errno
import struct
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import compress
from operator import attrgetter, not_
from pathlib import Path
from typing import NamedTuple

from tenure_cluster.raft.entries import Entry, HardState, Integrity, Position
from tenure_cluster.raft.errors import JournalDamagedError
from tenure_cluster.raft.storage.disk import Disk
from tenure_proto.formats import UnknownFormatError
from tenure_proto.units import MIB

VERSION = 1
SALT_BYTES = 8

_SECTOR_BYTES = 512
_BLANK_SECTOR = bytes(_SECTOR_BYTES)
_MAGIC = b"TenureJl"
_CRC = struct.Struct("<I")
# The preamble is the same in every version, so a newer file is not taken for a damaged one.
_PREAMBLE = struct.Struct("<8sI")
_HEADER = struct.Struct("<QQ8sQ")
_FRAME_HEAD = struct.Struct("<8sBQ?BQQIQI")
_TABLE_ROW = struct.Struct("<QII")

_HEADER_AT = _PREAMBLE.size + _CRC.size
_FRAME_HEAD_BYTES = _FRAME_HEAD.size + _CRC.size
FIRST_FRAME_AT = _HEADER_AT + _HEADER.size + _CRC.size
_command = attrgetter("command")


class Kind(IntEnum):
    APPEND = 1
    """Its entries replace whatever follows `previous`."""
    RESET = 2
    """The log starts again after `previous`, the last entry of a snapshot."""
    SEAL = 3
    """The journal continues in the next segment."""


class Header(NamedTuple):
    number: int
    size: int
    salt: bytes
    previous_end: int
    """Where the frames of the segment before this one end."""


class Slot(NamedTuple):
    """Where in the file an entry's command is."""

    position: Position
    offset: int
    size: int
    crc: int


class Frame(NamedTuple):
    kind: Kind
    hard_state: HardState
    previous: Position
    slots: list[Slot]
    offset: int
    end: int

    @property
    def last(self) -> Position:
        """Where the log ends after this frame."""
        return self.slots[-1].position if self.slots else self.previous


class _FrameHead(NamedTuple):
    """The fields of `_FRAME_HEAD`, in the order in which they are stored."""

    salt: bytes
    kind: int
    term: int
    voted: bool
    integrity: int
    previous_term: int
    previous_index: int
    entry_count: int
    filled_sectors: int
    """How many of the sectors that begin inside the table or the commands are not blank."""
    table_crc: int


def frame_bytes(entries: Sequence[Entry]) -> int:
    command_bytes = sum(map(len, map(_command, entries)))
    return _FRAME_HEAD_BYTES + _TABLE_ROW.size * len(entries) + command_bytes


def command_offsets(frame_offset: int, entries: Sequence[Entry]) -> Iterator[int]:
    """Where in the file each entry's command begins."""
    at = frame_offset + _FRAME_HEAD_BYTES + _TABLE_ROW.size * len(entries)
    for entry in entries:
        yield at
        at += len(entry.command)


class Segment:
    def __init__(self, disk: Disk, path: Path) -> None:
        self.path = path
        self._file = disk.open(path)
        try:
            self.header = self._read_header()
        except BaseException:
            self._file.close()
            raise

    @classmethod
    def create(
        cls, disk: Disk, path: Path, header: Header, state: HardState, previous: Position
    ) -> "Segment":
        """Create a segment atomically. Its first frame repeats the hard state and last position."""
        draft = path.with_suffix(".new")
        disk.create(draft, header.size)
        file = disk.open(draft)
        try:
            start = [_checked(_PREAMBLE.pack(_MAGIC, VERSION)), _checked(_HEADER.pack(*header))]
            frame = _encode(header.salt, FIRST_FRAME_AT, Kind.APPEND, state, previous, ())
            file.write(0, start + frame)
            file.flush()
        finally:
            file.close()
        disk.rename(draft, path)
        disk.flush_directory(path.parent)
        return cls(disk, path)

    def write(
        self,
        offset: int,
        kind: Kind,
        state: HardState,
        previous: Position,
        entries: Sequence[Entry] = (),
    ) -> None:
        self._file.write(offset, _encode(self.header.salt, offset, kind, state, previous, entries))
        self.flush()

    def flush(self) -> None:
        try:
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, f"flush failed ({error.strerror})", str(self.path)) from None

    def frame(self, offset: int) -> Frame:
        """Read and check a frame's head and table, but not its commands."""
        head = self._frame_head(offset)
        if head is None:
            raise self.damaged(f"the frame at byte {offset} fails its checksum")
        table_at, table_bytes = offset + _FRAME_HEAD_BYTES, head.entry_count * _TABLE_ROW.size
        at = table_at + table_bytes
        if at > self.header.size:
            raise self.damaged(f"the frame at byte {offset} runs past the end")
        table = self._read(table_at, table_bytes)
        if zlib.crc32(table) != head.table_crc:
            raise self.damaged(f"the frame at byte {offset} fails its checksum")
        previous = Position(head.previous_term, head.previous_index)
        slots = []
        for index, (term, size, crc) in enumerate(
            _TABLE_ROW.iter_unpack(table), previous.index + 1
        ):
            slots.append(Slot(Position(term, index), at, size, crc))
            at += size
        state = HardState(head.term, head.voted, Integrity(head.integrity))
        return Frame(Kind(head.kind), state, previous, slots, offset, at)

    def entry(self, slot: Slot) -> Entry:
        command = self._read(slot.offset, slot.size)
        if zlib.crc32(command) != slot.crc:
            raise self.damaged(f"entry {slot.position.index} fails its checksum")
        return Entry(command, slot.position.index, slot.position.term)

    def whole_frames(self) -> Iterator[Frame]:
        """Yield the frames before the first that is missing or broken in any part."""
        offset = FIRST_FRAME_AT
        while True:
            try:
                frame = self.frame(offset)
                for slot in frame.slots:
                    self.entry(slot)
            except JournalDamagedError:
                return
            yield frame
            offset = frame.end

    def is_torn(self, end: int) -> bool:
        """Whether part of a frame follows the whole ones, which stop at `end`.

        Raises `JournalDamagedError` if another frame follows that part.
        """
        torn = False
        for start in range(end, self.header.size, MIB):
            piece = self._read(start, MIB + SALT_BYTES)
            if piece == bytes(len(piece)):
                continue
            torn = True
            found = -1
            while (found := piece.find(self.header.salt, found + 1)) >= 0:
                if start + found > end and self._frame_head(start + found):
                    raise self.damaged(f"the frame at byte {end} fails its checksum")
        return torn

    def is_unfinished(self, offset: int) -> bool:
        """Whether the broken frame at `offset` has a sector that was never written."""
        head = self._frame_head(offset)
        if head is None:
            # It shares its first sector with the frame before it.
            start = self._read(offset, _SECTOR_BYTES - offset % _SECTOR_BYTES)
            lacks_start = any(self.header.salt[: len(start)]) and not any(start)
            return lacks_start or self._has_blank_sector(offset, _FRAME_HEAD_BYTES)
        at, size = offset + _FRAME_HEAD_BYTES, head.entry_count * _TABLE_ROW.size
        try:
            command_bytes = sum(slot.size for slot in self.frame(offset).slots)
        except JournalDamagedError:
            # Without the table there is no telling where the commands end.
            if not self._has_blank_sector(at, size):
                return False
        else:
            if head.filled_sectors == command_bytes:
                return False  # Written by version 0.1.0, so its blank sectors tell nothing.
            size += command_bytes
        return _count_filled_sectors(self._read(at, size), at) < head.filled_sectors

    def evict(self) -> None:
        self._file.evict()

    def damaged(self, how: str) -> JournalDamagedError:
        return JournalDamagedError(f"{self.path} is damaged: {how}")

    def close(self) -> None:
        self._file.close()

    def _read_header(self) -> Header:
        preamble = _verified(self._read(0, _HEADER_AT), _PREAMBLE.size)
        if preamble is None or not preamble.startswith(_MAGIC):
            raise self.damaged("it does not begin like a journal segment")
        _, version = _PREAMBLE.unpack(preamble)
        if version != VERSION:
            raise UnknownFormatError(
                f"{self.path} has journal format {version}; this version reads {VERSION}"
            )
        fields = _verified(self._read(_HEADER_AT, FIRST_FRAME_AT - _HEADER_AT), _HEADER.size)
        if fields is None:
            raise self.damaged("its header fails its checksum")
        header = Header(*_HEADER.unpack(fields))
        if self._file.size() != header.size:
            raise self.damaged(f"it has {self._file.size():,} bytes of {header.size:,}")
        return header

    def _frame_head(self, offset: int) -> _FrameHead | None:
        head = _verified(self._read(offset, _FRAME_HEAD_BYTES), _FRAME_HEAD.size, offset)
        if head is None or not head.startswith(self.header.salt):
            return None
        return _FrameHead._make(_FRAME_HEAD.unpack(head))

    def _has_blank_sector(self, offset: int, size: int) -> bool:
        starts = range(offset + -offset % _SECTOR_BYTES, offset + size, _SECTOR_BYTES)
        return any(not any(self._read(start, _SECTOR_BYTES)) for start in starts)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            return self._file.read(offset, size)
        except OSError as error:
            if error.errno == errno.EIO:
                raise self.damaged(f"it cannot be read at byte {offset}") from None
            raise


def _encode(
    salt: bytes,
    offset: int,
    kind: Kind,
    state: HardState,
    previous: Position,
    entries: Sequence[Entry],
) -> list[bytes]:
    table = b"".join(
        [_TABLE_ROW.pack(term, len(command), zlib.crc32(command)) for command, _, term in entries]
    )
    body = b"".join([table, *map(_command, entries)])
    head = _FRAME_HEAD.pack(
        salt,
        kind,
        state.term,
        state.voted,
        state.integrity,
        previous.term,
        previous.index,
        len(entries),
        _count_filled_sectors(body, offset + _FRAME_HEAD_BYTES),
        zlib.crc32(table),
    )
    return [_checked(head, offset), body]


def _count_filled_sectors(body: bytes, offset: int) -> int:
    """Of the sectors that begin inside `body`, stored at `offset`, those that are not blank."""
    starts = range(-offset % _SECTOR_BYTES, len(body), _SECTOR_BYTES)
    # Only a sector whose first byte is zero needs a closer look.
    doubtful = compress(starts, map(not_, body[starts.start :: _SECTOR_BYTES]))
    blank = [at for at in doubtful if _BLANK_SECTOR.startswith(body[at : at + _SECTOR_BYTES])]
    return len(starts) - len(blank)


def _checked(fields: bytes, seed: int = 0) -> bytes:
    """Return `fields` followed by their CRC."""
    return fields + _CRC.pack(zlib.crc32(fields, seed))


def _verified(stored: bytes, size: int, seed: int = 0) -> bytes | None:
    """Return the `size` bytes before the CRC, or None if they do not match it."""
    fields = stored[:size]
    return fields if len(fields) == size and stored == _checked(fields, seed) else None
