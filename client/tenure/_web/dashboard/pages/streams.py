"""The table of streams, a stream's page with its live tail, and publishing a test record."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from starlette.responses import Response

from tenure._api.async_client import AsyncClient
from tenure._api.reads import listings
from tenure._core.core import Core
from tenure._display.parsing import parse_seconds
from tenure._types import arguments, replies
from tenure._types.errors import Unavailable
from tenure._types.results import StreamInfo
from tenure._web.dashboard import urls
from tenure._web.dashboard.display.charts import Charts
from tenure._web.dashboard.display.payloads import ShownRecord
from tenure._web.dashboard.display.tables import Table
from tenure._web.dashboard.monitoring.groups import Group
from tenure._web.dashboard.routing import action, page
from tenure._web.dashboard.visit import Visit, required
from tenure_proto.units import MIB

_TAIL_RECORDS = 25
_TAIL_BYTES = MIB
"""About the most that a tail reads from one shard, so it shows fewer records if they are large."""


class _Stream(NamedTuple):
    info: StreamInfo
    """Its size and offsets are None if a shard of it is out of reach."""

    @property
    def records(self) -> int | None:
        offsets = self.info.offsets
        return None if offsets is None else sum(map(len, offsets.values()))


_COLUMNS: dict[str, Callable[[_Stream], Any]] = {
    "name": attrgetter("info.name"),
    "records": lambda stream: stream.records or 0,
    "size": lambda stream: stream.info.size_bytes or 0,
}


async def _read_streams(client: AsyncClient, only: str | None) -> list[_Stream]:
    async def plan(core: Core) -> list[_Stream]:
        if only is None:
            infos, _ = await listings.list_streams(core)
        else:
            infos = [await listings.look_up_stream(core, only)]
        sizes, _ = await listings.stream_sizes(core, infos)
        return [_Stream(replies.stream_info(each, sizes.get(each.name))) for each in infos]

    return await client._driver().run(plan)


async def _sampled_groups(visit: Visit) -> list[Group]:
    sampled = (await visit.sampled_groups()).value
    return list(sampled.groups.values()) if sampled else []


async def _list(visit: Visit) -> Response:
    streams, groups = await asyncio.gather(
        visit.read(("streams",), lambda client: _read_streams(client, None), costly=True),
        _sampled_groups(visit),
    )
    return visit.render(
        "streams.html",
        streams=streams,
        table=Table.of(streams.value or [], visit.query, _COLUMNS["name"], _COLUMNS, "name"),
        group_counts=Counter(each.info.stream for each in groups),
    )


async def _show(visit: Visit) -> Response:
    name = visit.stream
    arguments.check_stream(name)
    found, groups = await asyncio.gather(
        visit.read(("stream", name), lambda client: _read_streams(client, name)),
        _sampled_groups(visit),
    )
    [stream] = required(found)
    return visit.render(
        "stream.html",
        stream=stream,
        groups=[each for each in groups if each.info.stream == name],
        tail=await visit.read(("tail", name), lambda client: _read_tail(client, stream)),
        charts=Charts(visit.monitor.history),
    )


async def _read_tail(client: AsyncClient, stream: _Stream) -> list[ShownRecord]:
    """Return the newest records, the newest first."""
    info = stream.info
    if info.offsets is None:
        raise Unavailable(f"a shard of stream {info.name!r} is out of reach")
    average_bytes = (info.size_bytes or 1) / (stream.records or 1)
    count = max(1, min(_TAIL_RECORDS, int(_TAIL_BYTES / average_bytes)))
    start = {shard: max(kept.start, kept.stop - count) for shard, kept in info.offsets.items()}
    newest = {shard: deque[ShownRecord](maxlen=count) for shard in start}
    async with client.replay(info.name, start=start) as records:
        async for record in records:
            newest[record.shard].append(ShownRecord.of(record))
    merged = [record for of_shard in newest.values() for record in of_shard]
    return sorted(merged, key=attrgetter("published_at", "offset"), reverse=True)[:_TAIL_RECORDS]


async def _ask_publish(visit: Visit) -> Response:
    return visit.render("dialogs/publish.html", stream=visit.query.get("stream", ""))


async def _publish(visit: Visit) -> Response:
    form = visit.form
    stream = form.get("stream", "").strip()
    delay_s = visit.field("delay", "Delay", parse_seconds, if_empty="0")
    payload = form.get("payload", "").replace("\r\n", "\n")  # A browser sends breaks as CRLF.
    with visit.client() as client:
        receipt = await client.publish(
            stream, payload, key=form.get("key") or None, id=form.get("id") or None, delay=delay_s
        )
    verb = "That id was already published" if receipt.duplicate else "Published"
    message = f"{verb} to {stream}, at {receipt.shard}:{receipt.offset}."
    return visit.done(message, urls.stream(stream))


ROUTES = [
    page("/streams", _list),
    page("/streams/{stream:name}", _show),
    page("/publish", _ask_publish),
    action("/publish", _publish),
]
