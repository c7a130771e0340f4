"""Applying a Configure: one change of a stream or a group, copied from the catalog."""

from tenure_broker.commands import garbage
from tenure_broker.commands.classify import classify
from tenure_broker.effects import Effects
from tenure_broker.queue.group import Group
from tenure_broker.queue.spans import ranges_below
from tenure_broker.queue.streams import Stream, Streams
from tenure_broker.storage.budget import Budget
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.settings_pb2 import GroupInfo, Start, StreamInfo


def configure(streams: Streams, change: Configure, effects: Effects, budget: Budget) -> None:
    match change.WhichOneof("change"):
        case "stream":
            _set_stream(streams, change.stream, effects)
        case "group":
            _set_group(streams, change.group, effects, budget)
        case "delete_stream_id":
            if stream := streams.by_id(change.delete_stream_id):
                _delete_stream(streams, stream, effects)
        case "delete_group_id":
            if group := streams.group(change.delete_group_id):
                _delete_group(streams, group, effects)


def _set_stream(streams: Streams, info: StreamInfo, effects: Effects) -> None:
    """Create or update a stream. A new id under an old name replaces the old stream."""
    stream = streams.by_name(info.name)
    if stream is not None and stream.id == info.id:
        stream.update(info)
    else:
        if stream is not None:
            _delete_stream(streams, stream, effects)
        stream = streams.add(info)
    streams.reschedule(stream)


def _set_group(streams: Streams, info: GroupInfo, effects: Effects, budget: Budget) -> None:
    stream = streams.by_name(info.stream)
    if stream is None:
        return
    group = stream.groups.get(info.name)
    if group is not None and group.id == info.id:
        group.state.info.CopyFrom(info)
    else:
        if group is not None:
            _delete_group(streams, group, effects)
        start = _start_offset(stream, info.settings.start)
        group = streams.add_group(stream, info, max(start, stream.state.first))
        if start < stream.state.first and stream.state.reserved_bytes:
            group.state.inherit_cursor = start
        classify(group, budget)
    streams.reschedule(stream)
    effects.groups.add(group.id)


def _start_offset(stream: Stream, start: Start) -> int:
    """Where a new group is to begin. That may be among the records that are kept aside."""
    for each in start.offsets:
        if each.shard == stream.context.shard_id:
            return min(each.offset, stream.state.end)
    first = 0 if stream.state.reserved_bytes else stream.state.first
    return min(stream.log.offset_at(start.position, first), stream.state.end)


def _delete_stream(streams: Streams, stream: Stream, effects: Effects) -> None:
    for group in list(stream.groups.values()):
        _delete_group(streams, group, effects)
    streams.remove(stream)
    garbage.add(stream)
    effects.streams.add(stream.name)


def _delete_group(streams: Streams, group: Group, effects: Effects) -> None:
    stream = streams.reschedule(streams.stream_of(group))
    inflight = stream.context.leases.close_all(group.id)
    stream.aside.count(ranges_below(inflight, stream.state.first), needed=-1, waiting=-1)
    streams.remove_group(stream, group)
    garbage.add(stream, group.id)
    effects.groups.add(group.id)
