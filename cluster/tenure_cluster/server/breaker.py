"""Stops the intake of requests when memory surges, until the event loop has looked into it.

gRPC reads on threads of its own, also while the loop is busy with a large entry. On a fast network
a few hundred megabytes can arrive in that time. So a thread watches the process's memory, and when
it has grown by `_SURGE_BYTES` pauses every client's socket. Ordinary loads never trip it twice,
since the memory that they need is kept and used again.
"""

import asyncio
import contextlib
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from tenure_cluster.server import sockets
from tenure_proto.units import MIB

_PERIOD_S, _QUIET_PERIOD_S = 0.01, 0.1
_SURGE_BYTES = 24 * MIB


class Breaker:
    def __init__(
        self, on_trip: Callable[[Sequence[int]], None], is_quiet: Callable[[], bool]
    ) -> None:
        """`on_trip` runs on the loop. It is given the paused descriptors, and must resume them."""
        self.descriptors: Sequence[int] = ()
        """Those of the clients' sockets. The loop replaces the list, and never changes it."""
        self._on_trip = on_trip
        self._is_quiet = is_quiet
        self._is_tripped = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if sys.platform != "linux":
            yield
            return
        stopped = threading.Event()
        arguments = (asyncio.get_running_loop(), stopped)
        thread = threading.Thread(target=self._watch, args=arguments, name="breaker", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _watch(self, loop: asyncio.AbstractEventLoop, stopped: threading.Event) -> None:
        with open("/proc/self/statm", "rb", buffering=0) as statm:  # noqa: PTH123
            least_bytes = sys.maxsize
            while not stopped.wait(_QUIET_PERIOD_S if self._is_quiet() else _PERIOD_S):
                resident_bytes = int(os.pread(statm.fileno(), 100, 0).split()[1]) * mmap.PAGESIZE
                least_bytes = min(least_bytes, resident_bytes)
                if resident_bytes > least_bytes + _SURGE_BYTES and not self._is_tripped:
                    self._is_tripped, least_bytes = True, resident_bytes
                    for descriptor in (descriptors := self.descriptors):
                        sockets.set_paused(descriptor, True)
                    loop.call_soon_threadsafe(self._reset, descriptors)

    def _reset(self, descriptors: Sequence[int]) -> None:
        try:
            self._on_trip(descriptors)
        finally:
            self._is_tripped = False
