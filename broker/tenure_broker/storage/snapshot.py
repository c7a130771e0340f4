"""Snapshots: a database exported row by row, in checksummed chunks, and imported again.

Lagging followers and backups both get this form. Copying rows rather than the file verifies each
one on the way, so damage does not spread to another replica. Each chunk's checksum covers all
the chunks so far, which also catches one that is missing or repeated.
"""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias
from zlib import crc32

from tenure_broker.storage.migrations import stored_version
from tenure_broker.storage.tables import ErrorTranslator, Key, Schema, Table, connect, read_applied
from tenure_proto._files import flush
from tenure_proto.formats import DamagedError
from tenure_proto.units import MIB
from tenure_proto.v1.state_pb2 import ExportedRows

CHUNK_BYTES = MIB
"""A chunk is smaller than this, unless it holds one row."""
_ROW_BYTES = 192
"""Counted for each row beside its value, so that a chunk of tiny rows is still quick to make."""
_IMPORT_CACHE_BYTES = 4 * MIB
_IMPORT_ROWS = 128
"""For each statement. A thread gives up the GIL at each, and may wait long to have it back."""
_IMPORT_FLUSH_BYTES = 8 * MIB


Conversions: TypeAlias = Mapping[Table[Any], Callable[[bytes], bytes]]
"""For a table whose stored values are not those to export, how to make one from the other."""


def export(
    db: sqlite3.Connection,
    schema: Schema,
    errors: ErrorTranslator,
    conversions: Conversions | None = None,
) -> Generator[bytes, None, None]:
    """Export a database as it is now. The generator takes over the connection."""

    def generate() -> Generator[bytes, None, None]:
        with errors, closing(db):
            db.execute("BEGIN")
            version = stored_version(db)
            yield b""
            checksum = 0
            tables = [table for table in schema.tables_at(version) if not table.local]
            for message in _messages(db, tables, conversions or {}):
                message.version = version
                encoded = message.SerializeToString()
                checksum = crc32(encoded, checksum)
                yield checksum.to_bytes(4) + encoded

    chunks = generate()
    # The first read fixes the snapshot, and only a started generator cleans up when closed.
    next(chunks)
    return chunks


def _messages(
    db: sqlite3.Connection, tables: Iterable[Table[Any]], conversions: Conversions
) -> Iterator[ExportedRows]:
    for table in tables:
        convert = conversions.get(table)
        rows: list[tuple[Key, bytes]] = []
        total = 0
        for row in db.execute(table.scan_sql[0]):
            key, value = table.unseal(row)
            value = convert(value) if convert else value
            size = _ROW_BYTES + len(value)
            if str in table.key:
                size += sum(len(part.encode()) for part in key if isinstance(part, str))
            if rows and total + size > CHUNK_BYTES:
                yield _pack(table, rows)
                rows, total = [], 0
            rows.append((key, value))
            total += size
        if rows:
            yield _pack(table, rows)
    yield ExportedRows()


def _pack(table: Table[Any], rows: list[tuple[Key, bytes]]) -> ExportedRows:
    keys, values = zip(*rows, strict=True)
    message = ExportedRows(table=table.name, values=values)
    for kind, parts in zip(table.key, zip(*keys, strict=True), strict=True):
        column = message.columns.add()
        (column.numbers if kind is int else column.texts).extend(parts)
    return message


class Importer:
    """Builds a new database at a path, replacing what is there, from the chunks of an export."""

    def __init__(self, path: Path, schema: Schema, source: str = "") -> None:
        self._path = path
        self._source = source or f"the export for {path}"
        self._schema = schema
        self._tables: dict[str, Table[Any]] = {}
        """Empty until the first chunk has given the format version."""
        self._errors = ErrorTranslator(path)
        self._checksum = 0
        self._whole = False
        self._unflushed_bytes = 0
        self._remove_files()
        with self._errors:
            self._db = connect(path, _IMPORT_CACHE_BYTES)
            # An unfinished file is of no use, so there is nothing to roll back to.
            self._db.execute("PRAGMA journal_mode = OFF")
            self._db.execute("BEGIN")

    def add(self, chunk: bytes, /) -> None:
        """Take the next chunk. One that is damaged or out of order raises `DamagedError`."""
        encoded = chunk[4:]
        self._checksum = crc32(encoded, self._checksum)
        if self._whole or not encoded or chunk[:4] != self._checksum.to_bytes(4):
            raise self._damaged("a chunk fails its checksum")
        message = ExportedRows.FromString(encoded)
        self._schema.check_version(message.version, self._source)
        if not self._tables:
            self._tables = {each.name: each for each in self._schema.tables_at(message.version)}
            with self._errors:
                self._schema.create(self._db, message.version)
        if not message.table:
            self._whole = True
            return
        table = self._tables.get(message.table)
        if table is None or table.local:
            raise self._damaged(f"it has a table {message.table!r} that does not belong here")
        keys = zip(*(column.numbers or column.texts for column in message.columns), strict=True)
        rows = map(table.seal, keys, message.values)
        with self._errors:
            while batch := list(islice(rows, _IMPORT_ROWS)):
                self._db.execute(table.put_many_sql(len(batch)), list(chain.from_iterable(batch)))
        self._unflushed_bytes += len(chunk)
        if self._unflushed_bytes >= _IMPORT_FLUSH_BYTES:
            # Flush as it grows: one flush of the whole file would hold up the journals'. This drops
            # SQLite's locks on it, which is harmless, since no other connection has it open.
            flush(self._path)
            self._unflushed_bytes = 0

    def finish(self) -> tuple[int, int]:
        """Leave one whole, durable, closed file, and return its applied index and term."""
        if not self._whole:
            raise self._damaged("it ends early")
        with self._errors, closing(self._db):
            applied = read_applied(self._db)
            self._db.execute("COMMIT")
        flush(self._path, self._path.parent)
        return applied

    def abort(self) -> None:
        """Remove what has been written."""
        self._db.close()
        self._remove_files()

    def _remove_files(self) -> None:
        for suffix in ("-wal", "-shm", "-journal", ""):
            self._path.with_name(self._path.name + suffix).unlink(missing_ok=True)

    def _damaged(self, problem: str) -> DamagedError:
        return DamagedError(f"{self._source} is damaged: {problem}")
