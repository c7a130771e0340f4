"""SQLite's write-ahead log (WAL): checkpointing it on another thread while the store is written.

A save commits to the WAL without a flush. A checkpoint flushes the WAL and copies it into the
database, after which SQLite can restart the WAL from its beginning. Left to itself, SQLite makes
the writer wait for that in three ways:

1. Up to version 3.51.2, a restart during another connection's checkpoint can corrupt the database
   (the WAL-reset bug). So the writer begins a transaction before the checkpoint starts, and
   commits nothing until it has ended. A transaction that began while the WAL had frames to copy
   never restarts the WAL.
2. For the same reason the WAL would grow for ever. So when the checkpoint has ended, the writer
   rolls that transaction back, restarts the WAL, and repeats its writes.
3. A restart flushes the WAL's new header. Otherwise a power cut could leave the old header with
   only some of the old frames, and recovery would put stale pages back. So the checkpoint's thread
   blanks the old header and flushes that, once the database has every frame. SQLite ignores a WAL
   without a header, and the restart then needs no flush.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from tenure_broker.storage.tables import SIDE_CACHE_BYTES, connect
from tenure_proto._files import evict, flush, flush_descriptor
from tenure_proto.units import KIB, MIB

KEPT_BYTES = 64 * MIB
"""A restart cuts the WAL back to this size."""
_HEADER_BYTES = 32
_MAX_REPEATED_BYTES = 16 * MIB
_ROW_BYTES = 4 * KIB
"""Repeating a row takes about as long as repeating this much of a value."""


def drop_from_cache(database: Path) -> None:
    """Flush a database's WAL, and have later reads of it come from the disk."""
    if (wal := _wal_path(database)).exists():
        with wal.open("rb") as file:
            flush_descriptor(file.fileno())
            evict(file.fileno())


def restart(db: sqlite3.Connection) -> None:
    """Commit a write that changes nothing, so that SQLite starts the WAL anew if it can.

    The WAL on disk must be empty, have no header, or still have frames to copy.
    """
    db.execute("PRAGMA synchronous = OFF")
    try:
        db.execute("PRAGMA user_version = 0")
    finally:
        db.execute("PRAGMA synchronous = NORMAL")


class Checkpoint:
    """The checkpoint of one save. Make it right after the commit, on the writer's connection."""

    def __init__(self, db: sqlite3.Connection, database: Path) -> None:
        self.has_run = False
        self._db = db
        self._database = database
        self._wal = _wal_path(database)
        self._blanked_header: bytes | None = None
        self._writes: list[Callable[[], object]] = []
        self._written_bytes = 0
        db.execute("BEGIN")
        db.execute("PRAGMA schema_version").fetchall()  # A transaction starts at its first read.

    @property
    def accepts_writes(self) -> bool:
        """Whether the writes so far are few enough to hold in memory, and quick to repeat."""
        return self._written_bytes < _MAX_REPEATED_BYTES

    def record(self, write: Callable[[], object], rows: int, value_bytes: int) -> None:
        """Note a write that was made after the save, for `finish` to repeat."""
        self._writes.append(write)
        self._written_bytes += rows * _ROW_BYTES + value_bytes

    def run(self) -> None:
        """Do all that waits for the disk. Any thread may call this."""
        # An open export can block the checkpoint, which then flushes nothing. So flush the WAL.
        flush(self._wal, self._wal.parent)
        with closing(connect(self._database, SIDE_CACHE_BYTES)) as db:
            busy, frames, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not busy and copied == frames:
            self._blanked_header = self._read_header()
            self._write_header(bytes(_HEADER_BYTES))
            if self._wal.stat().st_size > KEPT_BYTES:
                drop_from_cache(self._database)  # Most of the work of cutting it back.
            else:
                flush(self._wal)
        self.has_run = True

    def finish(self) -> None:
        """After `run`, on the writer's thread: restart the WAL, and repeat the recorded writes."""
        if self._blanked_header is None:
            return
        self._db.execute("ROLLBACK")
        restart(self._db)
        if not any(self._read_header()):
            # An export is reading the old frames, so SQLite has appended to them instead.
            self._write_header(self._blanked_header)
        self._db.execute("BEGIN IMMEDIATE")
        for write in self._writes:
            write()

    def _read_header(self) -> bytes:
        with self._wal.open("rb", buffering=0) as file:
            return file.read(_HEADER_BYTES)

    def _write_header(self, header: bytes) -> None:
        with self._wal.open("r+b") as file:
            file.write(header)


def _wal_path(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")
