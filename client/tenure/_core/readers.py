"""Reading a page at a time: subscriptions, replays, and a group's jobs and dead letters.

A page is asked for only when the last one is used up. So a slow reader holds little memory, and
one that is dropped half-way leaves nothing running. A subscription long-polls all its shards at
once. The others read one shard after another.

Offsets mean nothing across a restore: the log is shorter, and new records take the offsets of those
that were lost. A reader that went on would skip them, so it raises `NotFound` instead. A restored
cluster usually has a new id, but not if the same backup was restored before. So after a retry, and
on a new connection, the reader also checks that the log still holds what it has read.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tenure._core.core import Core
from tenure._core.net import unary
from tenure._core.net.routes import Route
from tenure._core.promises import Promise, Waiter
from tenure._core.rpcs import FETCH
from tenure._core.scheduler import Task
from tenure._core.transport import Rpc
from tenure._types.errors import InvalidArgument, NotFound
from tenure._types.failures import CLOSED
from tenure._types.records import Record
from tenure_proto.units import MIB
from tenure_proto.v1.admin_pb2 import DeadLettersRequest
from tenure_proto.v1.broker_pb2 import FetchRequest, FetchResponse
from tenure_proto.v1.commands_pb2 import Cursor
from tenure_proto.v1.jobs_pb2 import PeekRequest, SearchDeadLettersRequest
from tenure_proto.v1.records_pb2 import Position
from tenure_proto.v1.settings_pb2 import Start

T = TypeVar("T")
GroupPageRequest = DeadLettersRequest | SearchDeadLettersRequest | PeekRequest

MAX_FETCH_BYTES = MIB
_LONG_POLL_MS = 30_000


class _Reader(ABC, Generic[T]):
    endless = False
    _route: Route

    def __init__(self, core: Core, timeout_s: float | None) -> None:
        self._core = core
        self._timeout_s = timeout_s
        self._buffer: deque[T] = deque()
        self._unfinished: list[int] = []
        """The shards that may have more."""
        self._paging: dict[int, Task[None]] = {}
        self._waiters: dict[Waiter[bool], Task[bool]] = {}
        self.closed: Promise[None] = Promise()

    @abstractmethod
    async def _page(self, shard: int) -> None:
        """Put the shard's next page in the buffer."""

    def _check_cluster(self) -> None:
        if self._core.cluster.id != self._route.cluster_id:
            raise NotFound(f"stream {self._route.stream!r} is gone with the cluster that held it")

    def take(self) -> T | None:
        try:
            return self._buffer.popleft()
        except IndexError:
            return None

    def more(self, waiter: Waiter[bool]) -> None:
        task = self._waiters[waiter] = self._core.scheduler.start(self._fill())
        task.then(lambda: self._waiters.pop(waiter))
        task.forward(waiter)

    def forget(self, waiter: Waiter[bool]) -> None:
        if task := self._waiters.get(waiter):
            task.cancel()

    async def _fill(self) -> bool:
        while not self._buffer:
            if self.closed.done():
                return False
            for shard, task in list(self._paging.items()):
                if task.done():
                    del self._paging[shard]
                    task.result()
            if not self._unfinished:
                return False
            for shard in self._unfinished[: None if self.endless else 1]:
                if shard not in self._paging:
                    self._paging[shard] = self._core.scheduler.start(self._page(shard))
            await self._core.scheduler.wait(self.closed, *self._paging.values())
        return True

    def close(self) -> None:
        self.closed.set_result(None)
        self._buffer.clear()
        for task in self._paging.values():
            task.cancel(CLOSED.message)

    async def flushed(self, deadline: float) -> None:
        """A reader writes nothing, so it has nothing to flush."""
        return


@dataclass(slots=True)
class _Progress:
    """How far a reader has come on one shard."""

    start: Position
    """Where the next page starts."""
    first_offset: int
    """Where the reader began."""
    stop: float
    """The offset at which to stop."""
    log_end: int
    """Where the log ended at the last reply."""
    connection_serial: int | None = None
    """Identifies the connection on which the last page came."""
    last_published_at_ms: int | None = None
    """When the record before `start` was published, if the reader has read it."""


