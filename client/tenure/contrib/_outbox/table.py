"""The statements that a relay runs, written once for both frameworks and both databases.

Each is a transaction of its own. So a relay holds no lock while it publishes, and on PostgreSQL
none between any two statements. What it holds instead is a lease, written in the rows: `holder`
and `held_until_ms`. A row that failed is held in the same way, by nobody, until its next try.

Every time is read from the database's clock, so the clocks of writers and relays do not matter.
Every search goes through the index on (parked, stream, id), so that a stream with a large backlog
costs the other streams nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tenure import InvalidArgument, TenureError
from tenure.contrib._outbox.rows import StoredRow

INDEXED_COLUMNS = ("parked", "stream", "id")

_FAILED = "failures = failures + 1, error = :error"


class Dialect(NamedTuple):
    """The SQL that differs between the databases."""

    now_ms: str
    unlocked: str
    """Narrows a `{condition}` to the rows of `{table}` that nobody has locked."""


_DIALECTS = {
    "postgresql": Dialect(
        "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
        # Joined by id, this takes quadratic time if the planner last saw the table empty.
        "ctid = ANY(ARRAY(SELECT ctid FROM {table} WHERE {condition} FOR UPDATE SKIP LOCKED))",
    ),
    "sqlite": Dialect(
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)", "{condition}"
    ),
}


def dialect_named(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise InvalidArgument(f"the transactional outbox needs PostgreSQL or SQLite, not {name}")
    return _DIALECTS[name]


def database_error(error: BaseException) -> TenureError:
    """A driver's error in one line. Its further lines only quote the statement, or give hints."""
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return TenureError(f"the relay cannot use its table: {cause}")


class Execute(Protocol):
    def __call__(self, sql: str, parameters: Mapping[str, object], /) -> Sequence[Sequence[Any]]:
        """Run and commit a statement with `:name` parameters, and return its rows.

        Raises a `database_error` if the database fails.
        """


class Candidate(NamedTuple):
    id: int
    size_bytes: int
    is_free: bool


class OutboxTable:
    def __init__(self, execute: Execute, quoted_name: str, dialect: Dialect) -> None:
        self._execute = execute
        self._name = quoted_name
        self._now, self._unlocked = dialect.now_ms, dialect.unlocked

    def free_streams(self, after: str, limit: int) -> list[str]:
        """The next streams by name whose first row is not held, found by a loose index scan."""
        next_stream = f"SELECT min(stream) FROM {self._name} WHERE parked = false AND stream >"
        first_hold = self._first_rows("held_until_ms", "streams.name", 1)
        sql = f"""
            WITH RECURSIVE streams (name) AS (
                {next_stream} :after
                UNION ALL
                SELECT ({next_stream} streams.name) FROM streams WHERE name IS NOT NULL
            )
            SELECT name FROM streams WHERE ({first_hold}) <= {self._now} LIMIT {limit:d}
        """
        return [name for (name,) in self._execute(sql, {"after": after})]

    def candidates(self, stream: str, limit: int) -> list[Candidate]:
        """A stream's first rows, without their contents."""
        columns = f"id, length(payload) + length(options), held_until_ms <= {self._now}"
        found = self._execute(self._first_rows(columns, ":stream", limit), {"stream": stream})
        return [Candidate(*each) for each in found]

    def lease(self, ids: Sequence[int], holder: str, duration_ms: int) -> dict[int, StoredRow]:
        """Take those of the rows that are still free, and return them by id."""
        free = f"id IN ({_listed(ids)}) AND held_until_ms <= {self._now} AND parked IS NOT true"
        self._execute(
            f"""
            UPDATE {self._name} SET holder = :holder, held_until_ms = {self._now} + {duration_ms:d}
            WHERE {self._unlocked.format(table=self._name, condition=free)}
            """,
            {"holder": holder},
        )
        # With RETURNING, the locks would last until a relay that has frozen read the payloads.
        found = self._execute(
            f"""
            SELECT id, version, stream, options, payload, failures, {self._now} - enqueued_at_ms
            FROM {self._name} WHERE {_still_held(ids)}
            """,
            {"holder": holder},
        )
        return {each[0]: StoredRow(*each) for each in found}

    def delete(self, ids: Sequence[int], holder: str) -> None:
        self._execute(f"DELETE FROM {self._name} WHERE {_still_held(ids)}", {"holder": holder})

    def release(self, ids: Sequence[int], holder: str) -> None:
        self._end_lease(ids, "held_until_ms = 0", holder=holder)

    def put_off(self, ids: Sequence[int], holder: str, error: str, pause_ms: int) -> None:
        change = f"held_until_ms = {self._now} + {pause_ms:d}, {_FAILED}"
        self._end_lease(ids, change, holder=holder, error=error)

    def park(self, ids: Sequence[int], holder: str, error: str) -> None:
        change = f"held_until_ms = 0, parked = true, {_FAILED}"
        self._end_lease(ids, change, holder=holder, error=error)

    def _end_lease(self, ids: Sequence[int], change: str, **parameters: str) -> None:
        sql = f"UPDATE {self._name} SET holder = NULL, {change} WHERE {_still_held(ids)}"
        self._execute(sql, parameters)

    def _first_rows(self, columns: str, stream: str, limit: int) -> str:
        # Given `stream =`, PostgreSQL may walk the primary key past every other stream's rows.
        return f"""
            SELECT {columns} FROM {self._name}
            WHERE parked = false AND stream >= {stream} AND stream <= {stream}
            ORDER BY stream, id LIMIT {limit:d}
        """


def _still_held(ids: Iterable[int]) -> str:
    """An id is not enough: another relay may have the row now, or a restore have reused the id."""
    return f"id IN ({_listed(ids)}) AND holder = :holder"


def _listed(ids: Iterable[int]) -> str:
    return ",".join(f"{each:d}" for each in ids)
