"""Group commit for threads that publish in a loop.

Threads that are answered together come back one at a time, since they take turns at the GIL. If
each were sent as it came, the first would start a Raft entry of its own, and the rest would wait
for that and then for theirs. So while they keep coming, the client holds back those that have come.

It waits only for threads that were quick to come back the last time too, and stops waiting once
none has come for `_GAP_S`. So a lone thread never waits, and neither does one that does other work
between its publishes, as in a web server.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Generic, TypeVar

from tenure._core.promises import Waiter

T = TypeVar("T")

_GAP_S = 0.003
"""The longest wait for the next thread. It allows for a busy machine's scheduling."""
_QUICK_S = 0.01
"""A thread that comes back within this time is in a loop. No publish is held for longer."""


class PublishDelay:
    """Tells the client's thread how long to wait for more publishes. Threads go by their ids."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._answered_at: dict[int, float] = {}
        """By thread, for those that may yet come back quickly. The earliest is first."""
        self._awaited: dict[int, float] = {}
        """The part of `_answered_at` that is worth waiting for: the threads that are in a loop."""
        self._last_return_at = -math.inf
        self._send_at: float | None = None
        """When the unsent publishes must be sent. None while there are none."""

    def note_publish(self, thread: int, waiter: Waiter[T]) -> Waiter[T]:
        """A thread publishes. Returns the waiter to publish with."""
        now = self._now()
        self._forget_answers_before(now - _QUICK_S)
        self._awaited.pop(thread, None)
        answered_at = self._answered_at.pop(thread, None)
        if answered_at is None or self._gap_at(answered_at) <= now:
            self._send_at = now  # It is not in a loop, so it gains nothing by waiting.
        else:
            self._last_return_at = now
            if self._send_at is None:
                self._send_at = answered_at + _QUICK_S
        return _ReportingWaiter(waiter, partial(self._note_answer, thread, answered_at is not None))

    def hold_s(self) -> float:
        """How much longer to hold back the publishes. Once this is 0, the caller must send them."""
        if self._send_at is not None and self._awaited:
            gap_at = self._gap_at(next(reversed(self._awaited.values())))
            if (left_s := min(self._send_at, gap_at) - self._now()) > 0:
                return left_s
        self._send_at = None
        return 0

    def _gap_at(self, answered_at: float) -> float:
        """When to stop waiting for a thread. Each other thread that comes back postpones it."""
        return max(answered_at, self._last_return_at) + _GAP_S

    def _note_answer(self, thread: int, was_quick: bool) -> None:
        self._answered_at[thread] = now = self._now()
        if was_quick:
            self._awaited[thread] = now

    def _forget_answers_before(self, time: float) -> None:
        answers = self._answered_at
        for thread in list(takewhile(lambda thread: answers[thread] < time, answers)):
            del answers[thread]
            self._awaited.pop(thread, None)


class _ReportingWaiter(Generic[T]):
    def __init__(self, waiter: Waiter[T], on_result: Callable[[], None]) -> None:
        self.done = waiter.done
        self.set_exception = waiter.set_exception
        self._waiter = waiter
        self._on_result = on_result

    def set_result(self, result: T) -> None:
        self._on_result()
        self._waiter.set_result(result)
