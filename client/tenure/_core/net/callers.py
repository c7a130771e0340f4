"""The callers who wait for one request, each with a deadline of its own.

Many calls can share one request, as publishes share a batch. A timer for each would cost too much.
So a request keeps only the earliest deadline of its callers, and `Deadlines` keeps one timer for
the earliest of many requests. When that fires, the callers who are due fail and the rest wait on.
"""

import math
from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Generic, Protocol, Self, TypeVar

from tenure._core.promises import Promise, Waiter
from tenure._core.scheduler import Scheduler, Timer
from tenure._types.errors import OutcomeUnknown, TenureError, Unavailable

_EXPIRY_GRAIN_S = 0.02
"""Deadlines this close together expire in one pass over the requests."""

_TIMED_OUT: Promise[Any] = Promise()
"""Replaces the waiter of a caller who has timed out, so that it is not answered twice."""
_TIMED_OUT.set_result(None)


class Caller(Protocol):
    """A named tuple of a waiter, its deadline, and the caller's part of the request."""

    @property
    def waiter(self) -> Waiter[Any]: ...
    @property
    def deadline(self) -> float: ...
    def _replace(self, *, waiter: Waiter[Any], deadline: float) -> Self: ...


C = TypeVar("C", bound=Caller)


class Deadlines:
    """One timer for the callers of many requests.

    A request that is answered leaves the timer running. The next one's deadline is nearly always
    later, so with a timeout of 30 s a steady flow of requests sets the timer only every 30 s.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.requests: dict[Callers[Any], float] = {}
        """Those that have a caller with a deadline, and the earliest deadline of each."""
        self.check_at = math.inf
        self._scheduler = scheduler
        self._timer = Timer()

    def set_timer(self, when: float) -> None:
        self.check_at = when
        self._timer.cancel()
        self._timer = self._scheduler.at(when, self._check)

    def _check(self) -> None:
        now = self._scheduler.now()
        due = [request for request, deadline in self.requests.items() if deadline <= now]
        try:
            for request in due:
                if request in self.requests:  # The end of one request may have ended another.
                    request.expire(now)
        finally:
            earliest = min(self.requests.values(), default=math.inf)
            self.set_timer(max(earliest, now + _EXPIRY_GRAIN_S))


class Callers(ABC, Generic[C]):
    """The callers of one request. A batch can have thousands.

    One who times out gets `Unavailable` and is taken out of the request if that is still unsent,
    and gets `OutcomeUnknown` otherwise.
    """

    def __init__(self, deadlines: Deadlines) -> None:
        self.callers: list[C] = []
        self.sent = False
        self._deadlines = deadlines
        self._earliest = math.inf

    @abstractmethod
    def describe(self) -> str:
        """Name the request, for the message of a timeout."""

    @abstractmethod
    def diagnose(self) -> str:
        """Say what holds the request up."""

    def add(self, caller: C) -> None:
        self.callers.append(caller)
        if caller.deadline < self._earliest:
            deadlines = self._deadlines
            deadlines.requests[self] = self._earliest = caller.deadline
            if caller.deadline < deadlines.check_at:
                deadlines.set_timer(caller.deadline)

    def take(self) -> list[C]:
        """Remove and return all the callers."""
        callers, self.callers = self.callers, []
        if self._earliest < math.inf:
            self._earliest = math.inf
            del self._deadlines.requests[self]
        return callers

    def fail(self, error: TenureError) -> None:
        """Give each caller its own copy of the error."""
        for caller in self.take():
            if not caller.waiter.done():
                caller.waiter.set_exception(copy(error))

    def awaited(self) -> bool:
        return not all(caller.waiter.done() for caller in self.callers)

    def abandoned(self) -> None:
        """Called when every caller has timed out before the request was sent."""
        return

    def expire(self, now: float) -> None:
        """Fail the callers whose deadlines have passed."""
        kind = OutcomeUnknown if self.sent else Unavailable
        verdict = "may have taken effect" if self.sent else "was not sent"
        message = f"{self.describe()} timed out and {verdict} ({self.diagnose()})"
        for caller in self.take():
            if caller.deadline > now:
                self.add(caller)
                continue
            if not caller.waiter.done():
                caller.waiter.set_exception(kind(message))
            # Once sent, the list must keep its length: the answer's nth result is the nth caller's.
            if self.sent:
                self.add(caller._replace(waiter=_TIMED_OUT, deadline=math.inf))
        if not self.sent and not self.callers:
            self.abandoned()
