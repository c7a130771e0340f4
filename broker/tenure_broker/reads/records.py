"""Reading a stream's records by offset, as a replay or a subscription does."""

from tenure_broker.queue.streams import Stream
from tenure_proto.refusals import RefusedError, not_found, quoted
from tenure_proto.v1.records_pb2 import ACKED, Chunk, Position
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_CHUNKS = 1024


def offset_at(stream: Stream, position: Position) -> int:
    offset = stream.log.offset_at(position, stream.state.first)
    if offset < stream.state.first:
        raise trimmed(stream, offset)
    return offset


def chunks(stream: Stream, offset: int, max_bytes: int) -> list[Chunk]:
    if offset < stream.state.first:
        raise trimmed(stream, offset)
    found: list[Chunk] = []
    for extent in stream.log.extents(offset, stream.state.end):
        if len(found) == MAX_CHUNKS or (found and extent.size_bytes > max_bytes):
            break
        found.append(stream.log.chunk(extent, max(offset, extent.first), extent.end))
        max_bytes -= len(found[-1].batch)
    return found


def chunks_bytes(stream: Stream, offset: int, max_bytes: int) -> int:
    first = stream.log.next_extent(offset)
    if first is None:
        return 0
    return max(first.size_bytes, min(max_bytes, stream.state.end_bytes - first.bytes_before))


def read(stream: Stream, offset: int) -> Chunk:
    if offset >= stream.state.end:
        raise not_found(f"stream {quoted(stream.name)} has no offset {offset} on this shard")
    if offset < stream.state.first and not _is_kept_aside(stream, offset):
        raise trimmed(stream, offset)
    return stream.log.chunk(stream.log.extent(offset), offset, offset + 1)


def trimmed(stream: Stream, offset: int) -> RefusedError:
    return RefusedError(
        Refusal.TRIMMED,
        f"retention has removed offset {offset} of stream {quoted(stream.name)}; "
        f"the first kept on this shard is {stream.state.first}",
    )


def _is_kept_aside(stream: Stream, offset: int) -> bool:
    return stream.aside.is_reserved(offset) or any(
        state != ACKED
        for group in stream.groups.values()
        for _, state in group.find([(offset, offset + 1)])
    )
