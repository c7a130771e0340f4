"""Timers and coroutines for the core, with no event loop beneath them.

The core's `async def`s await only `Promise`s, never anything of asyncio's. The scheduler resumes
them, and it does so only inside `run`. Whoever drives the core calls `run` when the scheduler asks
to be woken, and again at the time that `run` returned. That is all that a driver owes it, so
asyncio, a plain thread and the simulator run the same code.

One run is called a turn. It fires the timers that are due, then the callbacks queued by `soon`,
then those queued by `last`, and repeats the two queues until both are empty. A callback that is
queued twice runs once. Batching rests on this: any number of publishes in a turn each ask for a
flush with `last`, and the one flush sends them all.

Nothing here is thread-safe. Dicts stand in for sets throughout the core, because their order is
the same on every run and the simulator must be able to repeat one.
"""

import heapq
import math
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from tenure._core.logs import log
from tenure._core.promises import Callback, Promise
from tenure._types.errors import TenureError, Unavailable
from tenure._types.failures import CLOSED

T = TypeVar("T")

_MIN_TIMERS_TO_COMPACT = 256


class Task(Promise[T]):
    """A running coroutine."""

    __slots__ = ("_awaited", "_coroutine", "_scheduler", "undo")

    def __init__(self, scheduler: "Scheduler", coroutine: Coroutine[Any, Any, T]) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._coroutine = coroutine
        self._awaited: Promise[Any] | None = None
        self.undo: Callback | None = None
        """Gives the result back if the caller has left by the time that it is ready."""

    def cancel(self, why: str = "the call was cancelled") -> None:
        """Stop the coroutine at its `await`. If it has finished, undo its result."""
        if not self._done:
            if self._awaited is not None:
                self._awaited.callbacks.pop(self._wake, None)
            self._coroutine.close()
            self.set_exception(Unavailable(why))
        elif self.undo is not None:
            undo, self.undo = self.undo, None
            undo()

    def step(self) -> None:
        if self._done:
            return
        outer, self._scheduler.current = self._scheduler.current, self
        try:
            self._awaited = awaited = self._coroutine.send(None)
        except StopIteration as stop:
            self.set_result(stop.value)
        except Exception as error:
            self.set_exception(error)
        else:
            awaited.then(self._wake)
        finally:
            self._scheduler.current = outer

    def _wake(self) -> None:
        self._scheduler.soon(self.step)


class Timer:
    """A callback that waits for its time. A cancelled one stays in the heap, with no callback."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback

    def cancel(self) -> None:
        self.callback = None


class Scheduler:
    def __init__(self, now: Callable[[], float], wake: Callback) -> None:
        """`wake` asks the driver to call `run` soon."""
        self.now = now
        self.current: Task[Any] | None = None
        self.closed = False
        self._wake_driver = wake
        self._awake = False
        self._soon: dict[Callback, None] = {}
        self._last: dict[Callback, None] = {}
        self._tasks: dict[Task[Any], None] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        """A heap by time, then by serial, so that timers for one time fire in the order set."""
        self._compact_at = _MIN_TIMERS_TO_COMPACT
        self._serial = 0

    def soon(self, callback: Callback) -> None:
        """Call it in this turn or the next, once however often it is asked for."""
        self._soon[callback] = None
        if not self._awake:
            self._wake()

    def last(self, callback: Callback) -> None:
        """Like `soon`, but at the end of the turn, so that it sees all of the turn's work."""
        self._last[callback] = None
        if not self._awake:
            self._wake()

    def at(self, when: float, callback: Callback) -> Timer:
        timer = Timer(callback)
        if when == math.inf:
            return timer
        if len(self._timers) >= self._compact_at:
            self._timers = [entry for entry in self._timers if entry[-1].callback is not None]
            heapq.heapify(self._timers)
            self._compact_at = 2 * len(self._timers) + _MIN_TIMERS_TO_COMPACT
        self._serial += 1
        heapq.heappush(self._timers, (when, self._serial, timer))
        # The driver comes back for the first timer anyway, and then learns of the next.
        if not self._awake and self._timers[0][-1] is timer:
            self._wake()
        return timer

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Task[T]:
        """Run a coroutine up to its first wait, so that calls take effect in the order made."""
        task = Task(self, coroutine)
        if self.closed:
            task.cancel(CLOSED.message)
            return task
        self._tasks[task] = None
        task.then(lambda: self._tasks.pop(task))
        task.step()
        return task

    def background(self, coroutine: Coroutine[Any, Any, None]) -> Task[None]:
        """Start a coroutine that nobody awaits, and log it if it crashes."""

        def report() -> None:
            if task.error is not None and not isinstance(task.error, TenureError):
                log.error("a task of the client failed", exc_info=task.error)

        task = self.start(coroutine)
        task.then(report)
        return task

    async def wait(self, *promises: Promise[Any], until: float = math.inf) -> None:
        """Wait until one of the promises is done, or until a time."""
        woken: Promise[None] = Promise()

        def wake() -> None:
            woken.set_result(None)

        timer = self.at(until, wake)
        for promise in promises:
            promise.then(wake)
        try:
            await woken
        finally:
            timer.cancel()
            for promise in promises:
                promise.callbacks.pop(wake, None)

    def run(self) -> float:
        """Run one turn. Returns when the next is due, unless the driver is woken before."""
        self._awake = True
        try:
            now = self.now()
            while self._timers and self._timers[0][0] <= now:
                _, _, timer = heapq.heappop(self._timers)
                if timer.callback is not None:
                    timer.callback()
            while queue := self._soon or self._last:
                for callback in list(queue):
                    del queue[callback]
                    callback()
        finally:
            self._awake = False
        while self._timers:
            when, _, timer = self._timers[0]
            if timer.callback is not None:
                return when
            heapq.heappop(self._timers)
        return math.inf

    def close(self) -> None:
        self.closed = True
        for task in list(self._tasks):
            if task is not self.current:
                task.cancel(CLOSED.message)
        self._timers.clear()

    def _wake(self) -> None:
        self._awake = True
        self._wake_driver()
