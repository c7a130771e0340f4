"""Carrying the blocking client over `os.fork`.

gRPC cannot fork with a call open, so before a fork every driver drops its connections. It stays
offline until no fork is under way, and then resumes as after any lost connection.

A child has none of its parent's threads, gRPC's among them. If gRPC's fork handlers are installed,
they start new ones. If not (`tenure_proto._fork_handlers` says why), gRPC has to shut down before
the fork, so that the child starts it afresh. It does that by itself when its last channel closes.

The hooks take no locks. Under gevent several greenlets of one thread can be inside them at once.
"""

import gc
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

import grpc

from tenure._types.errors import TenureError
from tenure_proto import _fork_handlers

_PATIENCE_S = 2.0
"""How long a fork waits for the drivers, and then for gRPC. Old versions take a second to stop."""
_USUAL_SHUTDOWN_S = 0.1
_QUICK_SHUTDOWN_S = 0.01
"""The wait after a shutdown has failed. With none at all, no later one could succeed."""
_POLL_S = 0.0005
_MAX_STREAK_S = 2.0
_BREAK_S = 0.5
"""After a streak of forks the next waits this long, or no lease would ever be renewed."""

_THREADS = Path("/proc/self/task")
_GRPC_THREAD_NAMES = ("event_engine", "lifeguard", "timer_manager", "grpc_", "default-executo")


class Driver(Protocol):
    offline: bool

    def pause(self) -> None:
        """Go offline soon, for as long as `under_way` is not empty."""


drivers: set[Driver] = set()
under_way: set[threading.Event] = set()
"""An event for each fork in progress, which is set when it is over."""
own_forks: ContextVar[tuple[threading.Event, ...]] = ContextVar("own_forks", default=())
"""The fork that the current thread is making, and any that a signal handler makes inside it."""
channel_holders: WeakSet[object] = WeakSet()
"""Whatever has channels that it cannot close for a fork."""


class _GrpcState:
    """The state of gRPC's core in this process."""

    def __init__(self) -> None:
        self.lost_its_threads = False
        """It was running when this process was forked, and its threads stayed with the parent."""
        self._started = False
        self._stopped_for_fork = True
        self._shutdown_failed = False
        self._idle_channels: list[grpc.Channel] = []

    def prepare(self) -> None:
        """Call it before making a driver."""
        if self.lost_its_threads:
            raise TenureError(
                "no client can work in this process, because it was forked while its parent was "
                "using gRPC through an AsyncClient or another library. Close that before forking, "
                "or start the child with the 'spawn' method. If it is another library, you can "
                "also start the parent with GRPC_ENABLE_FORK_SUPPORT=1."
            )
        self._started = True

    def keep_running(self) -> None:
        """Hold a channel that never connects, so that gRPC shuts down only when `stop` asks.

        It shuts down on a thread of its own, under a lock. A child that is forked meanwhile
        inherits the lock without the thread, and hangs on its first call.
        """
        if not self._idle_channels:
            _fork_handlers.decide()
            self._idle_channels.append(grpc.insecure_channel("127.0.0.1:0"))

    def stop(self) -> None:
        if not self._started or _fork_handlers.decide():
            return
        # Each stays listed until it is closed, so that a fork on another thread waits for it too.
        for channel in self._idle_channels.copy():
            channel.close()
            with suppress(ValueError):
                self._idle_channels.remove(channel)
        if not channel_holders:
            self._shutdown_failed = not self._await_shutdown()
        self._stopped_for_fork = not (channel_holders or self._shutdown_failed)

    def forked(self) -> None:
        # More than one thread means that someone had started gRPC earlier, with its handlers.
        self.lost_its_threads |= not self._stopped_for_fork and len(_thread_names()) <= 1

    def _await_shutdown(self) -> bool:
        if self._shutdown_failed:  # What kept it running at the last fork probably still does.
            return _until(_grpc_has_no_threads, _QUICK_SHUTDOWN_S)
        if _THREADS.exists() and _until(_grpc_has_no_threads, _USUAL_SHUTDOWN_S):
            return True
        # A call or a channel that is part of a cycle keeps gRPC running.
        gc.collect()
        if not _THREADS.exists():  # There is no telling, so allow it the usual time.
            time.sleep(_USUAL_SHUTDOWN_S)
            return True
        return _until(_grpc_has_no_threads, _PATIENCE_S)


grpc_state = _GrpcState()


class _Hooks:
    def __init__(self) -> None:
        self._streak_began_at = self._last_ended_at = -_BREAK_S

    def before(self) -> None:
        if drivers and not own_forks.get():
            self._await_break()
        over = threading.Event()
        own_forks.set((*own_forks.get(), over))
        under_way.add(over)
        for driver in drivers.copy():
            driver.pause()
        _until(lambda: all(driver.offline for driver in drivers.copy()), _PATIENCE_S)
        grpc_state.stop()

    def in_parent(self) -> None:
        self._last_ended_at = time.monotonic()
        if own := own_forks.get():
            own_forks.set(own[:-1])
            under_way.discard(own[-1])
            own[-1].set()

    def in_child(self) -> None:
        own_forks.set(())
        under_way.clear()
        drivers.clear()
        grpc_state.forked()

    def _await_break(self) -> None:
        while True:
            now = time.monotonic()
            if not under_way and now >= self._last_ended_at + _BREAK_S:
                self._streak_began_at = now
            if now < self._streak_began_at + _MAX_STREAK_S:
                return
            time.sleep(_BREAK_S / 10)


def _until(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return met


def _grpc_has_no_threads() -> bool:
    """gRPC's last threads start one that shuts it down, which a single listing can miss."""
    return not any(
        name.startswith(_GRPC_THREAD_NAMES) for _ in range(2) for name in _thread_names()
    )


def _thread_names() -> list[str]:
    """Python knows only its own threads, but Linux lists them all."""
    names = []
    with suppress(FileNotFoundError):
        for thread in _THREADS.iterdir():
            with suppress(OSError):  # It has just ended.
                names.append((thread / "comm").read_text(errors="replace"))
    return names


if hasattr(os, "register_at_fork"):
    _hooks = _Hooks()
    os.register_at_fork(
        before=_hooks.before, after_in_parent=_hooks.in_parent, after_in_child=_hooks.in_child
    )
