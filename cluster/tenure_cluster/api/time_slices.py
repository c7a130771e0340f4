"""Limits how long clients keep the event loop from Raft's own work.

In each iteration, an event loop runs every callback that is ready before it looks at its sockets
and timers again. If one publish wakes a thousand readers, a heartbeat waits for them all, and the
followers elect another leader. So a call awaits `TimeSlices.wait` before each piece of work. All
clients share one slice of time. Once it is used up the rest queue, and a few iterations go by
without them before the next slice begins. Peers never wait here.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable

from tenure_cluster.api.fair_queue import FairQueue

_SLICE_S = 0.01
_FREE_ITERATIONS = 3
"""How many pass between two slices while clients queue. A Raft message needs several."""
_WOKEN_PER_SLICE = 64
_LONG_SLICE_S, _REST_S = 0.05, 0.02
"""A piece of work cannot be interrupted. After a slice that ran this long, clients also wait for a
time, since a few iterations are over before gRPC's threads have moved a message."""


class TimeSlices:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._slice_began_at: float | None = None
        self._waiters = 0
        self._queue: FairQueue[asyncio.Event] = FairQueue()
        self._missed: deque[asyncio.Event] = deque()
        """Those that were woken but found the slice used up. They are first in the next."""

    async def wait(self, client: Hashable, *, mid_work: bool = False) -> None:
        """Return when there is time for a piece of work.

        `mid_work` is for the many small pieces of one request. They go on until the slice is used
        up, where a new request would queue behind the other clients.
        """
        if (mid_work or not self._waiters) and self._has_time():
            return
        woken = asyncio.Event()
        self._queue.push(client, woken)
        self._waiters += 1
        try:
            await woken.wait()
            while not self._has_time():
                woken.clear()
                self._missed.append(woken)
                await woken.wait()
        finally:
            self._waiters -= 1
            self._queue.discard(client, woken)

    def _has_time(self) -> bool:
        """Begins a slice if none is open."""
        if self._slice_began_at is None:
            self._slice_began_at = self._clock()
            asyncio.get_running_loop().call_soon(self._end_slice, self._slice_began_at)
            return True
        return self._clock() - self._slice_began_at < _SLICE_S

    def _end_slice(self, began_at: float) -> None:
        """Runs in the iteration after the one in which the slice began."""
        if not self._waiters:
            self._slice_began_at = None
            self._missed.clear()
        elif self._clock() - began_at > _LONG_SLICE_S:
            asyncio.get_running_loop().call_later(_REST_S, self._rest, _FREE_ITERATIONS)
        else:
            self._rest(_FREE_ITERATIONS)

    def _rest(self, iterations_left: int) -> None:
        if iterations_left:
            asyncio.get_running_loop().call_soon(self._rest, iterations_left - 1)
        else:
            asyncio.get_running_loop().call_soon(self._begin_slice)
            for _ in range(_WOKEN_PER_SLICE):
                if woken := self._missed.popleft() if self._missed else self._queue.pop():
                    woken.set()

    def _begin_slice(self) -> None:
        self._slice_began_at = None
        self._has_time()
