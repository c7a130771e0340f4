"""A job's page, finding a job by its id, cancelling it and running it now."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from tenure._api.async_client import AsyncClient
from tenure._display.parsing import parse_shard_offset
from tenure._types.errors import (
    Conflict,
    InvalidArgument,
    JobFailed,
    NotFinished,
    NotFound,
    Unsupported,
)
from tenure._types.results import Location, Receipt, State
from tenure._web.dashboard import urls
from tenure._web.dashboard.display.payloads import PAGE_BYTES, Preview, ShownRecord
from tenure._web.dashboard.pages import group_reads
from tenure._web.dashboard.routing import action, page
from tenure._web.dashboard.visit import Visit, required

_PATH = f"{group_reads.PATH}/jobs/{{shard}}/{{offset}}"
_RECORD_PERIOD_S = 60.0
"""A record never changes, and may be large."""


class _Standing(NamedTuple):
    location: Location
    ending: str | None = None
    """How an Acked job ended, if its group remembers: "completed", "cancelled" and so on."""
    result: Preview | None = None


def _place(visit: Visit) -> Receipt:
    params = visit.request.path_params
    shard, offset = parse_shard_offset(f"{params['shard']}:{params['offset']}")
    return Receipt(shard or 0, offset)


def _url(visit: Visit, place: Receipt | Location) -> str:
    return urls.job(visit.group_key, place.shard, place.offset)


async def _show(visit: Visit) -> Response:
    key, place = visit.group_key, _place(visit)

    async def read_standing(client: AsyncClient) -> _Standing:
        location = await client.locate(*key, place.shard, place.offset)
        if location.state is State.ACKED:
            try:
                result = await client.result(*key, place)
            except JobFailed as error:
                return _Standing(location, error.reason)
            except (NotFound, NotFinished, Unsupported):
                return _Standing(location)
            shown = None if result is None else Preview.of(result, PAGE_BYTES)
            return _Standing(location, "completed", shown)
        return _Standing(location)

    async def read_record(client: AsyncClient) -> tuple[ShownRecord, dict[str, str]]:
        record = await client.read(visit.stream, place.shard, place.offset)
        return ShownRecord.of(record, PAGE_BYTES), record.headers

    group, standing, record = await asyncio.gather(
        group_reads.group(visit),
        visit.read((*key, "job", place), read_standing),
        visit.read((*key, "record", place), read_record, period_s=_RECORD_PERIOD_S),
    )
    return visit.render(
        "job.html",
        key=key,
        place=place,
        standing=required(standing),
        record=record,
        group=group.value,
    )


async def _download(visit: Visit) -> Response:
    shard, offset, _ = _place(visit)
    with visit.client() as client:
        record = await client.read(visit.stream, shard, offset)
    disposition = {"Content-Disposition": f'attachment; filename="payload-{shard}-{offset}.bin"'}
    return Response(record.payload, headers=disposition, media_type="application/octet-stream")


async def _find(visit: Visit) -> Response:
    """Take the text as an id, or failing that as SHARD:OFFSET."""
    text = visit.query.get("id", "")
    with visit.client() as client:
        try:
            place: Receipt | Location = await client.find(*visit.group_key, text)
        except (NotFound, Unsupported):
            shard = None
            with suppress(InvalidArgument):
                shard, offset = parse_shard_offset(text)
            if shard is None:
                raise
            place = Receipt(shard, offset)
    return RedirectResponse(_url(visit, place), HTTPStatus.SEE_OTHER)


async def _ask_cancel(visit: Visit) -> Response:
    group = await group_reads.group_now(visit)
    return visit.render("dialogs/cancel.html", group=group, place=_place(visit))


async def _cancel(visit: Visit) -> Response:
    with visit.client() as client:
        changed = await client.cancel(*visit.group_key, _place(visit))
    return _report_change(visit, changed, "Cancelled the job.")


async def _run_now(visit: Visit) -> Response:
    with visit.client() as client:
        changed = await client.reschedule(*visit.group_key, _place(visit), 0)
    return _report_change(visit, changed, "The job is ready to run.")


def _report_change(visit: Visit, changed: bool, message: str) -> Response:
    if not changed:
        raise Conflict("the job is no longer waiting, so nothing was changed")
    return visit.done(message, _url(visit, _place(visit)))


ROUTES = [
    page(f"{group_reads.PATH}/find", _find),
    page(_PATH, _show),
    page(f"{_PATH}/payload", _download),
    page(f"{_PATH}/cancel", _ask_cancel),
    action(f"{_PATH}/cancel", _cancel),
    action(f"{_PATH}/run", _run_now),
]
