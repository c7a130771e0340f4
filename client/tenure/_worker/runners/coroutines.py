"""Running an async handler on an event loop.

An asyncio task costs more than a small job does, so each task runs one job after another. It ends
when no message waits, when a job has changed its context or been cancelled, or to let the rest of
the loop run. New tasks are then started for any messages that are left.
"""

import asyncio
import contextvars
import threading
import time
from contextlib import suppress
from functools import partial

from tenure._types.errors import TenureError
from tenure._worker.failures import FailedAttempt
from tenure._worker.hooks import Hooks
from tenure._worker.logs import log
from tenure._worker.runners.invoke import Invoker
from tenure._worker.runners.stacks import Stack
from tenure._worker.slots import Invocation, Slots

_YIELD_EVERY_S = 0.005
"""Handlers that never wait must still let the rest of the loop run."""
_BLOCKED_S = 60.0
"""How long the loop, or its default executor, may be blocked after a job's time limit."""


class Coroutines:
    can_interrupt = True

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        context: contextvars.Context,
        hooks: Hooks,
        slots: Slots,
    ) -> None:
        self._invoker = Invoker.of(slots.handler, hooks)
        self._loop = loop
        self._context = context
        self._slots = slots
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawning = False
        self._thread_id: int | None = None
        self._successes = 0

    def wake(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self._start_spawning)
        except RuntimeError:
            self._slots.abort(TenureError("the handlers' event loop was closed"))

    def close(self) -> None:
        """Tasks end by themselves when no message waits."""

    def is_shutting_down(self) -> bool:
        return False

    def _start_spawning(self) -> None:
        if not self._spawning:
            self._spawn(1)

    def _spawn(self, tasks: int) -> None:
        """Start twice as many tasks on each turn of the loop, while there are jobs and slots."""
        slots = self._slots
        tasks = min(tasks, slots.waiting, slots.handler.concurrency - slots.running)
        self._spawning = tasks > 0
        for _ in range(tasks):
            task = self._loop.create_task(self._work(), context=self._context.copy())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        if self._spawning:
            self._loop.call_soon(self._spawn, 2 * tasks)

    async def _work(self) -> None:
        slots, task = self._slots, asyncio.current_task()
        assert task is not None
        self._thread_id = threading.get_ident()
        call, interrupt = self._invoker.call_async, partial(self._interrupt, task)
        yield_at = time.monotonic() + _YIELD_EVERY_S
        while invocation := slots.begin(interrupt):
            try:
                completion = await call(invocation.messages)
            except BaseException as error:
                slots.end(invocation, FailedAttempt.of(error))
                if isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
            else:
                self._successes += not invocation.interrupted
                slots.end(invocation, completion)
            # The next job must inherit neither a cancellation nor a context variable.
            tainted = task.cancelling() or contextvars.copy_context() != self._context
            if tainted or time.monotonic() > yield_at:
                self._loop.call_soon(self._start_spawning)
                return

    def _interrupt(self, task: asyncio.Task[None], invocation: Invocation) -> None:
        """Cancel the task, and stop the worker if the loop or its executor then stays blocked.

        A cancellation does not end a thread of `asyncio.to_thread`, and the loop has only a few.
        """
        loop_ran, executor_ran = threading.Event(), threading.Event()
        successes = self._successes

        def cancel() -> None:
            if not invocation.ended:
                task.cancel()
            with suppress(RuntimeError):  # The executor is shut down, or can start no thread.
                self._loop.run_in_executor(None, executor_ran.set)
            loop_ran.set()

        def check() -> None:
            if not loop_ran.is_set():
                log.error("the event loop is blocked. It is at:\n%s", Stack(self._thread_id))
                self._abort("is still blocked")
            # While jobs succeed, the executor may only have a long queue.
            elif not executor_ran.is_set() and self._successes == successes:
                self._abort("still has no thread free for asyncio.to_thread")

        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(cancel)
            self._slots.after(_BLOCKED_S, check)

    def _abort(self, problem: str) -> None:
        loop = f"the event loop of {self._slots.handler.name}"
        self._slots.abort(
            TenureError(f"{loop} {problem} {_BLOCKED_S:g} s after a job's time limit")
        )
