"""Reading a stream's log so that any process can go on from where another stopped.

A bookmark has the next offset on every shard. It also names the cluster and the stream by their
ids, since the offsets would skip or repeat records in a stream that was deleted and made again.
"""

import re
import zlib
from dataclasses import dataclass
from typing import Self

from tenure._core.core import Core
from tenure._core.net.routes import Route
from tenure._core.readers import LogReader
from tenure._types import arguments
from tenure._types.errors import InvalidArgument, NotFound
from tenure._types.records import Record
from tenure._types.results import Start
from tenure_proto.refusals import quoted

OFFSETS = "[0-9]{1,9}:[0-9]{1,19}(,[0-9]{1,9}:[0-9]{1,19})*"
"""Offsets by shard, as in 0:15,1:22."""
_BOOKMARK = re.compile(f"([0-9a-f]{{8}}-[0-9a-f]{{1,16}})_({OFFSETS})")


def parse_offsets(text: str) -> dict[int, int]:
    """Empty if the text has another form."""
    pairs = text.split(",") if re.fullmatch(OFFSETS, text) else []
    return {int(shard): int(offset) for shard, offset in (pair.split(":") for pair in pairs)}


@dataclass(slots=True)
class Bookmark:
    log: str
    offsets: dict[int, int]

    @classmethod
    def parse(cls, what: str, text: str) -> Self:
        if not (match := _BOOKMARK.fullmatch(text)):
            raise InvalidArgument(f"{what} {quoted(text)} is not one that Tenure gave out")
        return cls(match[1], parse_offsets(match[2]))

    def __str__(self) -> str:
        return f"{self.log}_{','.join(f'{shard}:{at}' for shard, at in self.offsets.items())}"

    def move_past(self, record: Record) -> None:
        self.offsets[record.shard] = record.offset + 1


class BookmarkedReader(LogReader):
    """A subscription or a replay that creates no stream."""

    bookmark: Bookmark
    """Where it starts, once it is open. Whoever passes a record on moves it."""

    def __init__(
        self,
        core: Core,
        stream: str,
        start: Start | Bookmark,
        timeout_s: float | None,
        *,
        endless: bool,
    ) -> None:
        arguments.check_stream(stream)
        self._log = start.log if isinstance(start, Bookmark) else None
        position = arguments.start(start.offsets if isinstance(start, Bookmark) else start)
        super().__init__(core, stream, position, timeout_s, endless=endless)
        self._creates = False

    async def _pin(self, route: Route, deadline: float) -> None:
        log = f"{zlib.crc32(route.cluster_id.encode()):08x}-{route.stream_id:x}"
        if self._log not in (None, log):
            raise NotFound(f"stream {route.stream!r} is no longer the one that was being read")
        await super()._pin(route, deadline)
        firsts = {shard: self._progress[shard].first_offset for shard in route.shard_ids}
        self.bookmark = Bookmark(log, firsts)
