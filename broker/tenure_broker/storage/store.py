"""One SQLite database, used as a set of sorted maps and written in long transactions.

Durability comes from the Raft journal, so writes need not reach the disk at once. They collect
in one transaction, `save` commits it together with the index of the last entry applied, and
`make_durable` flushes it, on any thread (see `wal`). No other call waits for a flush, but for
opening and closing. After a crash the database is as of some save, and the journal has the entries
since.

SQLite returns damaged bytes without complaint, so each row has a checksum of its key and value.
A damaged key can also make a search miss a sound row. Such a search ends next to the damaged key,
so before a row is reported absent, its two neighbours are verified.
"""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from inspect import GEN_CLOSED, getgeneratorstate
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakSet

from tenure_broker.storage import migrations, snapshot, wal
from tenure_broker.storage.tables import (
    APPLIED,
    META,
    PAGE_BYTES,
    SIDE_CACHE_BYTES,
    ErrorTranslator,
    K,
    Key,
    Schema,
    Table,
    connect,
    read_applied,
)
from tenure_proto.units import MIB

CACHE_BYTES = 12 * MIB
MAX_WHOLLY_CHECKED_BYTES = 32 * MIB
_ROW_BYTES = 64
"""What a row costs beside its value, roughly."""

_WRITE_VERSION_AT = 18
_WAL_VERSION = b"\2"
_FIRST_ROOT_PAGE = 3
"""With auto-vacuum, SQLite keeps the root pages of all tables together from here on."""


