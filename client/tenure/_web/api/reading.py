"""Reading a stream's log: one record, a page, or without end as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from pydantic_core import to_json

from tenure._api.async_client import AsyncIteration
from tenure._api.reads import descriptions
from tenure._api.stateless import pages
from tenure._api.stateless.bookmarks import Bookmark, BookmarkedReader
from tenure._types import records, results
from tenure._types.errors import NotFound, Unavailable
from tenure._web.api.fields import MAX_WAIT_S, STREAM, Offset, Shard, StartInQuery, StreamName, doc
from tenure._web.api.operations import Call, Routes, header
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from tenure._web.api.records import Record, runs, show_record, show_run
from tenure_proto.units import KIB

routes = Routes("Records")

KEEP_ALIVE_S = 15.0
_LOOK_FOR_STREAM_S = 0.5
_WRITE_BYTES = 64 * KIB
_KEEP_ALIVE = b": keep-alive\n\n"
_BEGINNING = "beginning"
"""The position in a stream that does not exist yet."""

_Wait = Annotated[
    float | None, doc("For how many seconds to wait for a record.", ge=0, le=MAX_WAIT_S)
]


class Records(Page):
    """A page of a stream's log."""

    records: Annotated[list[Record], doc("Those of one shard are in the order of their offsets.")]
    position: Annotated[
        str, doc("Where the page ends, even the last. It serves as a `cursor` or `Last-Event-ID`.")
    ]


@routes("GET", STREAM + "/records/{shard}/{offset}")
async def read(call: Call, stream: StreamName, shard: Shard, offset: Offset) -> Record:
    """Read one record"""
    return show_record(await call.client.read(stream, shard, offset, timeout=call.timeout))


@routes("GET", STREAM + "/records")
async def replay(
    call: Call,
    stream: StreamName,
    start: StartInQuery = "beginning",
    cursor: Cursor = "",
    limit: Limit = DEFAULT_LIMIT,
    wait: _Wait = None,
) -> Records:
    """Read a stream's records, a page at a time

    A `cursor` takes the place of `start`. The pages go through one shard after another.

    With a `wait`, even 0, they follow the stream: each page starts with another shard, and a stream
    that does not exist gives an empty page, whose position leads to the stream's beginning.
    """
    origin = _parse_position("cursor", cursor) if cursor else start
    wait_ends = asyncio.get_running_loop().time() + (wait or 0)
    if wait:
        call.will_wait()
    if wait is not None and await _is_yet_to_come(call, stream, origin):
        origin = "beginning"
        if not (wait and await _ends_by(wait_ends, call, _wait_for_stream(call, stream))):
            return {"records": [], "position": _BEGINNING, "next": None}
    async with _opened(call, stream, origin, endless=False) as (reader, log):
        has_more = reader.has_more()
        if wait and not has_more:
            arrival = call.run(lambda core: reader.wait_for_more())
            has_more = await _ends_by(wait_ends, call, arrival)
        page = await _next_page(reader, log, limit) if has_more else []
    if wait is not None and page:
        reader.bookmark.rotate()
    position = str(reader.bookmark)
    is_last = not (page and reader.has_more())
    return {"records": page, "position": position, "next": None if is_last else position}


@routes("GET", STREAM + "/events")
async def subscribe(
    call: Call, stream: StreamName, start: StartInQuery = "new"
) -> AsyncGenerator[bytes, None]:
    """Follow a stream as server-sent events

    The first event is a `position`. Each record is then an unnamed event, whose data is a Record.
    Send any event's id back as `Last-Event-ID`, to any gateway, to go on with no gap or repeat. An
    error after the start is a last event, named `problem`. A stream that does not exist is waited
    for, and sent from its beginning.
    """
    call.will_wait()
    last_id = header(call.scope, b"last-event-id")
    origin = _parse_position("Last-Event-ID", last_id) if last_id else start
    if await _is_yet_to_come(call, stream, origin):
        origin = "beginning"
        yield _position(_BEGINNING)
        while not await _appears(call, stream):
            yield _KEEP_ALIVE
    async with _opened(call, stream, origin, endless=True) as (reader, log):
        yield _position(str(reader.bookmark))
        while True:
            yield await _next_events(reader, log)


@asynccontextmanager
async def _opened(
    call: Call, stream: str, start: results.Start | Bookmark, *, endless: bool
) -> AsyncIterator[tuple[BookmarkedReader, AsyncIteration[records.Record]]]:
    reader = BookmarkedReader(
        call.client._driver().core, stream, start, call.timeout, endless=endless
    )
    async with AsyncIteration(call.client, lambda core: reader) as log:
        yield reader, log


def _parse_position(what: str, text: str) -> results.Start | Bookmark:
    return "beginning" if text == _BEGINNING else Bookmark.parse(what, text)


async def _ends_by(deadline: float, call: Call, waiting: Awaitable[None]) -> bool:
    """False if the deadline comes first, or the caller hangs up, or the gateway stops."""
    async with call.interruptible(), asyncio.timeout_at(deadline):
        await waiting
        return True
    return False


async def _is_yet_to_come(call: Call, stream: str, start: results.Start | Bookmark) -> bool:
    """Whether to wait for the stream. A bookmark shows that it existed, so it is not awaited."""
    return not isinstance(start, Bookmark) and not await _exists(call, stream)


async def _exists(call: Call, stream: str) -> bool:
    with suppress(NotFound):
        await call.run(descriptions.check_readable(stream, call.timeout))
        return True
    return False


async def _appears(call: Call, stream: str) -> bool:
    """Look for the stream until a keep-alive is due."""
    for _ in range(round(KEEP_ALIVE_S / _LOOK_FOR_STREAM_S) + 1):
        await asyncio.sleep(_LOOK_FOR_STREAM_S)
        with suppress(Unavailable):  # A subscription waits through any outage.
            if await _exists(call, stream):
                return True
    return False


async def _wait_for_stream(call: Call, stream: str) -> None:
    while not await _appears(call, stream):
        pass


async def _next_page(
    reader: BookmarkedReader, log: AsyncIteration[records.Record], limit: int
) -> list[Record]:
    page: list[records.Record] = []
    size = 0
    async for record in log:
        page.append(record)
        size += pages.size_bytes(record)
        reader.bookmark.move_past(record)
        if len(page) == limit or size >= pages.PAGE_BYTES:
            break
    return [each for run in runs(page) for each in show_run(run)]


async def _next_events(reader: BookmarkedReader, log: AsyncIteration[records.Record]) -> bytes:
    """Wait for a record, and add those at hand. The reader fetches only when it has none left."""
    try:
        async with asyncio.timeout(KEEP_ALIVE_S):
            record: records.Record | None = await anext(log)
    except TimeoutError:
        return _KEEP_ALIVE
    events = bytearray()
    while record is not None:
        reader.bookmark.move_past(record)
        # JSON has no raw line break, so no text of a record's can end the event.
        events += b"id: %b\ndata: %b\n\n" % (
            str(reader.bookmark).encode(),
            to_json(show_record(record)),
        )
        record = reader.take() if len(events) < _WRITE_BYTES else None
    return bytes(events)


def _position(event_id: str) -> bytes:
    """It has data, since some clients overlook the id of an event that has none."""
    return f"event: position\nid: {event_id}\ndata: {{}}\n\n".encode()
