"""Declaring, changing and listing streams."""

from operator import attrgetter
from typing import Annotated

from typing_extensions import TypedDict

from tenure._api.reads import descriptions
from tenure._types.arguments import MAX_INT32, MAX_INT64
from tenure._types.results import StreamInfo
from tenure._web.api import paging
from tenure._web.api.fields import MAX_DELAY_S, STREAM, Body, StreamName, doc
from tenure._web.api.operations import Call, Routes
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page

routes = Routes("Streams")

_MaxAge = Annotated[float, doc("For how many seconds records are kept. 0 is for ever.", ge=0)]
_MaxBytes = Annotated[int, doc("The most that it stores. 0 is no limit.", ge=0, le=MAX_INT64)]
_DedupeWindow = Annotated[
    float, doc("For how many seconds an id is remembered.", ge=0, le=MAX_DELAY_S)
]
_Shards = Annotated[int, doc("How many shards it is spread over.", ge=1, le=MAX_INT32)]


class StreamChanges(Body, total=False):
    """The settings that can change."""

    max_age: _MaxAge
    max_bytes: _MaxBytes
    dedupe_window: _DedupeWindow


class StreamSettings(StreamChanges, total=False):
    """A stream's settings. Those left out get their defaults, or stay as they are."""

    shards: _Shards


class Offsets(TypedDict):
    """The offsets that a stream's log has on one shard."""

    first: Annotated[int, doc("The oldest that retention has left.")]
    end: Annotated[int, doc("The one that the next record will get.")]


class Stream(TypedDict):
    """A stream and its settings."""

    name: StreamName
    shard_ids: Annotated[tuple[int, ...], doc("The shards that hold it.")]
    shards: _Shards
    max_age: _MaxAge
    max_bytes: _MaxBytes
    dedupe_window: _DedupeWindow
    size_bytes: Annotated[int | None, doc("What it stores. Null unless sizes were asked for.")]
    offsets: Annotated[dict[int, Offsets] | None, doc("By shard. Null when `size_bytes` is.")]


class Streams(Page):
    """A page of the streams that the token may see."""

    streams: Annotated[list[Stream], doc("By name.")]


@routes("GET", "/v1/streams")
async def list_streams(
    call: Call,
    with_sizes: Annotated[bool, doc("Also ask the shards for sizes and offsets.")] = False,
    cursor: Cursor = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Streams:
    """List the streams"""
    found = await call.client.streams(with_sizes=with_sizes, timeout=call.timeout)
    page, following = paging.by_name(found, attrgetter("name"), _show, cursor, limit)
    return {"streams": page, "next": following}


@routes("GET", STREAM)
async def get_stream(call: Call, stream: StreamName) -> Stream:
    """Get a stream's settings, size and offsets"""
    return _show(await call.run(descriptions.stream(stream, call.timeout)))


@routes("PUT", STREAM)
async def declare_stream(call: Call, stream: StreamName, body: StreamSettings) -> Stream:
    """Declare a stream

    Create it, or check that it has the settings given. A setting that nobody has given before is
    set, unless it is `shards`. Any other difference is a CONFLICT.
    """
    return _show(await call.client.declare_stream(stream, **body, timeout=call.timeout))


@routes("PATCH", STREAM)
async def update_stream(call: Call, stream: StreamName, body: StreamChanges) -> Stream:
    """Change a stream's settings"""
    return _show(await call.client.update_stream(stream, **body, timeout=call.timeout))


@routes("DELETE", STREAM)
async def delete_stream(call: Call, stream: StreamName) -> None:
    """Delete a stream

    Its records and groups go with it. For a day, only declaring brings it back.
    """
    await call.client.delete_stream(stream, timeout=call.timeout)


def _show(info: StreamInfo) -> Stream:
    offsets = {
        shard: Offsets(first=each.start, end=each.stop)
        for shard, each in (info.offsets or {}).items()
    }
    return {
        "name": info.name,
        "shard_ids": info.shard_ids,
        "shards": info.shards,
        "max_age": info.max_age,
        "max_bytes": info.max_bytes,
        "dedupe_window": info.dedupe_window,
        "size_bytes": info.size_bytes,
        "offsets": offsets or None,
    }
