"""Reading a stream's log: one record, a page, or without end as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from pydantic_core import to_json

from tenure._api import descriptions, pages
from tenure._api.async_client import AsyncIteration
from tenure._api.bookmarks import Bookmark, BookmarkedReader
from tenure._types import records, results
from tenure._types.errors import NotFound, Unavailable
from tenure._web.api.fields import STREAM, Offset, Shard, StartInQuery, StreamName, doc
from tenure._web.api.operations import Call, Routes, header
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from tenure._web.api.records import Record, show_record
from tenure_proto.units import KIB

routes = Routes("Records")

KEEP_ALIVE_S = 15.0
_LOOK_FOR_STREAM_S = 0.5
_WRITE_BYTES = 64 * KIB
_KEEP_ALIVE = b": keep-alive\n\n"
_BEGINNING = "beginning"
"""The id of the first event while the stream does not exist."""


class Records(Page):
    """A page of a stream's log."""

    records: Annotated[list[Record], doc("One shard after another, and on each by offset.")]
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
) -> Records:
    """Read a stream's records, a page at a time

    A `cursor` takes the place of `start`.
    """
    place = Bookmark.parse("cursor", cursor) if cursor else start
    page: list[Record] = []
    size, has_more = 0, False
    async with _opened(call, stream, place, endless=False) as (reader, log):
        async for record in log:
            if has_more := len(page) == limit or size >= pages.PAGE_BYTES:
                break
            page.append(show_record(record))
            size += pages.size_bytes(record)
            reader.bookmark.move_past(record)
    position = str(reader.bookmark)
    return {"records": page, "position": position, "next": position if has_more else None}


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
    place: results.Start | Bookmark = start
    if last_id := header(call.scope, b"last-event-id"):
        place = "beginning" if last_id == _BEGINNING else Bookmark.parse("Last-Event-ID", last_id)
    if not isinstance(place, Bookmark) and not await _exists(call, stream):
        place = "beginning"
        yield _position(_BEGINNING)
        while not await _appears(call, stream):
            yield _KEEP_ALIVE
    async with _opened(call, stream, place, endless=True) as (reader, log):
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
