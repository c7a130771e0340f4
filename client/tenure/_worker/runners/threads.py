"""Running a plain handler in threads."""

import contextvars
import queue
import threading
from functools import partial

from tenure._io import greenlets
from tenure._types.errors import TenureError
from tenure._worker.hooks import Hooks
from tenure._worker.logs import log
from tenure._worker.runners.invoke import Invoker
from tenure._worker.runners.stacks import Stack
from tenure._worker.slots import Invocation, Slots


class Threads:
    """A thread for each slot, started when the slot is first needed, and one for each stuck job."""

    can_interrupt = False

    def __init__(self, context: contextvars.Context, hooks: Hooks, slots: Slots) -> None:
        self._invoker = Invoker.of(slots.handler, hooks)
        self._context = context
        self._slots = slots
        self._threads = 0
        self._tickets: queue.SimpleQueue[None] = greenlets.make_queue()
        """Each wakes one thread. It is a semaphore that runs no Python code."""
        self._closed = False

    def wake(self) -> None:
        slots, concurrency = self._slots, self._slots.handler.concurrency
        # Start the threads before any handler is busy. Starting one waits for the GIL, and no
        # lease is renewed meanwhile.
        while self._threads < min(slots.taken, concurrency) + slots.stuck:
            self._threads += 1
            name = f"tenure-{slots.handler.name}-{self._threads}"
            # In an empty context, so that it is not taken for the client's thread.
            work = partial(contextvars.Context().run, self._work)
            try:
                # A daemon, so that a handler which never returns cannot keep the program alive.
                threading.Thread(target=work, name=name, daemon=True).start()
            except RuntimeError as error:
                slots.abort(TenureError(f"cannot start thread {name}: {error}"))
                return
        self._issue_tickets(min(slots.waiting, concurrency) - self._tickets.qsize())

    def close(self) -> None:
        self._closed = True
        self._issue_tickets(self._threads + 1)

    def is_shutting_down(self) -> bool:
        return False

    def _issue_tickets(self, count: int) -> None:
        for _ in range(count):
            self._tickets.put(None)

    def _await_message(self) -> bool:
        """Returns False once the runner is closed."""
        self._tickets.get()
        return not self._closed

    def _work(self) -> None:
        slots, report = self._slots, partial(_report_stuck, threading.current_thread())
        call = self._invoker.call_plain
        while self._await_message():
            while invocation := slots.begin(report):
                slots.end(invocation, self._context.copy().run(call, invocation.messages))


def _report_stuck(thread: threading.Thread, invocation: Invocation) -> None:
    log.warning("thread %s cannot be stopped. It is at:\n%s", thread.name, Stack(thread.ident))
