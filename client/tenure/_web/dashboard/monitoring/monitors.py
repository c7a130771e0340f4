"""A monitor for each token that has opened the dashboard.

The gateway has no token of its own to sample with. So on a secured cluster a token's history begins
when it logs in, and ends when it logs out, is revoked, or has opened no page for a while. An open
cluster needs no token, and is sampled from the start.
"""

import asyncio
import time
from typing import NamedTuple, Self

from tenure._core.logs import log
from tenure._types.errors import PermissionDenied, TenureError
from tenure._web.clients import Clients
from tenure._web.dashboard.monitoring.monitor import STATUS_TIMEOUT_S, Monitor
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_MONITORS = 16
_KEPT_S = 3600.0
_RETRY_S = 5.0


class _Running(NamedTuple):
    monitor: Monitor
    task: asyncio.Task[None]


class Monitors:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._by_token: dict[str, _Running] = {}

    async def __aenter__(self) -> Self:
        self._opening = asyncio.create_task(self._watch_if_open())
        return self

    async def __aexit__(self, *error: object) -> None:
        self._opening.cancel()
        for token in list(self._by_token):
            self.end(token)

    async def of(self, token: str) -> Monitor:
        """A token gets a monitor only once a node has accepted it. Raises what `status` does."""
        if token not in self._by_token:
            with self._clients.borrow(token) as client:
                await client.status(timeout=STATUS_TIMEOUT_S)
        if token not in self._by_token:  # Another request may have been quicker.
            self._begin(token)
        return self._by_token[token].monitor

    def end(self, token: str) -> None:
        if running := self._by_token.pop(token, None):
            running.task.cancel()
            running.monitor.reads.forget()

    def _begin(self, token: str) -> None:
        running = self._by_token
        if len(running) >= MAX_MONITORS:
            # An open cluster accepts any token. None may evict the monitor of the empty token.
            self.end(min(filter(None, running), key=lambda each: running[each].monitor.watched_at))
        monitor = Monitor(self._clients, token)
        running[token] = _Running(monitor, asyncio.create_task(self._keep_sampling(token, monitor)))

    async def _keep_sampling(self, token: str, monitor: Monitor) -> None:
        began_at = time.monotonic()
        try:
            while not token or time.monotonic() < max(began_at, monitor.watched_at) + _KEPT_S:
                if is_unknown_token(await monitor.sample_once()):
                    break
                await monitor.wait_until_due()
        except Exception:
            log.exception("the dashboard stopped sampling, until a page is opened")
        self.end(token)

    async def _watch_if_open(self) -> None:
        while True:
            try:
                await self.of("")
            except PermissionDenied:
                return
            except (TenureError, Problem):
                await asyncio.sleep(_RETRY_S)
            else:
                return


def is_unknown_token(error: BaseException | None) -> bool:
    """Whether a node refused the token itself, and not just one call with it."""
    return isinstance(error, PermissionDenied) and error._refusal == Refusal.UNAUTHENTICATED
