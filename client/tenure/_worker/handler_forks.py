"""A process that a handler forks is a copy of the worker, but must behave as an ordinary child."""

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
"""How many forks lie behind this process. It is cheaper to read for each job than the pid."""


class _Fork(NamedTuple):
    """What the hook before a fork leaves for those after it."""

    unwanted_handlers: list[object]
    signal_mask: set[int | signal.Signals]


_workers_handlers: list[SignalHandler] = []
_applications_handlers: list[object] = []
_in_job = ContextVar("in_job", default=False)
_fork: ContextVar[_Fork | None] = ContextVar("fork", default=None)


def keep_from_children(handler: SignalHandler) -> None:
    """Give forked children the default in place of this handler of the stop signals.

    `multiprocessing` stops its children with SIGTERM, and then waits for them.
    """
    _workers_handlers.append(handler)


def keep_current_from_children(jobs: Context) -> Callable[[], None]:
    """Do the same for the application's handlers, until the function returned is called.

    The children that the application forks on its main thread still inherit them. Any other thread
    may be forking for a job, as the one does with which a Pool replaces its processes.
    """
    jobs.run(_in_job.set, True)
    handlers = list(filter(callable, map(signal.getsignal, STOP_SIGNALS)))
    _applications_handlers.extend(handlers)

    def stop() -> None:
        for handler in handlers:
            _applications_handlers.remove(handler)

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
    unwanted: list[object] = [*_workers_handlers]
    if _in_job.get() or threading.current_thread() is not threading.main_thread():
        unwanted += _applications_handlers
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
        # Through this file an event loop of the parent's would take the child's signals as its own.
        signal.set_wakeup_fd(-1)
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) in fork.unwanted_handlers:
                signal.signal(number, default)
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_unblock, after_in_child=_in_child)
