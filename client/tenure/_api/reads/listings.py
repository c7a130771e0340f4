"""Listing streams, their sizes and the shards, with failures as `leaderless` describes them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from tenure._api.reads import leaderless
from tenure._api.reads.current_status import current_status
from tenure._core import rpcs
from tenure._core.core import Core
from tenure._core.net.leaders import ANY_NODE
from tenure._types import arguments
from tenure._types.errors import Unavailable
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.jobs_pb2 import StreamSize, StreamSizesRequest
from tenure_proto.v1.settings_pb2 import StreamInfo

_SIZES_PER_CALL = 1000


async def look_up_stream(core: Core, stream: str) -> StreamInfo:
    page, _ = await leaderless.read_catalog(core, partial(page_of, core, stream, with_groups=False))
    return page.streams[0]


async def list_streams(core: Core) -> tuple[list[StreamInfo], dict[int, str]]:
    """Return the streams, and the failures."""

    async def read(source: int) -> list[StreamInfo]:
        streams: list[StreamInfo] = []
        request = pb.ListStreamsRequest(from_copy=source == ANY_NODE)
        while page := (await leaderless.call(core, source, rpcs.LIST_STREAMS, request)).streams:
            streams += page
            request.after = page[-1].name
        return streams

    return await leaderless.read_catalog(core, read)


async def list_shards(core: Core) -> list[int]:
    """Return the shards' ids. While the catalog has no leader, a new one may be missing."""

    async def read(source: int) -> list[int]:
        if source == CATALOG:
            return [shard.id for shard in (await current_status(core)).shards]
        status = await leaderless.call(core, source, rpcs.STATUS, pb.StatusRequest())
        return [shard.id for shard in status.shards]

    return (await leaderless.read_catalog(core, read))[0]


async def stream_sizes(
    core: Core, streams: Sequence[StreamInfo]
) -> tuple[dict[str, dict[int, StreamSize]], dict[int, str]]:
    """Return the sizes by stream and shard, and the failures.

    A stream is left out unless all its shards gave its size.
    """
    sizes: dict[str, dict[int, StreamSize]] = {stream.name: {} for stream in streams}
    by_shard = defaultdict(list)
    for stream in streams:
        for shard in stream.shard_ids:
            by_shard[shard].append(stream.name)

    async def read(shard: int, names: list[str]) -> None:
        for start in range(0, len(names), _SIZES_PER_CALL):
            request = StreamSizesRequest(
                shard=shard, streams=names[start : start + _SIZES_PER_CALL]
            )
            reply = await leaderless.call(core, shard, rpcs.GET_STREAM_SIZES, request)
            for index, size in reply.sizes.items():
                sizes[request.streams[index]][shard] = size

    reads = {shard: read(shard, names) for shard, names in by_shard.items()}
    failures = await leaderless.on_shards(core, reads)
    whole = (each.name for each in streams if len(sizes[each.name]) == len(each.shard_ids))
    return {name: sizes[name] for name in whole}, failures


async def page_of(
    core: Core, stream: str, source: int, *, with_groups: bool
) -> pb.ListStreamsResponse:
    """List just one stream. Resolve would wait until its shards had every change to the catalog."""
    arguments.check_stream(stream)
    request = pb.ListStreamsRequest(
        after=stream[:-1], with_groups=with_groups, from_copy=source == ANY_NODE
    )
    while request.after < stream:
        page = await leaderless.call(core, source, rpcs.LIST_STREAMS, request)
        if named := [each for each in page.streams if each.name == stream]:
            return pb.ListStreamsResponse(
                streams=named, has_groups=page.has_groups, groups=page.groups
            )
        request.after = page.streams[-1].name if page.streams else stream
    if source == ANY_NODE:
        raise Unavailable(f"the catalog has no leader, and a copy of it lacks stream {stream!r}")
    # This raises whichever applies: that there is no such stream, or that the token may not see it.
    found = await leaderless.call(
        core, CATALOG, rpcs.RESOLVE, pb.ResolveRequest(stream=stream, fresh=True)
    )
    return pb.ListStreamsResponse(streams=[found.stream])