class Store:
    """The tables of a schema, in a file or, without a path, in memory.

    Reads see every write at once. Writes reach the file together, at `save`. Any call may
    raise `DamagedError` or `OSError`, after which the store is good only for closing.
    """

    def __init__(
        self, path: Path | None, schema: Schema, create_version: int | None = None
    ) -> None:
        """Open a database, or create one at `create_version`, by default the schema's newest."""
        self.version = 0
        """The format version, which only `migrate` changes."""
        self.unsaved_bytes = 0
        self._path = path
        self._schema = schema
        self._errors = ErrorTranslator(path)
        self._exports: WeakSet[Generator[bytes, None, None]] = WeakSet()
        self._checkpoint: wal.Checkpoint | None = None
        """That of the last save, until the first write after it has run."""
        self._check_header()
        if path is not None:
            wal.drop_from_cache(path)  # It may hold what an earlier process failed to flush.
        with self._errors:
            self._db = connect(path, CACHE_BYTES)
            try:
                self.applied = self._open(create_version or schema.version)
                """The index and term given to the last `save`."""
            except BaseException:
                self._db.close()
                raise

    @classmethod
    def reset_applied(cls, path: Path, schema: Schema) -> None:
        """Make a closed database the starting state of a new log."""
        with closing(cls(path, schema)) as store:
            store.save((0, 0))
            store.make_durable()

    def _open(self, create_version: int) -> tuple[int, int]:
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA wal_autocheckpoint = 0")
        self._db.execute(f"PRAGMA journal_size_limit = {wal.KEPT_BYTES}")
        if self._db.execute("PRAGMA schema_version").fetchone() == (0,):
            self.migrate(create_version)
            self.save((0, 0))
            self.make_durable()
        self.version = migrations.stored_version(self._db)
        self._schema.check_version(self.version, self._path)
        self._check_definitions()
        self._check_pages()
        if self._checkpoint is None:
            wal.restart(self._db)  # Or the first write would flush the WAL's header.
        return read_applied(self._db)

    def _check_header(self) -> None:
        """A damaged write version makes SQLite open the file read-only, as if the disk were."""
        if self._path is not None and self._path.exists():
            with self._path.open("rb") as file:
                file.seek(_WRITE_VERSION_AT)
                if file.read(1) > _WAL_VERSION:
                    raise self.damaged("its header forbids writing")

    def _check_definitions(self) -> None:
        """Table definitions have no checksum, and a flipped bit can change a key or a root page."""
        rows = self._db.execute("SELECT sql, rootpage FROM sqlite_master").fetchall()
        wanted = {table.create_sql for table in self.tables}
        roots = set(range(_FIRST_ROOT_PAGE, _FIRST_ROOT_PAGE + len(rows)))
        if not wanted <= {sql for sql, _ in rows} or roots != {root for _, root in rows}:
            raise self.damaged("its tables are not as they were made")

    def _check_pages(self) -> None:
        """A flipped count or pointer in a page can hide rows that are sound in themselves."""
        (pages,) = self._db.execute("PRAGMA page_count").fetchone()
        # In a large file the log's tables are left out, so that a longer log does not slow a start.
        scopes = [f'("{table.name}")' for table in self.tables if not table.gapless]
        # Naming this table makes SQLite check the free list, which could list a page in use.
        scopes.append("(sqlite_master)")
        for scope in scopes if pages * PAGE_BYTES > MAX_WHOLLY_CHECKED_BYTES else [""]:
            if self._db.execute(f"PRAGMA quick_check{scope}").fetchall() != [("ok",)]:
                raise self.damaged("its pages do not add up")

    @property
    def tables(self) -> tuple[Table[Any], ...]:
        """The tables that the database has at its version."""
        return self._schema.tables_at(self.version)

    def migrate(self, version: int) -> None:
        """Move on to a format version, as of the next `save`. An older one changes nothing."""
        self._schema.check_version(version, self._errors.name)
        if version > self.version:
            self._write(partial(migrations.migrate, self._db, self._schema, self.version, version))
            self.version = version
            self.unsaved_bytes += PAGE_BYTES

    def damaged(self, problem: str) -> Exception:
        """Make the error for rows that contradict each other."""
        return self._errors.damaged(problem)

    # Reading

    def get(self, table: Table[K], key: K) -> bytes | None:
        with self._errors:
            row = self._db.execute(f"{table.select_sql} {table.where_sql}", key).fetchone()
            if row is not None:
                _, value = table.unseal(row)
                return value
        return next((value for _, value in self.get_many(table, key[:-1], key[-1:])), None)

    def get_if_within(self, table: Table[K], key: K, most_bytes: int) -> bytes | None:
        """Get a row only if its value is small. A larger one is not read."""
        sql = f"{table.select_sql} {table.where_sql} AND length(value) <= ?"
        with self._errors:
            for _, value in map(table.unseal, self._db.execute(sql, (*key, most_bytes))):
                return value
        return None

    def require(self, table: Table[K], key: K) -> bytes:
        """Get a row that only damage can have removed."""
        value = self.get(table, key)
        if value is None:
            raise self.damaged(f"a row of {table.name} is missing")
        return value

    def get_many(
        self, table: Table[K], prefix: Key, ends: Sequence[int | str]
    ) -> list[tuple[K, bytes]]:
        """Return the rows that exist among those whose keys are `prefix` and one of `ends`."""
        found: list[tuple[K, bytes]] = []
        following: K | None = None
        with self._errors:
            for key in [(*prefix, end) for end in sorted(set(ends))]:
                if following is not None and key < following:
                    continue
                rows = list(map(table.unseal, self._db.execute(table.around_sql, key)))
                if not rows:
                    break
                following, value = rows[-1]
                if following < key:
                    break
                if following == key:
                    found.append((following, value))
        return found

    def _check_before(self, table: Table[K], key: Key) -> None:
        for row in self._db.execute(table.before_sql, key + table.least_key[len(key) :]):
            table.unseal(row)

    def rows(self, table: Table[K], prefix: Key = (), start: Key = ()) -> Iterator[tuple[K, bytes]]:
        """Yield rows whose keys begin with `prefix`, in order, from `prefix + start` on.

        Rows are read as they are asked for. Finish with the iterator before writing.
        """
        least = prefix + start
        with self._errors:
            if least and not table.gapless:
                self._check_before(table, least)
            for row in self._db.execute(table.scan_sql[len(least)], least):
                # The row that ends the scan is checked too: a damaged key must not end it early.
                key, value = table.unseal(row)
                if key[: len(prefix)] != prefix:
                    return
                yield key, value

    def scan(
        self, table: Table[K], prefix: Key = (), start: Key = (), *, limit: int
    ) -> list[tuple[K, bytes]]:
        """Return the first few of `rows`."""
        return list(islice(self.rows(table, prefix, start), limit))

    def first(self, table: Table[K], prefix: Key = (), start: Key = ()) -> tuple[K, bytes] | None:
        """Return the first of `rows`."""
        return next(self.rows(table, prefix, start), None)

    def walk(
        self, table: Table[K], prefix: Key = (), page_rows: int = 1024
    ) -> Generator[tuple[K, bytes], None, None]:
        """Yield every row whose key begins with `prefix`, in order, reading a page at a time."""
        rows = self.scan(table, prefix, limit=page_rows)
        while rows:
            yield from rows
            last_key, _ = rows[-1]
            *start, end = last_key[len(prefix) :]
            start.append(end + 1 if isinstance(end, int) else end + "\0")
            rows = self.scan(table, prefix, tuple(start), limit=page_rows)

    # Writing

    def put(self, table: Table[K], key: K, value: bytes = b"") -> None:
        self._write(partial(self._db.execute, table.put_sql, table.seal(key, value)), 1, len(value))

    def put_many(self, table: Table[K], rows: Sequence[tuple[K, bytes]]) -> None:
        if not rows:
            return
        sealed = [table.seal(key, value) for key, value in rows]
        value_bytes = sum(len(value) for _, value in rows)
        self._write(partial(self._db.executemany, table.put_sql, sealed), len(rows), value_bytes)

    def delete(self, table: Table[K], key: K) -> None:
        self.delete_many(table, [key])

    def delete_many(self, table: Table[K], keys: Iterable[K]) -> None:
        if not (keys := list(keys)):
            return
        sql = f'DELETE FROM "{table.name}" {table.where_sql}'
        self._write(partial(self._db.executemany, sql, keys), len(keys))

    def _write(self, write: Callable[[], object], rows: int = 0, value_bytes: int = 0) -> None:
        """Make a change in the open transaction. A checkpoint may have to repeat it."""
        with self._errors:
            if self._checkpoint is None:
                if not self._db.in_transaction:
                    self._db.execute("BEGIN IMMEDIATE")
            elif self._checkpoint.has_run:
                checkpoint, self._checkpoint = self._checkpoint, None
                checkpoint.finish()
            else:
                self._checkpoint.record(write, rows, value_bytes)
            write()
        self.unsaved_bytes += _ROW_BYTES * rows + value_bytes

    # The file

    @property
    def free_bytes(self) -> int:
        """Space inside the file that will be used before it grows."""
        with self._errors:
            (pages,) = self._db.execute("PRAGMA freelist_count").fetchone()
        return int(pages) * PAGE_BYTES

    def shrink(self, most_bytes: int, keep_bytes: int = 0) -> None:
        """Give some free space back to the file system, as of the next `make_durable`."""
        pages = min(most_bytes, self.free_bytes - keep_bytes) // PAGE_BYTES
        for _ in range(pages):
            # Python steps a statement without columns only once, and a step frees one page.
            self._write(
                lambda: self._db.execute("PRAGMA incremental_vacuum(1)").close(), 0, PAGE_BYTES
            )

    @property
    def configuration(self) -> bytes:
        """The members of the Raft group as of the last entry applied. Empty until they change."""
        return self.get(META, ("configuration",)) or b""

    @configuration.setter
    def configuration(self, encoded: bytes) -> None:
        if encoded:
            self.put(META, ("configuration",), encoded)
        else:
            self.delete(META, ("configuration",))

    def save(self, applied: tuple[int, int]) -> None:
        """Commit all writes, with the index and term that they bring the state up to.

        Until `make_durable` has run, later writes are also held in memory.
        """
        self.put(META, ("applied",), APPLIED.pack(*applied))
        with self._errors:
            self._db.execute("COMMIT")
            if self._path is not None:
                self._checkpoint = wal.Checkpoint(self._db, self._path)
        self.applied = applied
        self.unsaved_bytes = 0

    def make_durable(self) -> None:
        """Flush what was saved. Another thread may do this, while the store is not saved again."""
        checkpoint = self._checkpoint
        if checkpoint is not None and not checkpoint.has_run:
            with self._errors:
                checkpoint.run()

    @property
    def accepts_writes(self) -> bool:
        """False if further writes should wait for `make_durable`, which holds them in memory."""
        return self._checkpoint is None or self._checkpoint.accepts_writes

    def export(
        self, conversions: snapshot.Conversions | None = None
    ) -> Generator[bytes, None, None]:
        """Yield what has been saved by now, as chunks for an `Importer`.

        A store in memory keeps no earlier state, so it must have no unsaved writes.
        """
        with self._errors:
            chunks = snapshot.export(self._snapshot(), self._schema, self._errors, conversions)
        self._exports.add(chunks)
        return chunks

    @property
    def is_exporting(self) -> bool:
        return any(getgeneratorstate(chunks) != GEN_CLOSED for chunks in self._exports)

    def _snapshot(self) -> sqlite3.Connection:
        db = connect(self._path, SIDE_CACHE_BYTES)
        if self._path is None:
            assert not self._db.in_transaction, "save a store in memory before exporting it"
            self._db.backup(db)
        return db

    def close(self) -> None:
        """Let go of the database, losing what was not saved and ending its exports."""
        for chunks in list(self._exports):
            chunks.close()
        self._db.close()
