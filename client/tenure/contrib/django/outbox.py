"""The transactional outbox for Django: jobs that commit, or roll back, with your data.

The functions here write to the default database, and `using(alias)` has them for another.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, Unpack

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS

from tenure import Client, Duration, Outgoing, Payload, Task
from tenure.contrib._outbox import rows
from tenure.contrib._outbox.relay import LEASE_S, Relay
from tenure.contrib._outbox.rows import RecordOptions
from tenure.contrib.django import _outbox_table

__all__ = ["Outbox", "aadd", "add", "aenqueue", "apublish", "enqueue", "publish", "relay", "using"]

_P = ParamSpec("_P")


class Outbox:
    """The outbox in one database.

    Each call that adds a record checks it, inserts one row in the transaction that is open on that
    database, and returns the record's id. It raises what `Client.publish` would for a bad argument,
    and does not talk to the cluster. Outside `atomic` the row commits at once.
    """

    def __init__(self, alias: str = DEFAULT_DB_ALIAS) -> None:
        self._alias = alias

    def enqueue(self, task: Task[_P, Any], /, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """Add a job of a task. Give it options with `task.using`."""
        return self.add(*rows.job_of(task, args, kwargs))

    def publish(
        self, stream: str, payload: Payload | None = None, **options: Unpack[RecordOptions]
    ) -> str:
        """Add a record, given as to `Client.publish`."""
        return self.add(stream, Outgoing(payload, **options))

    def add(self, stream: str, record: Outgoing) -> str:
        """Add a record that is ready made."""
        record_id, columns = rows.encode(stream, record)
        _outbox_table.insert(self._alias, columns)
        return record_id

    async def aenqueue(self, task: Task[_P, Any], /, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """`enqueue`, for async code."""
        return await self.aadd(*rows.job_of(task, args, kwargs))

    async def apublish(
        self, stream: str, payload: Payload | None = None, **options: Unpack[RecordOptions]
    ) -> str:
        """`publish`, for async code."""
        return await self.aadd(stream, Outgoing(payload, **options))

    async def aadd(self, stream: str, record: Outgoing) -> str:
        """`add`, for async code."""
        return await sync_to_async(self.add)(stream, record)

    def relay(
        self, client: Client | None = None, *, lease: Duration = LEASE_S
    ) -> Callable[[], bool]:
        """Return a function for `Worker.background` that publishes one batch of committed rows.

        The function returns whether it found any, and raises `TenureError` if the database fails.
        `client` is by default its worker's. `lease` is how long rows wait for a dead relay.
        """
        return Relay(_outbox_table.of(self._alias), client, lease).relay


def using(alias: str) -> Outbox:
    """The outbox in the database that has this alias in `DATABASES`."""
    return Outbox(alias)


_default = Outbox()
enqueue, publish, add = _default.enqueue, _default.publish, _default.add
aenqueue, apublish, aadd = _default.aenqueue, _default.apublish, _default.aadd
relay = _default.relay
