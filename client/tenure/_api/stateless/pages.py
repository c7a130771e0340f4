"""Listing a group's jobs or dead letters a page at a time, for a caller that keeps no state.

An iterator holds a cursor for each shard. Pages go through the shards in ascending order, and
through each by offset, so one shard and offset say where the next starts. Any process can then read
it. Unlike an iterator, pages also list what has arrived since the first was read.
"""

from typing import Generic, NamedTuple, TypeVar

from tenure._core.core import Core, FeedPlan, Plan
from tenure._core.readers import GroupReader
from tenure._types import arguments
from tenure._types.records import Job, Record
from tenure._types.results import DeadLetter
from tenure_proto.limits import MAX_OFFSET
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import Cursor

T = TypeVar("T", Job, DeadLetter)

PAGE_BYTES = 4 * MIB
"""A page ends at the item that brings it to this size."""


class Page(NamedTuple, Generic[T]):
    items: list[T]
    next: tuple[int, int] | None
    """The shard and offset at which the next page starts. None if this is the last."""


def size_bytes(item: Record | DeadLetter) -> int:
    """Roughly: a character of text counts as a byte."""
    if isinstance(item, DeadLetter):
        return len(item.reason) + len(item.traceback or "")
    origin, size = item._origin, len(item.payload)
    if origin.keys:
        size += len(item._cell(origin.keys))
    if origin.ids:
        size += len(item._cell(origin.ids))
    if origin.headers:
        size += sum(map(len, item._cell(origin.headers)))
    return size


def read(
    listing: FeedPlan[T], start: tuple[int, int], limit: int, search_s: float
) -> Plan[Page[T]]:
    """Read one page of what `peek` or `dead_letters` lists, from a shard and an offset on.

    A filter may pass over millions of records. After `search_s` the page ends, even if it is empty.
    """
    first_shard, first_offset = arguments.shard_id(start[0]), arguments.offset(start[1])

    async def plan(core: Core) -> Page[T]:
        reader = listing(core)
        assert isinstance(reader, GroupReader)
        search_ends, size = core.deadline(search_s), 0
        found: list[T] = []
        for shard in sorted(each for each in await reader.shard_ids() if each >= first_shard):
            offset = first_offset if shard == first_shard else 0
            cursor: Cursor | None = Cursor(next_offset=offset, boundary=MAX_OFFSET)
            while cursor is not None:
                items, cursor = await reader.ask(shard, cursor)
                for item in items:
                    if len(found) == limit or size >= PAGE_BYTES:
                        return Page(found, (shard, item.offset))
                    found.append(item)
                    size += size_bytes(item)
                if cursor and (len(found) == limit or core.scheduler.now() >= search_ends):
                    return Page(found, (shard, cursor.next_offset))
        return Page(found, None)

    return plan
