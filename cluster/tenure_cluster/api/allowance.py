"""One call's use of the node's `capacity`.

Coming in, a request's size is not known until it has been read, and a read cannot be called off.
So a call waits for room for what it expects: the largest payload at first, and on a link then as
much as the last frame. A request counts until its writes are applied, even if the call ends sooner.

Going out, a call finds the size of its reply from the extents, reserves that much, and only then
reads the records. The reply counts until gRPC has sent it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial

from tenure_cluster.api.capacity import WINDOW_BYTES, Capacity, Read
from tenure_cluster.api.pools import Claim
from tenure_cluster.leadership.replies import busy

allowance: ContextVar["Allowance"] = ContextVar("allowance")
"""That of the call being served."""

_COPIES = 2
"""Of a reply while it is sent, ours and gRPC's. Of a unary request, decoded and as a write."""


class Allowance:
    def __init__(self, capacity: Capacity, address: str, rpc: str) -> None:
        """Raises BUSY if the node has too many calls. Otherwise, `close` it when the call ends."""
        self._capacity = capacity
        self._rpc = rpc
        self._connection = capacity.begin_call(address, rpc)
        self.time_slice = partial(capacity.time_slices.wait, self._connection)
        """Await this before any piece of work. See `TimeSlices.wait`."""
        self._is_closed = False
        self._read: Read | None = None
        """Room for the request that is being read."""
        self._request: Claim | None = None
        """Room for the last request that was read."""
        self._queued: Claim | None = None
        """Room for a reply, while the call waits for it."""
        self._reply: Claim | None = None
        """Room for the reply that is being made or sent."""

    def close(self) -> None:
        self._is_closed = True
        self.release_request()
        self.sent()
        if (queued := self._queued) is not None:
            queued.release()
            queued.wake()  # A poll's task outlives its call.
        self._capacity.end_call(self._connection, self._rpc)

    # Requests.

    async def read(
        self, receive: Callable[[], Awaitable[bytes | None]], expected_bytes: int | None
    ) -> bytes | None:
        """Read a request. `expected_bytes` is None if it holds no writes, and so needs no room."""
        capacity, connection = self._capacity, self._connection
        if self._request is not None:
            self.release_request()
        size_bytes = WINDOW_BYTES  # If the call ends meanwhile, gRPC drops up to this much.
        try:
            was_waived = False
            if expected_bytes is not None:
                if expected_bytes > WINDOW_BYTES:
                    was_waived = not await self._wait_to_read(expected_bytes)
                # A link is mostly idle, so it claims nothing for a small frame unless it must wait.
                is_small = was_waived or expected_bytes <= WINDOW_BYTES
                if is_small and not capacity.request_pools[0].has_room(connection):
                    await self._wait_to_read(min(expected_bytes, WINDOW_BYTES))
            size_bytes = capacity.max_payload_bytes
            data = await receive()
            size_bytes = len(data or b"")
            if size_bytes > WINDOW_BYTES:
                self._check_large_request()
            if expected_bytes is not None or size_bytes > WINDOW_BYTES:
                # One that is smaller than its claim stays in that pool, so that the next ones wait.
                pool = capacity.request_pool(
                    max(size_bytes, 0 if was_waived else expected_bytes or 0)
                )
                copies = 1 if self._rpc == "Link" else _COPIES
                self._request = pool.take(connection, copies * size_bytes)
        finally:
            connection.account_for(size_bytes)
            if self._read is not None:
                self._end_read(self._read)
        if size_bytes > WINDOW_BYTES:
            connection.release_unexpected()
        elif was_waived:
            connection.waive_next_read()  # This one was small, and so may the next be.
        await self.time_slice()
        return data

    def hold_request(self, cost_bytes: int) -> Callable[[], None]:
        """Keep counting the last request, as at least this much, until the result is called."""
        held, self._request = self._request, None
        if held is None:
            held = self._capacity.request_pool(cost_bytes).take(self._connection, cost_bytes)
        elif cost_bytes > held.size_bytes:
            held.resize(cost_bytes)
        return held.release

    def release_request(self) -> None:
        if self._request is not None:
            self._request.release()
            self._request = None

    async def _wait_to_read(self, size_bytes: int) -> bool:
        """Return True when the room is granted, or False if the watch waives the claim."""
        if self._read is not None:
            self._end_read(self._read)
        ready = asyncio.Event()
        claim = self._capacity.request_pool(size_bytes).ask(self._connection, size_bytes, ready.set)
        self._read = read = Read(claim, self._capacity.clock())
        self._connection.reads[read] = None
        if not claim.is_granted:
            await ready.wait()
            read.began_at = self._capacity.clock()
        return claim.is_granted

    def _end_read(self, read: Read) -> None:
        self._read = None
        del self._connection.reads[read]
        read.claim.release()

    def _check_large_request(self) -> None:
        """Many links that were idle may all send at once. Drop what there is no room for."""
        read, unexpected = self._read, self._connection.unexpected
        had_room = (read and read.room_bytes) or (unexpected and unexpected.is_granted)
        if not had_room and self._capacity.free_bytes < 0:
            raise busy("large requests")

    # Replies.

    async def reserve(self, size_bytes: int) -> None:
        """Wait for room for a reply of at most about this size, and then for time to make it."""
        ready = asyncio.Event()
        while not self.try_reserve(size_bytes, ready.set):
            await ready.wait()
        await self.time_slice()

    def try_reserve(self, size_bytes: int, wake: Callable[[], None]) -> bool:
        """Whether there is room for a reply. If not, queue for it; ask again after `wake`.

        A size of 0 needs no room, and gives up the place in the queue.
        """
        pool = self._capacity.reply_pool(size_bytes) if size_bytes and not self._is_closed else None
        if self._queued is not None and self._queued.pool is not pool:
            self._queued.release()
            self._queued = None
        if pool is None:
            return True
        if self._queued is None:
            if self._reply is not None:
                self.sent()  # It was reserved, but never made.
            self._queued = pool.ask(self._connection, _COPIES * size_bytes, wake)
        if not self._queued.is_granted:
            return False
        self._reply, self._queued = self._queued, None
        return True

    def hold_reserved(self) -> Callable[[], None]:
        """Keep what was reserved until the result is called, for records that go out one by one."""
        held, self._reply = self._reply, None
        return held.release if held else lambda: None

    def sending(self, size_bytes: int) -> None:
        """Count a reply at its true size until `sent`.

        It stays in the pool where it was reserved, so that those who queue there wait for it.
        """
        if self._reply is None:
            self._reply = Claim(self._capacity.reply_pool(size_bytes), self._connection)
        self._reply.resize(_COPIES * size_bytes)
        self._connection.account_for(sent_bytes=size_bytes)
        self._connection.writes[self] = self._capacity.clock()

    def sent(self) -> None:
        self._connection.writes.pop(self, None)
        if self._reply is not None:
            self._reply.release()
            self._reply = None
