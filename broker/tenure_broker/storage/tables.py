"""Declaring tables, the SQL for each, and the checksum on each row."""

import errno
import sqlite3
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, Generic, NoReturn, TypeVar
from zlib import crc32

from tenure_proto.formats import DamagedError, UnknownFormatError
from tenure_proto.units import KIB, MIB

Key = tuple[int | str, ...]
K = TypeVar("K", bound=Key)

PAGE_BYTES = 32 * KIB
SIDE_CACHE_BYTES = MIB
"""For a connection that only exports or checkpoints."""

_OS_ERRORS = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_CANTOPEN: errno.EIO,
    sqlite3.SQLITE_READONLY: errno.EROFS,
    sqlite3.SQLITE_PERM: errno.EACCES,
    sqlite3.SQLITE_BUSY: errno.EBUSY,
}


class Table(Generic[K]):
    """A sorted map from keys, which are tuples of signed 64-bit integers and text, to bytes.

        NAMES = Table[tuple[int, str]]("names", key=(int, str))

    There are no secondary indexes, since SQLite would not check them: declare a second table.
    Set `large` if values often exceed a few KiB: they are then stored apart from the keys.
    Set `gapless` if its readers notice a missing row by themselves, which saves some checks.
    Set `local` if replicas may differ in it. Exports then leave its rows out.
    `since` is the format version that added the table.
    """

    def __init__(
        self,
        name: str,
        key: tuple[type[int | str], ...],
        large: bool = False,
        gapless: bool = False,
        since: int = 1,
        local: bool = False,
    ) -> None:
        self.name = name
        self.key = key
        self.large = large
        self.gapless = gapless
        self.since = since
        self.local = local
        self._seed = crc32(name.encode())

    def columns(self, count: int | None = None) -> str:
        """Name the key's columns, or its first few."""
        return ", ".join(f"k{index}" for index in range(len(self.key))[:count])

    @cached_property
    def create_sql(self) -> str:
        types = ("INTEGER" if part is int else "TEXT" for part in self.key)
        columns = ", ".join(f"k{index} {name} NOT NULL" for index, name in enumerate(types))
        start = f'CREATE TABLE "{self.name}" ({columns}, checksum INTEGER, value BLOB'
        if self.large:
            return f"{start}, UNIQUE ({self.columns()}))"
        return f"{start}, PRIMARY KEY ({self.columns()})) WITHOUT ROWID"

    @cached_property
    def select_sql(self) -> str:
        return f'SELECT {self.columns()}, checksum, value FROM "{self.name}"'

    @cached_property
    def scan_sql(self) -> list[str]:
        """Scans in key order. The one at index n starts from a key of which n parts are given."""
        counts = range(1, len(self.key) + 1)
        wheres = ["", *(self._range_sql(count, ">=", ">=") for count in counts)]
        return [f"{self.select_sql} {where} ORDER BY {self.columns()}" for where in wheres]

    @cached_property
    def before_sql(self) -> str:
        """Finds the last row before a key. With a partial key SQLite would scan all its rows."""
        backwards = ", ".join(f"k{index} DESC" for index in range(len(self.key)))
        where = self._range_sql(len(self.key), "<", "<=")
        return f"{self.select_sql} {where} ORDER BY {backwards} LIMIT 1"

    @cached_property
    def around_sql(self) -> str:
        """Finds the last row before a key, and the first at or after it."""
        sides = (self.before_sql, f"{self.scan_sql[-1]} LIMIT 1")
        return " UNION ALL ".join(f"SELECT * FROM ({side})" for side in sides)

    def _range_sql(self, count: int, wanted: str, sound: str) -> str:
        """A WHERE clause that fails on a key out of order, which SQLite would silently skip."""
        key = f"({self.columns(count)})"
        bound = f"({', '.join(f'?{index + 1}' for index in range(count))})"
        guard = f"CASE WHEN {key} {sound} {bound} THEN 1 ELSE out_of_order() END"
        return f"WHERE {guard} AND {key} {wanted} {bound}"

    @cached_property
    def least_key(self) -> Key:
        return tuple(-(2**63) if part is int else "" for part in self.key)

    @cached_property
    def put_sql(self) -> str:
        return self.put_many_sql(1)

    def put_many_sql(self, count: int) -> str:
        row = f"({_placeholders(len(self.key) + 2)})"
        return f'REPLACE INTO "{self.name}" VALUES {", ".join([row] * count)}'

    @cached_property
    def where_sql(self) -> str:
        return f"WHERE ({self.columns()}) = ({_placeholders(len(self.key))})"

    def seal(self, key: K, value: bytes) -> tuple[int | str | bytes, ...]:
        """Make the row that is stored: the key's parts, the checksum and the value."""
        return (*key, self._checksum(key, value), value)

    def unseal(self, row: Any) -> tuple[K, bytes]:
        """Verify a stored row, and return its key and value."""
        key, (checksum, value) = row[:-2], row[-2:]
        if type(value) is not bytes or checksum != self._checksum(key, value):
            raise sqlite3.DatabaseError(f"a row of {self.name} fails its checksum")
        return key, value

    def _checksum(self, key: Key, value: bytes) -> int:
        # Unlike repr(), ascii() does not depend on Python's version of Unicode.
        return crc32(value, crc32(b"%a" % (key,), self._seed))


