"""Where a thread waits for the result of a call."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

TICK_S = 0.2
"""How often a waiting thread wakes. A signal that lands on another thread does not wake it."""

exiting = threading.Event()
"""Set when the interpreter has begun to exit."""


class Latch(Generic[T]):
    """A future for one waiting thread. It is much cheaper than `concurrent.futures.Future`."""

    __slots__ = ("_done", "_error", "_lock", "_result")
    _result: T

    def __init__(self) -> None:
        self._done = False
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._lock.acquire()

    def done(self) -> bool:
        return self._done

    def set_result(self, result: T) -> None:
        self._result, self._done = result, True
        self._lock.release()

    def set_exception(self, error: BaseException) -> None:
        self._error, self._done = error, True
        self._lock.release()

    def wait(self, on_tick: Callable[[], None]) -> T:
        """`on_tick` may raise, to end the wait."""
        try:
            while not self._lock.acquire(timeout=TICK_S):
                on_tick()
        finally:
            self._done = True
        if self._error is None:
            return self._result
        if exiting.is_set() and threading.current_thread().daemon:
            # It is about to be stopped anyway, and any other error would print a traceback.
            raise SystemExit
        raise self._error
