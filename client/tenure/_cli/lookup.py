"""Looking up streams, and the shard that a bare offset refers to."""

from tenure import Client, StreamInfo
from tenure._api.survey import list_streams, look_up_stream
from tenure._cli.backlogs import describe_gap
from tenure._cli.exits import usage_error
from tenure._cli.options import ShardOffset
from tenure._types import results


def all_streams(client: Client) -> tuple[list[StreamInfo], str | None]:
    """Also return a line on why the list may be out of date, if it may."""
    streams, failures = client._driver().run(list_streams)
    return [results.stream_info(each) for each in streams], describe_gap(failures)


def stream_info(client: Client, stream: str) -> StreamInfo:
    return results.stream_info(client._driver().run(lambda core: look_up_stream(core, stream)))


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
