"""Carrying the blocking client over `os.fork`.

gRPC cannot fork with a call open, so before a fork every driver drops its connections. It stays
offline until no fork is under way, and then resumes as after any lost connection.

A child has none of its parent's threads, gRPC's among them. If gRPC's fork handlers are installed,
they start new ones. If not (`tenure_proto._fork_handlers` says why), gRPC has to shut down before
the fork, so that the child starts it afresh. It does that by itself when its last channel closes.
Where that fails, or is in any doubt, the child gets a new core from `grpc_reload`.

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

from tenure._io import grpc_reload
from tenure_proto import _fork_handlers, _grpc_users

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
        self._started = False
        self._stopped_for_fork = True
        self._shutdown_failed = False
        self._idle_channels: list[grpc.Channel] = []

    def prepare(self) -> None:
        """Call it before making a driver."""
        grpc_reload.load_if_needed()
        self._started = True

    def keep_running(self) -> None:
        """Hold a channel that never connects, so that gRPC shuts down only when `stop` asks.

        It shuts down on a thread of its own, under a lock. A child that is forked meanwhile
        inherits the lock without the thread, and hangs on its first call.
        """
        if not self._idle_channels:
            _fork_handlers.decide()
            self._idle_channels.append(grpc.insecure_channel("127.0.0.1:0"))

    def stop(self, *, drivers_offline: bool) -> None:
        if not self._started or _fork_handlers.decide():
            return
        if not drivers_offline:  # One may start gRPC at any moment, even if it has stopped now.
            self._stopped_for_fork = False
            return
        # Each stays listed until it is closed, so that a fork on another thread waits for it too.
        for channel in self._idle_channels.copy():
            channel.close()
            with suppress(ValueError):
                self._idle_channels.remove(channel)
        if channel_holders:
            self._stopped_for_fork = False
        else:
            self._stopped_for_fork = self._await_shutdown()
            self._shutdown_failed = not self._stopped_for_fork

    def forked(self) -> None:
        # Another thread may have opened an AsyncClient since `stop`.
        was_running = bool(channel_holders) or not self._stopped_for_fork
        lost_threads = was_running and not _fork_handlers.decide() and not _has_native_threads()
        grpc_reload.forked(lost_threads=lost_threads)
        if lost_threads:
            self._idle_channels = []
            self._stopped_for_fork, self._shutdown_failed = True, False
        channel_holders.clear()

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
        patience_s = _QUICK_SHUTDOWN_S if _grpc_users.are_loaded() else _PATIENCE_S
        return _until(_grpc_has_no_threads, patience_s)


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
        offline = _until(lambda: all(driver.offline for driver in drivers.copy()), _PATIENCE_S)
        grpc_state.stop(drivers_offline=offline)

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
        """After `_MAX_STREAK_S` of fork upon fork, wait until the drivers have had a break."""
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
    """Look twice: gRPC's last threads start one to shut it down, which one listing can miss."""
    return not any(
        name.startswith(_GRPC_THREAD_NAMES) for _ in range(2) for name in _thread_names()
    )


def _has_native_threads() -> bool:
    """Whether threads run that Python did not start.

    In a new child they come from gRPC's fork handlers, so other code had started gRPC with those.
    """
    return len(_thread_names()) > threading.active_count()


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
