"""The table of schedules."""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from starlette.responses import Response

from tenure._api.async_client import AsyncClient
from tenure._types.results import Schedule
from tenure._web.dashboard.display.payloads import CELL_BYTES, Preview
from tenure._web.dashboard.display.tables import Table
from tenure._web.dashboard.routing import page
from tenure._web.dashboard.visit import Visit


class _Row(NamedTuple):
    schedule: Schedule
    """Without its payload."""
    payload: Preview


_COLUMNS: dict[str, Callable[[_Row], Any]] = {
    "name": attrgetter("schedule.name"),
    "stream": attrgetter("schedule.stream"),
    "next": lambda row: row.schedule.next_at.timestamp() if row.schedule.next_at else math.inf,
    "last": lambda row: row.schedule.last_at.timestamp() if row.schedule.last_at else 0,
}


async def _read(client: AsyncClient) -> list[_Row]:
    return [
        _Row(replace(each, payload=b""), Preview.of(each.payload, CELL_BYTES))
        for each in await client.schedules()
    ]


async def _show(visit: Visit) -> Response:
    rows = await visit.read(("schedules",), _read, costly=True)
    table = Table.of(rows.value or [], visit.query, _text_of, _COLUMNS, "name")
    return visit.render("schedules.html", schedules=rows, table=table)


def _text_of(row: _Row) -> str:
    return f"{row.schedule.name} {row.schedule.stream}"


ROUTES = [page("/schedules", _show)]
