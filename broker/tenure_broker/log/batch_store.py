"""The bytes of every batch: in a row of BATCHES or, if it is large, where the journal wrote them.

A batch reaches the disk as part of an entry, in the Raft journal. Storing it in a row would write
it twice more: to SQLite's write-ahead log, and to the database. So from rules 2 the row of a large
batch holds only a pointer into a payload file (see `storage.payload_files`). POINTERS lists the
same batches by file.

A file stays for as long as any of its batches does. So when the files hold too much that is no
longer needed, each save moves a few batches out of the emptiest file and into their rows.

Each replica decides all this by itself, since each has its own journal. It changes no result, and
an export has every batch's bytes in its row.
"""

import struct
from collections.abc import Collection, Generator
from dataclasses import dataclass
from pathlib import Path

from tenure_broker.storage.payload_files import PayloadFiles, Pointer
from tenure_broker.storage.schema import BATCHES, POINTERS
from tenure_broker.storage.store import Store
from tenure_proto._files import FileOffset
from tenure_proto.units import KIB, MIB

LARGE_BYTES = 8 * KIB
MOVED_BYTES_PER_SAVE = 4 * MIB

BatchKey = tuple[int, int]
"""The stream's id, and the end of the batch."""

_POINTER = struct.Struct(">xqqII")
"""It begins with a zero byte, which no protobuf message does."""
_KEY = struct.Struct(">qq")
_SEARCHED_BYTES = 64


@dataclass(slots=True)
class JournalEntry:
    """The entry that is being applied, and where the journal holds it."""

    command: bytes
    stored_at: FileOffset
    searched: int = 0

    def find(self, batch: bytes) -> int | None:
        """The offset in the file of the entry's next batch. None if something before it is alike.

        Each search goes on from the last, so together they read the entry only once.
        """
        at = self.command.find(batch[:_SEARCHED_BYTES], self.searched)
        if at < 0 or not self.command.startswith(batch, at):
            self.searched = max(self.searched, at + 1)
            return None
        self.searched = at + len(batch)
        return self.stored_at.offset + at


class BatchStore:
    def __init__(self, store: Store, database: Path | None) -> None:
        self.entry: JournalEntry | None = None
        self._store = store
        self._files = PayloadFiles(store, database) if database else None

    @property
    def may_point(self) -> bool:
        return self._store.version >= 2

    def put(self, key: BatchKey, batch: bytes, *, is_in_entry: bool = False) -> None:
        """Store a batch under a key that is not in use. It `is_in_entry` unless encoded anew."""
        pointer = self._point_to(batch) if is_in_entry and len(batch) >= LARGE_BYTES else None
        if pointer is None:
            self._store.put(BATCHES, key, batch)
        else:
            self._store.put(BATCHES, key, _POINTER.pack(*pointer))
            self._store.put(POINTERS, (pointer.file, pointer.offset), _KEY.pack(*key))

    def get(self, key: BatchKey) -> bytes:
        return self._follow(self._store.require(BATCHES, key))

    def delete(self, keys: Collection[BatchKey]) -> None:
        for key in keys if self._files else ():
            row = self._store.get_if_within(BATCHES, key, _POINTER.size)
            if row is not None and (pointer := _pointer_in(row)):
                self._release(pointer)
        self._store.delete_many(BATCHES, keys)

    def export(self) -> Generator[bytes, None, None]:
        return self._store.export({BATCHES: self._follow})

    @property
    def unsaved_bytes(self) -> int:
        """Above 0 for as long as further saves would give space back."""
        if (files := self._files) is None:
            return 0
        if self._must_move(files):
            return files.excess_bytes
        return 1 if files.excess_bytes or files.has_unused else 0

    def save(self) -> None:
        if (files := self._files) is not None:
            files.save()
            if self._must_move(files) and (file := files.sparsest()) is not None:
                self._move_out(file)
                files.save()

    def make_durable(self) -> None:
        if self._files is not None:
            self._files.make_durable()

    def _point_to(self, batch: bytes) -> Pointer | None:
        entry = self.entry
        if entry is None or self._files is None or not self.may_point:
            return None
        offset = entry.find(batch)
        return None if offset is None else self._files.point_to(entry.stored_at.path, offset, batch)

    def _follow(self, row: bytes) -> bytes:
        if (pointer := _pointer_in(row)) is None:
            return row
        assert self._files is not None
        return self._files.read(pointer)

    def _release(self, pointer: Pointer) -> None:
        assert self._files is not None
        self._files.release(pointer)
        self._store.delete(POINTERS, (pointer.file, pointer.offset))

    def _must_move(self, files: PayloadFiles) -> bool:
        """No file is removed during an export, so moving its batches would only fill the disk."""
        return files.excess_bytes > 0 and not self._store.is_exporting

    def _move_out(self, file: int) -> None:
        rows = self._store.scan(POINTERS, (file,), limit=MOVED_BYTES_PER_SAVE // LARGE_BYTES)
        if not rows:
            raise self._store.damaged(f"a row of {POINTERS.name} is missing")
        room_bytes = MOVED_BYTES_PER_SAVE
        for (_, offset), encoded_key in rows:
            key = _KEY.unpack(encoded_key)
            row = self._store.require(BATCHES, key)
            pointer = _pointer_in(row)
            if pointer is None or (pointer.file, pointer.offset) != (file, offset):
                raise self._store.damaged(f"{POINTERS.name} and {BATCHES.name} disagree")
            self._store.put(BATCHES, key, self._follow(row))
            self._release(pointer)
            if (room_bytes := room_bytes - pointer.size_bytes) <= 0:
                return


def _pointer_in(row: bytes) -> Pointer | None:
    return None if row[0] else Pointer(*_POINTER.unpack(row))
