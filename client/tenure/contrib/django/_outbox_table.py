"""Reaching the transactional outbox's table through Django's connections."""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import RawSQL

from tenure import InvalidArgument
from tenure.contrib._outbox import rows, table
from tenure.contrib._outbox.table import OutboxTable


def insert(alias: str, columns: rows.Columns) -> None:
    if not apps.is_installed("tenure.contrib.django"):
        raise ImproperlyConfigured(
            'the transactional outbox needs "tenure.contrib.django" in INSTALLED_APPS'
        )
    now = RawSQL(table.dialect_named(_connection(alias).vendor).now_ms, ())
    # Not imported, so that a module of tasks can import the outbox before Django is set up.
    model = apps.get_model("tenure", "OutboxRow")
    model._default_manager.using(alias).create(enqueued_at_ms=now, **columns)


def of(alias: str) -> OutboxTable:
    connection = _connection(alias)
    dialect = table.dialect_named(connection.vendor)
    return OutboxTable(partial(_execute, alias), connection.ops.quote_name(rows.TABLE), dialect)


def _connection(alias: str) -> BaseDatabaseWrapper:
    if alias not in connections:
        raise InvalidArgument(f"DATABASES has no {alias!r}, only {', '.join(connections)}")
    return connections[alias]


def _execute(alias: str, sql: str, parameters: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    connection = connections[alias]
    _this_thread.connections.add(connection)
    try:
        if not connection.get_autocommit():
            raise InvalidArgument(
                "the relay needs autocommit: inside a transaction it would publish rows that may "
                "yet be rolled back. In a test, use TransactionTestCase"
            )
        with connection.cursor() as cursor:
            cursor.execute(re.sub(r":(\w+)", r"%(\1)s", sql), parameters)
            return list(cursor.fetchall()) if cursor.description else []
    except Error as error:
        connection.close()  # Django reconnects only after a close.
        raise table.database_error(error) from None


class _ClosedWithThread(set[BaseDatabaseWrapper]):
    """Django leaves an ended thread's connections open, and then cannot drop a test database."""

    def __del__(self) -> None:
        # A fork or the exit ends threads from outside, where their connections may not be used.
        with suppress(Error):
            for connection in self:
                connection.close()


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.connections = _ClosedWithThread()


_this_thread = _ThisThread()
