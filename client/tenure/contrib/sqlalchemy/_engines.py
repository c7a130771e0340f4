"""Running the relay's statements through SQLAlchemy.

No error from here quotes a URL, which may hold a password.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, NoSuchModuleError
from sqlalchemy.pool import SingletonThreadPool, StaticPool

from tenure import InvalidArgument
from tenure.contrib._outbox.table import OutboxTable, database_error, dialect_named

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

Rows = Sequence[Sequence[Any]]
WithConnection = Callable[[Callable[[Connection], Rows]], Rows]
"""Calls a function with a connection."""


def reach(table: Table, engine: Engine | URL | str) -> OutboxTable:
    """Make the relay's view of a table. It connects at its first statement."""
    with_connection: WithConnection
    if isinstance(engine, URL | str):
        engine, with_connection = _open(_parse(engine))
    elif isinstance(engine, Engine) and not engine.dialect.is_async:
        if isinstance(engine.pool, StaticPool | SingletonThreadPool):
            raise InvalidArgument(
                f"an engine with a {type(engine.pool).__name__} shares its connection, so the "
                "relay would see and commit your open transaction; keep SQLite in a file"
            )
        with_connection = partial(_with_connection, engine)
    else:
        raise TypeError(
            f"engine must be a blocking Engine or a URL, not {type(engine).__name__}; "
            "an async engine's connections belong to your event loop, so give its .url"
        )
    dialect = dialect_named(engine.name)
    return OutboxTable(partial(_execute, with_connection), _quoted_name(table, engine), dialect)


def _parse(given: URL | str) -> URL:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    # After an unescaped @, the rest of the password would be taken for the host, and be printed.
    if url is None or (url.password and "@" in f"{url.host}{url.database}{url.query}"):
        raise InvalidArgument(
            "the database's URL is not like postgresql+psycopg://USER:PASSWORD@HOST/NAME or "
            "sqlite:///FILE; write an @ in any of its parts as %40"
        )
    if url.get_backend_name() == "postgres":  # Hosting services give such URLs.
        raise InvalidArgument("SQLAlchemy has no postgres://; begin with postgresql+psycopg://")
    dialect_named(url.get_backend_name())
    return url


def _open(url: URL) -> tuple[Engine, WithConnection]:
    try:
        if not url.get_dialect().is_async:
            engine = create_engine(url)
            return engine, partial(_with_connection, engine)
        owner = _AsyncEngineOwner(url)
    except (ImportError, NoSuchModuleError) as error:
        raise InvalidArgument(f"the driver {url.drivername} cannot be loaded: {error}") from None
    except (ArgumentError, TypeError, ValueError):
        raise InvalidArgument(f"the database's URL does not suit {url.drivername}") from None
    return owner.engine.sync_engine, owner.with_connection


def _quoted_name(table: Table, engine: Engine) -> str:
    translations = engine.get_execution_options().get("schema_translate_map") or {}
    schema = translations.get(table.schema, table.schema)
    preparer = engine.dialect.identifier_preparer
    name = preparer.quote(table.name)
    return f"{preparer.quote_schema(schema)}.{name}" if schema else name


def _execute(with_connection: WithConnection, sql: str, parameters: Mapping[str, object]) -> Rows:
    def run(connection: Connection) -> Rows:
        # Statements list their rows' ids, so they would only push others out of the cache.
        connection.execution_options(compiled_cache=None)
        if connection.dialect.name == "postgresql":
            # A relay that froze before a separate COMMIT would keep its locks.
            connection.execution_options(isolation_level="AUTOCOMMIT")
        with connection.begin():
            result = connection.execute(text(sql), parameters)
            return result.all() if result.returns_rows else []

    try:
        return with_connection(run)
    except Exception as error:  # SQLAlchemy does not wrap all that async drivers raise.
        raise database_error(getattr(error, "orig", None) or error) from None


def _with_connection(engine: Engine, run: Callable[[Connection], Rows]) -> Rows:
    with engine.connect() as connection:
        return run(connection)


class _AsyncEngineOwner:
    """An engine with an async driver, and a thread for the event loop of its connections."""

    def __init__(self, url: URL) -> None:
        from sqlalchemy.ext.asyncio import create_async_engine

        self.engine = create_async_engine(url)
        self._loop = asyncio.new_event_loop()
        unused = asyncio.Event()
        threading.Thread(
            target=self._run,
            args=(self._loop, self.engine, unused),
            name="tenure-relay",
            daemon=True,
        ).start()
        weakref.finalize(self, self._loop.call_soon_threadsafe, unused.set).atexit = False

    def with_connection(self, run: Callable[[Connection], Rows]) -> Rows:
        async def call() -> Rows:
            async with self.engine.connect() as connection:
                return await connection.run_sync(run)

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    @staticmethod
    def _run(loop: asyncio.AbstractEventLoop, engine: "AsyncEngine", unused: asyncio.Event) -> None:
        with closing(loop):
            loop.run_until_complete(unused.wait())
            loop.run_until_complete(engine.dispose())
