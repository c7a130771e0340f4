"""The calls that declare, change and list streams."""

from tenure._api.calls import changes
from tenure._api.reads import descriptions
from tenure._core import rpcs
from tenure._core.core import Core, Plan
from tenure._core.net import unary
from tenure._types import arguments, replies
from tenure._types.arguments import MAX_INT32, MAX_INT64, Duration
from tenure._types.results import StreamInfo
from tenure_proto.refusals import CATALOG
from tenure_proto.v1 import admin_pb2 as pb
from tenure_proto.v1.settings_pb2 import StreamSettings


def declare_stream(
    name: str,
    *,
    shards: int | None = None,
    max_age: Duration | None = None,
    max_bytes: int | None = None,
    dedupe_window: Duration | None = None,
    timeout: Duration | None = None,
) -> Plan[StreamInfo]:
    """Create a stream, or check that it has the settings given.

    A new stream is on 1 shard, keeps records for 7 days whatever their size, and remembers ids
    for 10 minutes. 0 turns `max_age`, `max_bytes` or `dedupe_window` off.

    A setting that nobody has given before is set, unless it is `shards`. Raises `Conflict` if any
    other differs, and `Unavailable` or `OutcomeUnknown` after `timeout`.
    """
    request = _stream_request(name, max_age, max_bytes, dedupe_window)
    if shards is not None:
        request.settings.shards = arguments.integer("shards", shards, 1, MAX_INT32)
    return changes.change(rpcs.DECLARE_STREAM, request, name, replies.stream_info, timeout)


def update_stream(
    name: str,
    *,
    max_age: Duration | None = None,
    max_bytes: int | None = None,
    dedupe_window: Duration | None = None,
    timeout: Duration | None = None,
) -> Plan[StreamInfo]:
    """Change the settings given. Raises `NotFound`, `Unavailable` or `OutcomeUnknown`."""
    request = _stream_request(name, max_age, max_bytes, dedupe_window)
    return changes.change(rpcs.UPDATE_STREAM, request, name, replies.stream_info, timeout)


def delete_stream(name: str, *, timeout: Duration | None = None) -> Plan[None]:
    """Remove a stream with its records and groups. For a day only declaring brings it back.

    Raises `NotFound`, `Unavailable` or `OutcomeUnknown`.
    """
    arguments.check_stream(name)
    return changes.delete(rpcs.DELETE_STREAM, pb.DeleteStreamRequest(name=name), name, timeout)


def streams(*, with_sizes: bool = False, timeout: Duration | None = None) -> Plan[list[StreamInfo]]:
    """List the streams by name. `with_sizes` also asks the shards for their sizes and offsets.

    Raises `Unavailable` after `timeout`.
    """
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> list[StreamInfo]:
        deadline, request, found = core.deadline(timeout_s), pb.ListStreamsRequest(), []
        while True:
            page = await unary.call(core.cluster, CATALOG, rpcs.LIST_STREAMS, request, deadline)
            if not page.streams:
                break
            found += page.streams[:]
            request.after = found[-1].name
        if not with_sizes:
            return list(map(replies.stream_info, found))
        return await descriptions.sized(core, found, deadline)

    return plan


def _stream_request(
    name: str, max_age: Duration | None, max_bytes: int | None, dedupe_window: Duration | None
) -> pb.StreamRequest:
    arguments.check_stream(name)
    settings = StreamSettings()
    if max_age is not None:
        settings.max_age_ms = arguments.milliseconds("max_age", max_age)
    if max_bytes is not None:
        settings.max_bytes = arguments.integer("max_bytes", max_bytes, 0, MAX_INT64)
    if dedupe_window is not None:
        settings.dedupe_window_ms = arguments.milliseconds("dedupe_window", dedupe_window)
    return pb.StreamRequest(name=name, settings=settings)
