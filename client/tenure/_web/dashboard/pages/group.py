"""A group's page: its ledger, charts, limits, workers, dead letters by reason and jobs."""

import asyncio
from typing import NamedTuple, TypeVar

from starlette.responses import Response

from tenure._api.async_client import AsyncClient
from tenure._api.calls import dead, jobs
from tenure._api.stateless import pages
from tenure._api.stateless.pages import Page
from tenure._display.parsing import parse_shard_offset
from tenure._types.results import DeadLetter, Location
from tenure._web.dashboard.display.charts import Charts
from tenure._web.dashboard.display.payloads import ShownRecord
from tenure._web.dashboard.monitoring import attention
from tenure._web.dashboard.monitoring.groups import STATES
from tenure._web.dashboard.monitoring.monitor import Read
from tenure._web.dashboard.monitoring.shared_reads import Reading
from tenure._web.dashboard.pages import group_reads
from tenure._web.dashboard.routing import page
from tenure._web.dashboard.visit import Visit, required

T = TypeVar("T")

_JOBS_PER_PAGE = 20
_SEARCH_S = 30.0


class _JobQuery(NamedTuple):
    """Which jobs the URL asks for."""

    state: str
    key: str | None
    reason: str | None
    start: tuple[int, int]


class _Jobs(NamedTuple):
    items: list[tuple[ShownRecord, Location]]
    next: tuple[int, int] | None


async def _show(visit: Visit) -> Response:
    key, listed = visit.group_key, _job_query(visit)
    group, workers, reasons, listing = await asyncio.gather(
        group_reads.group(visit),
        visit.read((*key, "workers"), lambda client: client.consumers(*key)),
        group_reads.dead_reasons(visit),
        _dead_letters(visit, listed) if listed.state == "dead" else _jobs(visit, listed),
    )
    found = required(await group_reads.with_trends(visit, group))
    return visit.render(
        "group.html",
        group=found,
        findings=[attention.of_group(found, trouble) for trouble in found.troubles],
        workers=workers,
        reasons=reasons,
        listed=listed,
        listing=listing,
        charts=Charts(visit.monitor.history),
    )


def _job_query(visit: Visit) -> _JobQuery:
    query = visit.query
    state = query["state"] if query.get("state") in STATES else "ready"
    shard, offset = parse_shard_offset(query.get("from") or "0:0")
    reason = query.get("reason") if state == "dead" else None
    return _JobQuery(state, query.get("key") or None, reason, (shard or 0, offset))


async def _dead_letters(visit: Visit, listed: _JobQuery) -> Reading[Page[DeadLetter]]:
    listing = dead.dead_letters(*visit.group_key, key=listed.key, reason=listed.reason)
    plan = pages.read(listing, listed.start, _JOBS_PER_PAGE, _SEARCH_S)
    return await _shared(visit, listed, lambda client: client._driver().run(plan))


async def _jobs(visit: Visit, listed: _JobQuery) -> Reading[_Jobs]:
    listing = jobs.peek(*visit.group_key, listed.state, listed.key)
    plan = pages.read(listing, listed.start, _JOBS_PER_PAGE, _SEARCH_S)

    async def read(client: AsyncClient) -> _Jobs:
        found = await client._driver().run(plan)
        return _Jobs([(ShownRecord.of(job), job.location) for job in found.items], found.next)

    return await _shared(visit, listed, read)


async def _shared(visit: Visit, listed: _JobQuery, read: Read[T]) -> Reading[T]:
    is_search = listed.key is not None or listed.reason is not None
    return await visit.read((*visit.group_key, listed), read, costly=is_search)


ROUTES = [page(group_reads.PATH, _show)]
