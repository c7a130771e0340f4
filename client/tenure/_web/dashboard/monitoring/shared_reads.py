"""Reads of the cluster that all the open pages of one token share.

A page that refreshes itself accepts an answer that is a moment old, so a hundred tabs cause no more
reads than one. A page that somebody has just opened gets a read that began after it asked.

No page waits long. If a read is slow, it goes on in the background, and the page shows the previous
answer or says that there is none yet. A read whose work grows with the data, as counting dead
letters does, is `costly`: after a slow one, the next waits several times as long as that one took.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tenure._types.errors import PermissionDenied, TenureError, Unavailable

T = TypeVar("T")
Key = tuple[Hashable, ...]

PERIOD_S = 1.9
"""Just under the time between a page's refreshes."""
WAIT_S = 0.5
_MAX_READS = 128
_CYCLE_FACTOR = 6
_OVERDUE_S = 5.0
_ABANDONED_S = 60.0


@dataclass(frozen=True)
class Reading(Generic[T]):
    """The latest answer. With neither a value nor an error, the first read is still under way."""

    value: T | None = None
    error: TenureError | None = None
    """Why the last read failed. The earlier value is kept only if that was an outage."""
    age_s: float = 0.0
    is_stale: bool = False
    """There is a value, and a newer one should have come by now."""
    is_behind: bool = False
    """The read that was asked for is not done, so this is an earlier answer, or none."""


class _Entry(Generic[T]):
    def __init__(self, costly: bool, on_denial: Callable[["_Entry[T]"], None]) -> None:
        self.asked_at = 0.0
        self.task: asyncio.Task[None] | None = None
        self._costly = costly
        self._on_denial = on_denial
        self._value: T | None = None
        self._error: TenureError | None = None
        self._began_at = self._answer_began_at = self._value_at = -math.inf
        self._cycle_s = 0.0
        """The least time from one read's start to the next's. It is 0 unless the last was slow."""

    async def get(
        self, read: Callable[[], Awaitable[T]], since: float, wait_s: float
    ) -> Reading[T]:
        """Wait for a read that began at `since` or later, unless reads are slow."""
        now = time.monotonic()
        if self._error is not None:  # Retry a failure soon, even if the caller accepts old answers.
            since = max(since, now - PERIOD_S)
        due, gives_up_at = min(since, now - self._cycle_s), now + (0 if self._cycle_s else wait_s)
        while self._answer_began_at < due:
            if self.task is None:
                self._began_at = time.monotonic()
                self.task = asyncio.create_task(self._run(read))
            task = self.task
            await asyncio.wait([task], timeout=max(gives_up_at - time.monotonic(), 0))
            if not task.done() or task.cancelled():
                break
            task.result()
        is_behind = self._answer_began_at < since
        if self._value is None:
            return Reading(error=self._error, is_behind=is_behind)
        age_s = time.monotonic() - self._value_at
        is_overdue = self.task is not None and age_s > _OVERDUE_S + 2 * self._cycle_s
        is_stale = is_overdue or self._error is not None
        return Reading(self._value, self._error, age_s, is_stale, is_behind)

    async def _run(self, read: Callable[[], Awaitable[T]]) -> None:
        try:
            value = await read()
        except TenureError as error:
            if isinstance(error, PermissionDenied) and self._value is not None:
                self._on_denial(self)
            self._error, self._cycle_s = error, 0
            if not isinstance(error, Unavailable):
                self._value = None
        else:
            self._value, self._error, self._value_at = value, None, time.monotonic()
            took_s = self._value_at - self._began_at
            self._cycle_s = _CYCLE_FACTOR * took_s if self._costly and took_s > WAIT_S else 0
        finally:
            self.task = None
        self._answer_began_at = self._began_at


class SharedReads:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry[Any]] = {}
        """The least recently asked for first."""

    async def get(
        self,
        key: Key,
        read: Callable[[], Awaitable[T]],
        max_age_s: float,
        *,
        costly: bool = False,
        wait_s: float = WAIT_S,
    ) -> Reading[T]:
        """`key` names what `read` reads, which must not be None."""
        if key not in self._entries:
            self._entries[key] = _Entry(costly, self._forget_others)
        entry: _Entry[T] = self._entries.pop(key)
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

    def _forget_others(self, denied: _Entry[Any]) -> None:
        """The token has lost a right, so it may no longer be allowed the other cached answers."""
        for key in [
            key for key, each in self._entries.items() if each is not denied and not each.task
        ]:
            self._drop(key)

    def _drop(self, key: Key) -> None:
        if task := self._entries.pop(key).task:
            task.cancel()
