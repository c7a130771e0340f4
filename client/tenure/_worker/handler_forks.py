"""Making a process that a job forks behave as an ordinary child, although it copies the worker.

Two things would go wrong. The child would inherit the worker's signal handlers, so SIGTERM would
not end it, and `multiprocessing` stops its children with SIGTERM and then waits for them. Hooks
around each fork therefore reset those signal handlers in the child. And a child that returned from
the job's function would go on as a second worker, which `ChildrenExit` prevents.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from types import FrameType
from typing import NamedTuple, NoReturn

SignalHandler = Callable[[int, FrameType | None], object]

_DEFAULTS: dict[signal.Signals, SignalHandler | signal.Handlers] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
}
STOP_SIGNALS = tuple(_DEFAULTS)

_depth = 0
"""It is one more in a forked child than in its parent, and is cheaper to read than the pid."""


class _Fork(NamedTuple):
    """What the hook before a fork leaves for those after it."""

    unwanted_handlers: list[object]
    signal_mask: set[int | signal.Signals]


_worker_signal_handlers: list[SignalHandler] = []
_application_signal_handlers: list[object] = []
_in_job = ContextVar("in_job", default=False)
_fork: ContextVar[_Fork | None] = ContextVar("fork", default=None)


def reset_in_children(handler: SignalHandler) -> None:
    """In forked children, replace this handler of SIGTERM or SIGINT with the default."""
    _worker_signal_handlers.append(handler)


def reset_current_in_children(jobs: Context) -> Callable[[], None]:
    """Do the same for the application's own signal handlers. Returns a function that ends this.

    It applies to forks in the context `jobs`, and to forks on any thread but the main one, since
    a job's `multiprocessing.Pool` replaces its processes from a thread of its own.
    """
    jobs.run(_in_job.set, True)
    handlers = list(filter(callable, map(signal.getsignal, STOP_SIGNALS)))
    _application_signal_handlers.extend(handlers)

    def stop() -> None:
        for handler in handlers:
            _application_signal_handlers.remove(handler)

    return stop


class ChildrenExit:
    """A block around a handler. A child that is forked inside it exits on leaving it.

    The child must not go on as the worker: it would report on its parent's job, and never exit.
    """

    __slots__ = ("_entered_at_depth",)

    def __enter__(self) -> None:
        self._entered_at_depth = _depth

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if _depth != self._entered_at_depth:
            _exit_with(error)


def _exit_with(error: BaseException | None) -> NoReturn:
    """End the process as Python would end a script."""
    status = 0
    with suppress(Exception):
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif error is not None:
            status = 1
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status & 0xFF)


def _before() -> None:
    unwanted: list[object] = [*_worker_signal_handlers]
    if _in_job.get() or threading.current_thread() is not threading.main_thread():
        unwanted += _application_signal_handlers
    if unwanted:
        # A signal that reached the child before its handlers were reset would be lost.
        _fork.set(_Fork(unwanted, signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)))


def _unblock() -> None:
    if (fork := _fork.get()) is not None:
        _fork.set(None)
        signal.pthread_sigmask(signal.SIG_SETMASK, fork.signal_mask)


def _in_child() -> None:
    global _depth
    _depth += 1
    if (fork := _fork.get()) is not None:
        # Or the child's signals would reach the parent's event loop, through the shared descriptor.
        signal.set_wakeup_fd(-1)
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) in fork.unwanted_handlers:
                signal.signal(number, default)
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_unblock, after_in_child=_in_child)
