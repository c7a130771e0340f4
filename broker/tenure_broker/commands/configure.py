"""Applying a Configure: one change of a stream or a group, copied from the catalog.

A seek is here too, since it replaces a group with a new one of the same id.
"""

from tenure_broker.commands import garbage
from tenure_broker.commands.classify import classify
from tenure_broker.effects import Effects
from tenure_broker.queue.group import Group
from tenure_broker.queue.spans import Span, ranges_below
from tenure_broker.queue.streams import Stream, Streams
from tenure_broker.storage.budget import Budget
from tenure_proto.refusals import RefusedError, quoted
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupInfo, Start, StreamInfo
from tenure_proto.v1.state_pb2 import GroupState

_SEEK_ROWS_ID = 2**61
"""Above every group's id."""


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
        group.update(info)
        if stream.context.rules >= 2:
            classify(group, budget)
    else:
        if group is not None:
            _delete_group(streams, group, effects)
        _add_group(streams, stream, GroupState(info=info), info.settings.start, budget)
    streams.reschedule(stream)
    effects.groups.add(info.id)


def seek(streams: Streams, group: Group, start: Start, effects: Effects, budget: Budget) -> None:
    stream, old = streams.stream_of(group), group.state
    name = f"group {quoted(old.info.name)} of stream {quoted(stream.name)}"
    if not old.info.settings.paused:
        raise RefusedError(Refusal.CONFLICT, f"{name} is not paused; pause it before a seek")
    if records := group.inflight.records:
        why = f"{name} has {records:,} Inflight; a seek must wait until they are settled"
        raise RefusedError(Refusal.CONFLICT, why)
    shard = stream.context.state
    shard.seeks += 1
    state = GroupState(
        info=old.info,
        rows_id=_SEEK_ROWS_ID + shard.seeks,
        rate_used=old.rate_used,
        rate_used_at_ms=old.rate_used_at_ms,
    )
    _delete_group(streams, group, effects)
    _add_group(streams, stream, state, start, budget)


def _add_group(
    streams: Streams, stream: Stream, state: GroupState, start: Start, budget: Budget
) -> None:
    offset = _start_offset(stream, start)
    state.start = state.cursor = max(offset, stream.state.first)
    if offset < stream.state.first and stream.state.reserved_bytes:
        state.inherit_cursor = offset
    classify(streams.add_group(stream, state), budget)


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
    garbage.add(stream, group.rows_id)
    stream.context.ended.append((group.id, [Span(0, stream.state.end)]))
    effects.groups.add(group.id)
