"""Looking up streams, their sizes, the shard that a bare offset refers to, and the status."""

from dataclasses import replace

from tenure import Client, Status, StreamInfo, Unsupported
from tenure._api.reads import current_status as status_calls
from tenure._api.reads.listings import list_streams, look_up_stream, stream_sizes
from tenure._cli.backlogs import describe_gap
from tenure._cli.exits import usage_error
from tenure._core.net.rules import require_job_control
from tenure._display.parsing import ShardOffset
from tenure._types import replies
from tenure_proto.v1 import settings_pb2


def current_status(client: Client, timeout_s: float | None = None) -> Status:
    """Unlike `Client.status`, this is never out of date, and needs the catalog's leader."""
    return client._driver().run(lambda core: status_calls.current_status(core, timeout_s))


def status_before(client: Client, change: str) -> Status:
    """Return the status before a change. Raises `Unsupported` if the cluster cannot make it."""
    client._driver().run(
        lambda core: require_job_control(core.cluster, change, core.deadline(None))
    )
    return current_status(client)


def all_streams(client: Client) -> tuple[list[StreamInfo], str | None]:
    """Return the streams, and a warning if the list may be out of date."""
    streams, failures = client._driver().run(list_streams)
    return [replies.stream_info(each) for each in streams], describe_gap(failures)


def stream_info(client: Client, stream: str) -> StreamInfo:
    return replies.stream_info(client._driver().run(lambda core: look_up_stream(core, stream)))


def with_sizes(client: Client, streams: list[StreamInfo]) -> tuple[list[StreamInfo], str | None]:
    """Add the size and the offsets of each stream whose shards all give them.

    Also return a line on why some are missing, if any are.
    """
    asked = [settings_pb2.StreamInfo(name=each.name, shard_ids=each.shard_ids) for each in streams]
    try:
        sizes, failures = client._driver().run(lambda core: stream_sizes(core, asked))
    except Unsupported:
        return streams, "sizes are unknown: a node runs an older version, which does not give them"
    sized = []
    for stream, info in zip(streams, asked, strict=True):
        found = replies.stream_info(info, sizes.get(stream.name))
        sized.append(replace(stream, size_bytes=found.size_bytes, offsets=found.offsets))
    return sized, f"some sizes are unknown: {'; '.join(failures.values())}" if failures else None


def shard_of(client: Client, stream: str, place: ShardOffset) -> int:
    """Return the shard that the user named, or else the stream's only one."""
    if place.shard is not None:
        return place.shard
    shard, *others = shard_ids = stream_info(client, stream).shard_ids
    if others:
        raise usage_error(
            f"stream {stream!r} is on shards {list(shard_ids)}; "
            f"name one, as in {shard}:{place.offset}"
        )
    return shard
