"""An asyncio event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any

GRAIN_S = 1 / 32
"""Messages arrive and nodes step on multiples of this, so one step serves many causes.

It is a power of two, so that its multiples are exact.
"""


class SimulatedLoop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._now = 1000.0
        self._selector = self
        self._clock_resolution = 1e-9
        self._outcome: asyncio.Future[None] = self.create_future()
        self.set_exception_handler(
            lambda _, context: self.fail(context.get("exception") or AssertionError(context))
        )

    def time(self) -> float:
        return self._now

    def run(self, story: Coroutine[Any, Any, None]) -> None:
        """Run until the story ends, or raise the first error of any task or callback."""
        self.spawn(story).add_done_callback(lambda _: self._end())
        self.run_until_complete(self._outcome)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.create_task(coroutine)
        task.add_done_callback(self._check)
        return task

    def fail(self, error: BaseException) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not self._outcome.done():
            self._outcome.set_exception(error)

    def close(self) -> None:
        """Unwind the tasks now, or the garbage collector would do it during another run."""
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()
        super().close()

    def _check(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def _end(self) -> None:
        if not self._outcome.done():
            self._outcome.set_result(None)

    # What the base class asks of a selector.

    def select(self, timeout: float | None) -> None:
        assert timeout is not None, "every task waits, and no timer is set"
        if timeout:
            self._now = self._scheduled[0].when()

    def _process_events(self, events: None) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


class Alarm:
    """Rings once, on the grain, for the earliest of the times that it was set to."""

    def __init__(self, loop: SimulatedLoop, ring: Callable[[], None]) -> None:
        self._loop, self._callback = loop, ring
        self._timer: asyncio.TimerHandle | None = None

    def set(self, when: float) -> None:
        if when == math.inf:
            return
        when = math.ceil(max(when, self._loop.time()) / GRAIN_S) * GRAIN_S
        if self._timer is None or when < self._timer.when():
            self.cancel()
            self._timer = self._loop.call_at(when, self._ring)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        self._timer = None
        self._callback()
