"""One call's use of the node's `budget`.

Coming in, a request's size is not known until it has been read, and a read cannot be called off.
So a call waits for room for what it expects: the largest payload at first, and on a link then as
much as the last frame. A request counts until its writes are applied, even if the call ends sooner.

Going out, a call finds the size of its reply from the extents, reserves that much, and only then
reads the records. The reply counts until gRPC has sent it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from tenure_cluster.api.budget import WINDOW_BYTES, Budget, Read
from tenure_cluster.api.pools import Claim
from tenure_cluster.leadership.replies import busy

allowance: ContextVar["Allowance"] = ContextVar("allowance")
"""That of the call being served."""

_COPIES = 2
"""Of a reply while it is sent, ours and gRPC's. Of a unary request, as it came and as a write."""
_HEADERS_BYTES = 1024


class Allowance:
    def __init__(self, budget: Budget, address: str, rpc: str) -> None:
        """Raises BUSY if the node has too many calls. Otherwise, `close` it when the call ends."""
        self._budget = budget
        self._rpc = rpc
        self._connection = budget.begin_call(address, rpc)
        self._connection.explain(_HEADERS_BYTES)
        self._is_closed = False
        self._request: Claim | None = None
        self._reserved: Claim | None = None
        """Room for a reply that has not been made yet."""
        self._reply: Claim | None = None

    async def turn(self) -> None:
        """Wait until the event loop has time for this client. Call it before any piece of work."""
        await self._budget.turns.wait(self._connection)

    def close(self) -> None:
        self._is_closed = True
        self.release_request()
        self.sent()
        if (reserved := self._reserved) is not None:
            reserved.release()
            reserved.wake()
        self._budget.end_call(self._connection, self._rpc)

    # Requests.

    async def read(
        self, receive: Callable[[], Awaitable[bytes | None]], expected_bytes: int | None
    ) -> bytes | None:
        """Read a request. `expected_bytes` is None if it holds no writes, and so needs no room."""
        connection = self._connection
        self.release_request()
        reads: list[Read] = []
        size_bytes = WINDOW_BYTES  # If the call ends meanwhile, gRPC drops up to this much.
        try:
            if expected_bytes is not None:
                await self._wait_to_read(expected_bytes, reads)
            size_bytes = self._budget.max_payload_bytes
            data = await receive()
            size_bytes = len(data or b"")
            was_waived = bool(reads) and not reads[0].claim.is_granted
            if size_bytes > WINDOW_BYTES:
                self._check_large_request(reads)
            if expected_bytes is not None or size_bytes > WINDOW_BYTES:
                self._count_request(size_bytes, 0 if was_waived else expected_bytes or 0)
        finally:
            connection.explain(size_bytes)
            for read in reads:
                del connection.reads[read]
                read.claim.release()
        if size_bytes > WINDOW_BYTES:
            connection.release_surprise()
        elif was_waived:
            connection.waive_next_read()  # This one was small, and so may the next be.
        await self.turn()
        return data

    def hold_request(self, cost_bytes: int = 0) -> Callable[[], None]:
        """Keep counting the last request, as at least this much, until the result is called."""
        request = self._request
        pool = request.pool if request else self._budget.request_pool(cost_bytes)
        held = pool.take(self._connection, max(cost_bytes, request.size_bytes if request else 0))
        self.release_request()
        return held.release

    def release_request(self) -> None:
        if self._request is not None:
            self._request.release()
            self._request = None

    async def _wait_to_read(self, expected_bytes: int, reads: list[Read]) -> None:
        if expected_bytes > WINDOW_BYTES and await self._claim_room(expected_bytes, reads):
            return
        # A link is idle most of the time, so it claims nothing for a small frame unless it must.
        if not self._budget.request_pool(0).has_room(self._connection):
            await self._claim_room(min(expected_bytes, WINDOW_BYTES), reads)

    async def _claim_room(self, size_bytes: int, reads: list[Read]) -> bool:
        """Return True when the room is granted, or False if the claim is waived."""
        ready = asyncio.Event()
        claim = self._budget.request_pool(size_bytes).ask(self._connection, size_bytes, ready.set)
        reads.append(read := Read(claim, self._budget.clock()))
        self._connection.reads[read] = None
        if not claim.is_granted:
            await ready.wait()
            read.began_at = self._budget.clock()
        return claim.is_granted

    def _count_request(self, size_bytes: int, claimed_bytes: int) -> None:
        """One that is smaller than its claim stays in that pool, so that those behind it wait."""
        pool = self._budget.request_pool(max(size_bytes, claimed_bytes))
        copies = 1 if self._rpc == "Link" else _COPIES
        self._request = pool.take(self._connection, copies * size_bytes)

    def _check_large_request(self, reads: list[Read]) -> None:
        """Many links that were idle may all send at once. Drop what the budget cannot hold."""
        surprise = self._connection.surprise
        had_room = any(read.room_bytes for read in reads) or (surprise and surprise.is_granted)
        if not had_room and self._budget.free_bytes < 0:
            raise busy("large requests")

    # Replies.

    async def reserve(self, size_bytes: int) -> None:
        """Wait for room for a reply of about this size, and then for a turn in which to make it."""
        ready = asyncio.Event()
        while not self.try_reserve(size_bytes, ready.set):
            await ready.wait()
        await self.turn()

    def try_reserve(self, size_bytes: int, wake: Callable[[], None]) -> bool:
        """Whether there is room for a reply. If not, queue for it; ask again after `wake`."""
        if self._is_closed:
            return True
        pool = self._budget.reply_pool(size_bytes)
        if self._reserved is None or self._reserved.pool is not pool:
            self.stop_waiting()
            self._drop_reply()
            self._reserved = pool.ask(self._connection, _COPIES * size_bytes, wake)
        if not self._reserved.is_granted:
            return False
        self._reply, self._reserved = self._reserved, None
        return True

    def stop_waiting(self) -> None:
        """Give up the place that `try_reserve` took in the queue."""
        if self._reserved is not None:
            self._reserved.release()
            self._reserved = None

    def hold_replies(self, size_bytes: int) -> Callable[[], None]:
        """Count replies that are made but wait behind another, until the result is called."""
        return self._budget.reply_pool(size_bytes).take(self._connection, size_bytes).release

    def sending(self, size_bytes: int) -> None:
        """Count a reply at its true size, in place of what was reserved for it, until `sent`."""
        claim = self._budget.reply_pool(size_bytes).take(self._connection, _COPIES * size_bytes)
        self._drop_reply()
        self._reply = claim
        self._connection.explain(sent_bytes=size_bytes)
        self._connection.writes[self] = self._budget.clock()

    def sent(self) -> None:
        self._connection.writes.pop(self, None)
        self._drop_reply()

    def _drop_reply(self) -> None:
        if self._reply is not None:
            self._reply.release()
            self._reply = None