META = Table[tuple[str]]("meta", key=(str,))
"""Every database's own table. Its shape is the same in all format versions."""
APPLIED = struct.Struct(">QQ")


def read_meta(db: sqlite3.Connection, name: str) -> bytes:
    row = db.execute(f"{META.select_sql} {META.where_sql}", (name,)).fetchone()
    if row is None:
        raise sqlite3.DatabaseError(f"a row of {META.name} is missing")
    _, value = META.unseal(row)
    return value


def read_applied(db: sqlite3.Connection) -> tuple[int, int]:
    return APPLIED.unpack(read_meta(db, "applied"))


@dataclass(frozen=True)
class Schema:
    """The tables of one kind of database, and the newest format version of what they hold."""

    version: int
    tables: tuple[Table[Any], ...]

    @property
    def all_tables(self) -> tuple[Table[Any], ...]:
        return (META, *self.tables)

    def tables_at(self, version: int) -> tuple[Table[Any], ...]:
        """The tables that a database of this format version has."""
        return tuple(table for table in self.all_tables if table.since <= version)

    def create(self, db: sqlite3.Connection, version: int | None = None) -> None:
        for table in self.all_tables if version is None else self.tables_at(version):
            db.execute(table.create_sql)

    def check_version(self, version: int, what: object) -> None:
        if version > self.version:
            raise UnknownFormatError(
                f"{what} has format version {version}; "
                f"this version of Tenure reads up to {self.version}"
            )


class ErrorTranslator:
    """A context manager that turns SQLite's errors into `OSError` or `DamagedError`."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.name = str(path or "the database in memory")

    def damaged(self, problem: object) -> DamagedError:
        error = DamagedError(f"{self.name} is damaged: {problem}")
        error.path = self._path
        return error

    def __enter__(self) -> None:
        return

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, sqlite3.ProgrammingError):
            return
        # SQLite quotes a damaged schema in its message, which then may not decode.
        if isinstance(error, sqlite3.DatabaseError | UnicodeDecodeError):
            number = _OS_ERRORS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
            if number is not None:
                raise OSError(number, str(error), self.name) from error
            if "user-defined function" in str(error):
                raise self.damaged("a key is out of order") from error
            # The message for undecodable text quotes that text, which is a user's. Leave it out.
            raise self.damaged(str(error).partition(" with text ")[0]) from error


def connect(path: Path | None, cache_bytes: int) -> sqlite3.Connection:
    """Open a connection that starts no transaction by itself."""
    db = sqlite3.connect(path or ":memory:", isolation_level=None, check_same_thread=False)
    try:
        db.create_function("out_of_order", 0, _out_of_order)
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        db.execute(f"PRAGMA cache_size = {-cache_bytes // KIB}")
        db.execute("PRAGMA cell_size_check = ON")
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("PRAGMA synchronous = NORMAL")
        # On macOS, fsync leaves the bytes in the drive's cache.
        db.execute("PRAGMA fullfsync = ON")
        # The data directory may be the only place that can be written.
        db.execute("PRAGMA temp_store = MEMORY")
        if db.execute("PRAGMA page_count").fetchone() == (0,):
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    except BaseException:
        db.close()
        raise
    return db


def _out_of_order() -> NoReturn:
    raise ValueError


def _placeholders(count: int) -> str:
    return ", ".join("?" * count)
