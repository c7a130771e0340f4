"""Reads of the cluster that all the open pages of one token share.

A page that refreshes itself accepts an answer that is a moment old, so a hundred tabs cause no more
reads than one. A page that somebody has just opened gets a read that began after it asked.

No page waits long. If a read is slow, as counting a million dead letters is, it goes on in the
background, and the page shows the previous answer or says that there is none yet. A slow read is
repeated only after a pause that is several times its own length.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tenure._types.errors import TenureError, Unavailable

T = TypeVar("T")
Key = tuple[Hashable, ...]

PERIOD_S = 1.9
"""Just under the time between a page's refreshes."""
WAIT_S = 0.5
_MAX_READS = 128
_PAUSE_FACTOR = 5
_OVERDUE_S = 3.0
_ABANDONED_S = 60.0


@dataclass(frozen=True)
class Reading(Generic[T]):
    """The latest answer. With neither a value nor an error, the first read is still under way."""

    value: T | None = None
    error: TenureError | None = None
    """Why the last read failed. Only in an outage is the value before it kept."""
    age_s: float = 0.0
    is_stale: bool = False
    """There is a value, and a newer one should have come by now."""


class _Entry(Generic[T]):
    def __init__(self) -> None:
        self.asked_at = 0.0
        self.task: asyncio.Task[None] | None = None
        self._value: T | None = None
        self._error: TenureError | None = None
        self._began_at = self._value_at = -math.inf
        self._took_s = 0.0

    async def get(
        self, read: Callable[[], Awaitable[T]], since: float, wait_s: float
    ) -> Reading[T]:
        """Wait for a read that began at `since` or later, unless reads are slow."""
        gives_up_at = time.monotonic() + wait_s
        is_slow = self._took_s > WAIT_S and self._value is not None
        if is_slow:
            since = min(since, time.monotonic() - (1 + _PAUSE_FACTOR) * self._took_s)
        while self.task is not None or self._began_at < since:
            if self.task is None:
                self._began_at = time.monotonic()
                self.task = asyncio.create_task(self._run(read))
            task, left_s = self.task, 0 if is_slow else gives_up_at - time.monotonic()
            await asyncio.wait([task], timeout=max(left_s, 0))
            if not task.done() or task.cancelled():
                break
            task.result()
        return self._reading()

    async def _run(self, read: Callable[[], Awaitable[T]]) -> None:
        try:
            value = await read()
        except TenureError as error:
            self._error, self._took_s = error, 0
            if not isinstance(error, Unavailable):
                self._value = None
        else:
            now = time.monotonic()
            self._value, self._error, self._value_at = value, None, now
            self._took_s = now - self._began_at
        finally:
            self.task = None

    def _reading(self) -> Reading[T]:
        if self._value is None:
            return Reading(error=self._error)
        now = time.monotonic()
        is_overdue = self.task is not None and now > self._began_at + _OVERDUE_S + 2 * self._took_s
        is_stale = is_overdue or self._error is not None
        return Reading(self._value, self._error, now - self._value_at, is_stale)


class SharedReads:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry[Any]] = {}
        """The least recently asked for first."""

    async def get(
        self, key: Key, read: Callable[[], Awaitable[T]], max_age_s: float, wait_s: float = WAIT_S
    ) -> Reading[T]:
        """`key` names what `read` reads, which must not be None."""
        entry: _Entry[T] = self._entries.pop(key) if key in self._entries else _Entry()
        self._entries[key], entry.asked_at = entry, time.monotonic()
        if len(self._entries) > _MAX_READS:
            self._drop(next(iter(self._entries)))
        return await entry.get(read, entry.asked_at - max_age_s, wait_s)

    def forget(self, *prefix: Hashable) -> None:
        """Drop the answers whose keys begin so, since a change has outdated them."""
        for key in [key for key in self._entries if key[: len(prefix)] == prefix]:
            self._drop(key)

    def forget_abandoned(self) -> None:
        oldest = time.monotonic() - _ABANDONED_S
        for key in [key for key, entry in self._entries.items() if entry.asked_at < oldest]:
            self._drop(key)

    def _drop(self, key: Key) -> None:
        if task := self._entries.pop(key).task:
            task.cancel()
