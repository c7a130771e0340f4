"""A real single node on a thread of the calling process, with a clock that can be moved on."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Coroutine
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self, TypeVar

from tenure_cluster.config.clocks import Clocks
from tenure_cluster.server.server import Server
from tenure_cluster.settings import Settings
from tenure_proto import _fork_handlers
from tenure_proto.refusals import RefusedError

T = TypeVar("T")

_TIMEOUT_S = 60.0
_POLL_S = 0.001


class EmbeddedNode:
    """A context manager. With `frozen`, the time of leases and delays moves only by `advance`.

    A frozen wall clock starts at the Unix time `at`, or now.
    """

    def __init__(self, settings: Settings, *, frozen: bool = False, at: int | None = None) -> None:
        self._settings = replace(settings, listen=settings.listen or "127.0.0.1:0")
        self._advanced_s = 0.0
        elapsed, wall = time.monotonic, time.time
        if frozen:
            started_at = at or round(time.time())
            elapsed, wall = (lambda: 0.0), (lambda: started_at)
        self._clocks = Clocks(
            elapsed=lambda: elapsed() + self._advanced_s, wall=lambda: wall() + self._advanced_s
        )
        self._started: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._main, name="tenure-node", daemon=True)

    @property
    def node(self) -> Server:
        """The same as `server`."""
        return self.server

    def __enter__(self) -> Self:
        _fork_handlers.decide(needed=True)
        self._thread.start()
        self._started.result(_TIMEOUT_S)
        self.address = self.server.address
        self._call(self._until_idle())
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self.server.stop)
            self._thread.join(_TIMEOUT_S)
        if self._failure is not None:
            raise self._failure

    def advance(self, seconds: float | timedelta) -> None:
        """Move time on, and return once what fell due has taken effect."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not 0 <= seconds < float("inf"):
            raise ValueError(f"cannot advance the clock by {seconds} seconds")
        self._call(self._until_idle())  # What has arrived takes effect at the earlier time.
        self._advanced_s += seconds
        self._call(self._until_idle())

    def _can_lease(self, stream: str, group: str) -> bool:
        """Whether a consumer that holds nothing would be given a record, now or in a moment."""

        async def ask() -> bool:
            for host in self.server.node.hosts.shards.values():
                with contextlib.suppress(RefusedError):  # The stream is not on this shard.
                    if host.leader is None or host.leader.can_lease(stream, group):
                        return True
            return False

        return self._call(ask())

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(_TIMEOUT_S)

    async def _until_idle(self) -> None:
        node = self.server.node
        for shard in node.hosts.all:
            node.wake(shard)  # The clock may have jumped past its deadlines.
        hosts = node.hosts.shards.values()
        while not (self.server.health.ready and all(h.leader and h.leader.is_idle for h in hosts)):
            await asyncio.sleep(_POLL_S)

    def _main(self) -> None:
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            if self._started.done():
                self._failure = error
            else:
                self._started.set_exception(error)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.server = Server(self._settings, self._clocks)
        self._started.set_result(None)
        await self.server.run()
