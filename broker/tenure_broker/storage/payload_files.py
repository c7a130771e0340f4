"""Payload files: segments of the Raft journal that stay on disk because rows point into them.

A payload file is a hard link to a segment, in a directory beside the database. The journal removes
its own name for the segment when it no longer needs it, and knows nothing of this one. A row of
PAYLOAD_FILES counts the file's *live* bytes: those that some row points to. When none are left the
file is removed, but only once a save without it is durable and no export can still read it.

A link is made when the first row points into it, and is durable only after the next save. A power
cut may thus keep the rows and lose the link. But the journal keeps a segment until the save that
covers it is durable, so opening the database makes the link again.

A crash can also leave files that have no row. They go only after the next save, since the database
that was opened may yet turn out to be the wrong one: cut short, or older than the journal.
"""

import errno
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from tenure_broker.storage.schema import PAYLOAD_FILES
from tenure_broker.storage.store import Store
from tenure_proto._files import flush
from tenure_proto.units import MIB

SPARE_BYTES = 64 * MIB
"""The files may hold this much that is not live, plus a quarter of what is."""

_NAMES = f"{'[0-9]' * 10}.segment"
_SIZES = struct.Struct(">qq")


class Pointer(NamedTuple):
    """Where some bytes are in a payload file, and their checksum."""

    file: int
    offset: int
    size_bytes: int
    crc: int


@dataclass(slots=True)
class _File:
    size_bytes: int
    live_bytes: int
    segment: str
    """The journal's name for it, relative to the database's directory."""

    def encode(self) -> bytes:
        return _SIZES.pack(self.size_bytes, self.live_bytes) + self.segment.encode()

    @staticmethod
    def decode(row: bytes) -> "_File":
        size_bytes, live_bytes = _SIZES.unpack_from(row)
        return _File(size_bytes, live_bytes, row[_SIZES.size :].decode())


class PayloadFiles:
    def __init__(self, store: Store, database: Path) -> None:
        """Check that the files are there."""
        self._store = store
        self._directory = database.with_name(f"{database.name}-payloads")
        rows = store.walk(PAYLOAD_FILES) if PAYLOAD_FILES in store.tables else ()
        self._files = {number: _File.decode(row) for (number,), row in rows}
        self._size_bytes = sum(file.size_bytes for file in self._files.values())
        self._live_bytes = sum(file.live_bytes for file in self._files.values())
        found = {int(path.stem) for path in self._directory.glob(_NAMES)}
        self._newest = max(found | self._files.keys(), default=0)
        self._newest_segment: Path | None = None
        """The segment that the newest file is known to be a link to."""
        self._unsaved: set[int] = set()
        self._unused = sorted(found - self._files.keys())
        """Files that have no row. The next save that finds no export open gives them up."""
        self._to_remove: list[int] = []
        self._check_files(found)
        self.make_durable()  # A killed process may have left links and removals that are not.

    def __len__(self) -> int:
        return len(self._files)

    def point_to(self, segment: Path, offset: int, content: bytes) -> Pointer | None:
        """Keep bytes that a segment holds durably. None if the file system has no hard links."""
        if segment != self._newest_segment:
            try:
                self._link(segment, self._newest + 1)
            except OSError:
                return None
            self._newest, self._newest_segment = self._newest + 1, segment
            name = os.path.relpath(segment, self._directory.parent)
            self._files[self._newest] = file = _File(segment.stat().st_size, 0, name)
            self._size_bytes += file.size_bytes
        self._count(self._newest, len(content))
        return Pointer(self._newest, offset, len(content), crc32(content))

    def release(self, pointer: Pointer) -> None:
        self._count(pointer.file, -pointer.size_bytes)

    def read(self, pointer: Pointer) -> bytes:
        path = self._path(pointer.file)
        try:
            with path.open("rb", buffering=0) as file:
                content = os.pread(file.fileno(), pointer.size_bytes, pointer.offset)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EIO):
                raise
            raise self._store.damaged(f"{path} cannot be read: {error.strerror}") from None
        if crc32(content) != pointer.crc:
            raise self._store.damaged(f"{path} fails its checksum at byte {pointer.offset}")
        return content

    # Giving space back

    @property
    def excess_bytes(self) -> int:
        """By how much the files exceed what they may hold."""
        return max(0, self._size_bytes - self._live_bytes * 5 // 4 - SPARE_BYTES)

    @property
    def has_unused(self) -> bool:
        return bool(self._unused)

    def sparsest(self) -> int | None:
        """The file with the least share of live bytes, apart from the one that is being filled."""
        files = self._files
        filled = (each for each in files if each != self._newest or self._newest_segment is None)
        return min(
            filled, key=lambda each: files[each].live_bytes / files[each].size_bytes, default=None
        )

    def save(self) -> None:
        """Write the files' rows. Those without live bytes lose theirs."""
        for number in self._unsaved:
            if self._files[number].live_bytes:
                self._store.put(PAYLOAD_FILES, (number,), self._files[number].encode())
                continue
            self._store.delete(PAYLOAD_FILES, (number,))
            self._size_bytes -= self._files.pop(number).size_bytes
            self._unused.append(number)
            if number == self._newest:
                self._newest_segment = None
        self._unsaved.clear()
        if not self._store.is_exporting:
            self._to_remove += self._unused
            self._unused.clear()

    def make_durable(self) -> None:
        """Call this after the store's `make_durable`, on the same thread."""
        while self._to_remove:
            self._path(self._to_remove.pop()).unlink(missing_ok=True)
        if self._directory.exists():
            flush(self._directory)

    def _count(self, number: int, live_bytes: int) -> None:
        self._files[number].live_bytes += live_bytes
        self._live_bytes += live_bytes
        self._unsaved.add(number)

    def _path(self, number: int) -> Path:
        return self._directory / f"{number:010}.segment"

    def _link(self, segment: Path, number: int) -> None:
        self._directory.mkdir(exist_ok=True)
        self._path(number).hardlink_to(segment)

    def _check_files(self, found: set[int]) -> None:
        for number, file in self._files.items():
            path, segment = self._path(number), self._directory.parent / file.segment
            if number not in found:
                if not segment.exists():
                    raise self._store.damaged(f"{path} is missing")
                self._link(segment, number)
            if (size_bytes := path.stat().st_size) != file.size_bytes:
                raise self._store.damaged(f"{path} has {size_bytes:,} bytes of {file.size_bytes:,}")
