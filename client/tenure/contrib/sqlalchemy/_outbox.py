"""The outbox, as users see it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, Unpack

from sqlalchemy import URL, Connection, Engine, MetaData
from sqlalchemy.orm import Session, scoped_session

from tenure import Client, Duration, Outgoing, Payload, Task
from tenure.contrib._outbox import rows
from tenure.contrib._outbox.relay import LEASE_S, Relay
from tenure.contrib._outbox.rows import RecordOptions
from tenure.contrib.sqlalchemy import _engines, _schema

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

P = ParamSpec("P")
Writer: TypeAlias = "Session | scoped_session[Any] | Connection"
AsyncWriter: TypeAlias = "AsyncSession | async_scoped_session[Any] | AsyncConnection"


class Outbox:
    """A table of records that wait for a relay.

    Each call that adds a record checks it, inserts one row in the transaction of the session or
    connection given, and returns the record's id. It raises what `Client.publish` would for a bad
    argument, and does not talk to the cluster.
    """

    def __init__(
        self, metadata: MetaData, name: str = rows.TABLE, *, schema: str | None = None
    ) -> None:
        """Define the table in `metadata`, where `create_all` and Alembic find it."""
        if not isinstance(metadata, MetaData):
            raise TypeError(
                f"metadata must be a MetaData, such as Base.metadata, not {type(metadata).__name__}"
            )
        self.table = _schema.define(metadata, name, schema)
        self._insert = self.table.insert().values(enqueued_at_ms=_schema.NowMs())

    def enqueue(
        self, session: Writer, task: Task[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> str:
        """Add a job of a task. Give it options with `task.using`."""
        return self.add(session, *rows.job_of(task, args, kwargs))

    def publish(
        self,
        session: Writer,
        stream: str,
        payload: Payload | None = None,
        **options: Unpack[RecordOptions],
    ) -> str:
        """Add a record, given as to `Client.publish`."""
        return self.add(session, stream, Outgoing(payload, **options))

    def add(self, session: Writer, stream: str, record: Outgoing) -> str:
        """Add a record that is ready made."""
        # An async session would return a coroutine that nobody awaits, and the job would be lost.
        if not isinstance(session, Session | scoped_session | Connection):
            raise TypeError(
                f"session must be a Session or a Connection, not {type(session).__name__}; "
                "for async ones, await aenqueue, apublish or aadd"
            )
        record_id, columns = rows.encode(stream, record)
        session.execute(self._insert, columns)
        return record_id

    async def aenqueue(
        self, session: AsyncWriter, task: Task[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> str:
        """`enqueue`, for an async session or connection."""
        return await self.aadd(session, *rows.job_of(task, args, kwargs))

    async def apublish(
        self,
        session: AsyncWriter,
        stream: str,
        payload: Payload | None = None,
        **options: Unpack[RecordOptions],
    ) -> str:
        """`publish`, for an async session or connection."""
        return await self.aadd(session, stream, Outgoing(payload, **options))

    async def aadd(self, session: AsyncWriter, stream: str, record: Outgoing) -> str:
        """`add`, for an async session or connection."""
        # This needs greenlet, which programs that are not async may lack.
        from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

        if not isinstance(session, AsyncSession | async_scoped_session | AsyncConnection):
            raise TypeError(
                f"session must be an AsyncSession or an AsyncConnection, "
                f"not {type(session).__name__}"
            )
        record_id, columns = rows.encode(stream, record)
        await session.execute(self._insert, columns)
        return record_id

    def relay(
        self, engine: Engine | URL | str, client: Client | None = None, *, lease: Duration = LEASE_S
    ) -> Callable[[], bool]:
        """Return a function for `Worker.background` that publishes one batch of committed rows.

        The function returns whether it found any, and raises `TenureError` if the database fails.
        `engine` is an `Engine`, or a URL, whose driver may be async. `client` is by default
        its worker's. `lease` is how long rows wait for a relay that has died.
        """
        return Relay(_engines.reach(self.table, engine), client, lease).relay