class LogReader(_Reader[Record]):
    """A subscription if it is endless, else a replay."""

    def __init__(
        self, core: Core, stream: str, start: Start, timeout_s: float | None, *, endless: bool
    ) -> None:
        super().__init__(core, timeout_s)
        self.endless = self._creates = endless
        self._stream = stream
        self._start = start
        self._fetch_bytes = MAX_FETCH_BYTES
        self._progress: dict[int, _Progress] = {}

    async def open(self) -> None:
        deadline = self._core.deadline(self._timeout_s)
        await self._core.routes.attempt(
            self._stream,
            "",
            deadline,
            lambda route: self._resolve_start(route, deadline),
            create=self._creates,
        )

    async def _resolve_start(self, route: Route, deadline: float) -> None:
        """Turn a start such as "new" into offsets, so that a retried fetch skips nothing."""
        self._route, self._unfinished = route, []
        offsets = {each.shard: Position(offset=each.offset) for each in self._start.offsets}
        for shard in offsets:
            route.check_shard(shard)
        for shard in route.shard_ids:
            start = offsets.get(shard, self._start.position)
            found = await self._fetch(shard, FetchRequest(start=start), deadline)
            # Retention may move the beginning before this shard's turn in a replay comes.
            if self.endless or not start.HasField("beginning"):
                start = Position(offset=found.next_offset)
            stop = math.inf if self.endless else found.end_offset
            self._progress[shard] = _Progress(start, found.next_offset, stop, found.end_offset)
            if found.next_offset < stop:
                self._unfinished.append(shard)

    async def _page(self, shard: int) -> None:
        progress = self._progress[shard]
        deadline = math.inf if self.endless else self._core.deadline(self._timeout_s)
        request = FetchRequest(start=progress.start, max_bytes=self._fetch_bytes)
        serials: list[int] = []

        def was_interrupted() -> bool:
            """This fetch was retried, or is on another connection than the last page was."""
            return serials != [progress.connection_serial]

        def before_attempt(address: str) -> None:
            # The last two attempts are enough to show that there was a retry.
            serials[:] = [*serials[-1:], self._core.cluster.endpoints[address].connection_serial]
            request.wait_ms = _LONG_POLL_MS if self.endless and not was_interrupted() else 0

        page = await self._fetch(shard, request, deadline, before_attempt)
        if page.end_offset < progress.log_end or (
            was_interrupted() and not await self._still_has_last_read(shard, deadline)
        ):
            raise NotFound(
                f"stream {self._stream!r} has lost records on shard {shard}, as in a restore, "
                "so its offsets no longer mean what they did"
            )
        for chunk in page.chunks:
            records = Record._unpack(self._stream, shard, chunk)
            self._buffer.extend(record for record in records if record.offset < progress.stop)
            progress.last_published_at_ms = chunk.published_at_ms
        progress.start = Position(offset=page.next_offset)
        progress.log_end, progress.connection_serial = page.end_offset, serials[-1]
        if page.next_offset >= progress.stop:
            self._unfinished.remove(shard)

    async def _still_has_last_read(self, shard: int, deadline: float) -> bool:
        """Whether the last record that was read is still at its offset.

        A record that took that offset after a restore was published later. So it is enough that
        the first later record lies past the offset, and finding that one fetches no payload.
        """
        progress = self._progress[shard]
        if (published_at_ms := progress.last_published_at_ms) is None:
            return True
        later = FetchRequest(start=Position(time_ms=published_at_ms + 1))
        if (await self._fetch(shard, later, deadline)).next_offset >= progress.start.offset:
            return True
        # Or the leader's clock has stepped back. To tell, fetch the whole record and compare times.
        last = FetchRequest(start=Position(offset=progress.start.offset - 1), max_bytes=1)
        chunks = (await self._fetch(shard, last, deadline)).chunks
        return bool(chunks) and chunks[0].published_at_ms == published_at_ms

    async def _fetch(
        self,
        shard: int,
        request: FetchRequest,
        deadline: float,
        before_attempt: Callable[[str], None] = lambda address: None,
    ) -> FetchResponse:
        route, cluster = self._route, self._core.cluster
        request.stream, request.stream_id, request.shard = route.stream, route.stream_id, shard
        try:
            page = await unary.call(
                cluster, shard, FETCH, request, deadline, before_attempt=before_attempt
            )
        except (NotFound, InvalidArgument):
            self._check_cluster()
            raise
        self._check_cluster()
        return page


class GroupReader(_Reader[T]):
    """Pages through what an RPC lists of a group, with a cursor for each shard."""

    def __init__(
        self,
        core: Core,
        rpc: Rpc[Any],
        request: GroupPageRequest,
        items_of: Callable[[Any], Iterable[T]],
        timeout_s: float | None,
    ) -> None:
        super().__init__(core, timeout_s)
        self._rpc = rpc
        self._request = request
        self._items_of = items_of
        self._cursors: dict[int, Cursor] = {}

    async def open(self) -> None:
        self._unfinished = list(await self.shard_ids())
        # A shard lists only what it had when its first page was read, so read all those now.
        for shard in self._route.shard_ids:
            await self._page(shard)

    async def _page(self, shard: int) -> None:
        items, cursor = await self.ask(shard, self._cursors.get(shard))
        self._check_cluster()
        self._buffer.extend(items)
        if cursor is None:
            self._unfinished.remove(shard)
        else:
            self._cursors[shard] = cursor

    async def shard_ids(self) -> tuple[int, ...]:
        deadline, request = self._core.deadline(self._timeout_s), self._request
        routes = self._core.routes
        self._route = await routes.resolve(request.stream, request.group, deadline, fresh=True)
        return self._route.shard_ids

    async def ask(self, shard: int, cursor: Cursor | None) -> tuple[Iterable[T], Cursor | None]:
        """Return one page of a shard, and the cursor of its next if it has one."""
        request = deepcopy(self._request)
        request.shard = shard
        if cursor is not None:
            request.cursor.CopyFrom(cursor)
        deadline = self._core.deadline(self._timeout_s)
        page = await unary.call(self._core.cluster, shard, self._rpc, request, deadline)
        return self._items_of(page), page.cursor if page.HasField("cursor") else None
