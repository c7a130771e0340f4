"""Describing given streams or one group, without listing them all."""

from contextlib import suppress
from dataclasses import replace

from tenure._api.reads import leaderless, listings
from tenure._core.core import Core, Plan
from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE
from tenure._core.rpcs import FETCH, RESOLVE
from tenure._types import arguments, replies
from tenure._types.errors import InvalidArgument, Unavailable
from tenure._types.results import GroupInfo, StreamInfo
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import settings_pb2
from tenure_proto.v1.admin_pb2 import ResolveRequest
from tenure_proto.v1.broker_pb2 import FetchRequest

_FETCH_AT_ONCE = replace(FETCH, long_polls=False)


def stream(name: str, timeout_s: float | None) -> Plan[StreamInfo]:
    """Describe a stream, with its size and offsets."""
    arguments.check_stream(name)
    request = ResolveRequest(stream=name, fresh=True)

    async def plan(core: Core) -> StreamInfo:
        deadline = core.deadline(timeout_s)
        reply = await unary.call(core.cluster, CATALOG, RESOLVE, request, deadline)
        return (await sized(core, [reply.stream], deadline))[0]

    return plan


async def sized(
    core: Core, found: list[settings_pb2.StreamInfo], deadline: float
) -> list[StreamInfo]:
    """Ask the shards for the streams' sizes and offsets."""
    left_s = deadline - core.scheduler.now()
    sizes, failures = await leaderless.within(core, left_s, listings.stream_sizes(core, found))
    if failures:
        raise Unavailable("; ".join(failures.values()))
    return [replies.stream_info(each, sizes.get(each.name, {})) for each in found]


def dedupe_window_s(stream: str, timeout_s: float) -> Plan[float]:
    """Read the dedupe window. Like a publish it creates the stream, and it needs no other right."""
    request = ResolveRequest(stream=stream, create=True, fresh=True)

    async def plan(core: Core) -> float:
        reply = await unary.call(core.cluster, CATALOG, RESOLVE, request, core.deadline(timeout_s))
        return reply.stream.settings.dedupe_window_ms / 1000

    return plan


def check_readable(stream: str, timeout_s: float | None) -> Plan[None]:
    """Raise `PermissionDenied` if the token may not read the stream, `NotFound` if it is absent."""
    arguments.check_stream(stream)
    # Looking a stream up needs a lesser right. Any node answers a fetch from a shard that the
    # stream is not on, and does so after it has checked the right and found the stream.
    request = FetchRequest(stream=stream, shard=arguments.MAX_INT32)

    async def plan(core: Core) -> None:
        with suppress(InvalidArgument):
            deadline = core.deadline(timeout_s)
            await unary.call(core.cluster, ANY_NODE, _FETCH_AT_ONCE, request, deadline)

    return plan


def group(stream: str, name: str, timeout_s: float | None) -> Plan[GroupInfo]:
    arguments.check_group(stream, name)
    request = ResolveRequest(stream=stream, group=name, fresh=True)

    async def plan(core: Core) -> GroupInfo:
        deadline = core.deadline(timeout_s)
        reply = await unary.call(core.cluster, CATALOG, RESOLVE, request, deadline)
        return replies.group_info(reply.group)

    return plan
