"""A process that a handler forks is a copy of the worker, but must behave as an ordinary child."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType
from typing import NoReturn

SignalHandler = Callable[[int, FrameType | None], object]

_DEFAULTS: dict[signal.Signals, SignalHandler | signal.Handlers] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
}
STOP_SIGNALS = tuple(_DEFAULTS)

depth = 0
"""How many forks lie behind this process. It is cheaper to read for each job than the pid."""

_workers_handlers: list[SignalHandler] = []
_applications_handlers: ContextVar[tuple[object, ...]] = ContextVar("handlers", default=())
_mask_before: ContextVar[set[int | signal.Signals] | None] = ContextVar("mask", default=None)


def keep_from_children(handler: SignalHandler) -> None:
    """Give forked children the default in place of this handler of the stop signals.

    `multiprocessing` stops its children with SIGTERM, and then waits for them.
    """
    _workers_handlers.append(handler)


def keep_current_from_children() -> None:
    """Do the same for the application's handlers, but only for forks made in this context."""
    handlers = map(signal.getsignal, STOP_SIGNALS)
    _applications_handlers.set(tuple(filter(callable, handlers)))


def exit_with(error: BaseException | None) -> NoReturn:
    """End a child that has left its handler, as Python would end a script.

    It must not go on as the worker: it would report on its parent's job, and never exit.
    """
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
    # A signal that reached the child before its handlers were reset would be lost.
    if _workers_handlers or _applications_handlers.get():
        _mask_before.set(signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS))


def _unblock() -> None:
    if (mask := _mask_before.get()) is not None:
        _mask_before.set(None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    global depth
    depth += 1
    if unwanted := (*_workers_handlers, *_applications_handlers.get()):
        # Through this file an event loop of the parent's would take the child's signals as its own.
        signal.set_wakeup_fd(-1)
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) in unwanted:
                signal.signal(number, default)
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_unblock, after_in_child=_in_child)
