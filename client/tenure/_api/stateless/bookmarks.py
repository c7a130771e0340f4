"""Reading a stream's log so that any process can go on from where another stopped.

A bookmark has the next offset on every shard. It also names the cluster and the stream by their
ids, since the offsets would skip or repeat records in a stream that was deleted and made again.
A replay reads the shards in the order in which its bookmark lists them.
"""

import math
import re
import zlib
from dataclasses import dataclass
from typing import Self

from tenure._core.core import Core
from tenure._core.net.routes import Route
from tenure._core.readers import MAX_FETCH_BYTES, LogReader
from tenure._types import arguments
from tenure._types.errors import InvalidArgument, NotFound
from tenure._types.records import Record
from tenure._types.results import Start
from tenure_proto.refusals import quoted
from tenure_proto.units import KIB

OFFSETS = "[0-9]{1,9}:[0-9]{1,19}(,[0-9]{1,9}:[0-9]{1,19})*"
"""Offsets by shard, as in 0:15,1:22."""
_BOOKMARK = re.compile(f"([0-9a-f]{{8}}-[0-9a-f]{{1,16}})_({OFFSETS})")
_FIRST_FETCH_BYTES = 32 * KIB
"""Each later fetch is twice as large, so a reader that stops early has fetched little in vain."""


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

    def rotate(self) -> None:
        """List the first shard last, so that another is read first."""
        first = next(iter(self.offsets))
        self.offsets[first] = self.offsets.pop(first)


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
        self._shard_order = list(start.offsets) if isinstance(start, Bookmark) else []
        position = arguments.start(start.offsets if isinstance(start, Bookmark) else start)
        super().__init__(core, stream, position, timeout_s, endless=endless)
        self._creates = False
        self._fetch_bytes = _FIRST_FETCH_BYTES

    def has_more(self) -> bool:
        """Whether it knows of a record past the bookmark, and before the end of the replay."""
        return any(
            self.bookmark.offsets[shard] < min(progress.stop, progress.log_end)
            for shard, progress in self._progress.items()
        )

    async def wait_for_more(self) -> None:
        """Prolong a replay that has nothing left, by the first records that any shard gets."""
        self.endless, self._unfinished = True, list(self._progress)
        for progress in self._progress.values():
            progress.stop = math.inf
        await self._fill()
        self._unfinished.clear()

    async def _page(self, shard: int) -> None:
        await super()._page(shard)
        self._fetch_bytes = min(2 * self._fetch_bytes, MAX_FETCH_BYTES)

    async def _resolve_start(self, route: Route, deadline: float) -> None:
        log = f"{zlib.crc32(route.cluster_id.encode()):08x}-{route.stream_id:x}"
        if self._log not in (None, log):
            raise NotFound(f"stream {route.stream!r} is no longer the one that was being read")
        await super()._resolve_start(route, deadline)
        shards = (*self._shard_order, *route.shard_ids)
        firsts = {shard: self._progress[shard].first_offset for shard in shards}
        self._unfinished = [shard for shard in firsts if shard in self._unfinished]
        self.bookmark = Bookmark(log, firsts)
