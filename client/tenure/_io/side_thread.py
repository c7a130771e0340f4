"""Running the program's own code for a client's thread, which must never wait for it."""

import contextvars
import os
import threading
import traceback
from collections import deque

from tenure._core.logs import log
from tenure._core.promises import Callback
from tenure._io.latch import exiting

_CAPACITY = 10_000


class SideThread:
    """A bounded queue of work, with a thread that lives only while there is some."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        self._queue: deque[Callback] = deque()
        self._dropped = 0
        self._running = threading.Lock()
        """Held by whoever is emptying the queue. Nobody waits for it."""
        self._thread: threading.Thread | None = None

    def submit(self, work: Callback) -> None:
        """Queue the work, or drop it if the queue is full."""
        if len(self._queue) >= _CAPACITY:
            self._dropped += 1
            return
        self._queue.append(work)
        if self._running.acquire(blocking=False):
            # In an empty context, so that it is not taken for the thread that started it.
            self._thread = threading.Thread(
                target=contextvars.Context().run, args=[self._work], name=self._name, daemon=True
            )
            try:
                self._thread.start()
            except RuntimeError:  # As at interpreter exit. The work stays queued.
                self._running.release()

    def flush(self, timeout_s: float) -> None:
        """Wait for the work that has been queued so far."""
        if exiting.is_set() and self._running.acquire(blocking=False):
            self._work()  # Python may refuse a new thread now.
        elif threading.current_thread() is not self._thread and self._is_busy():
            done = threading.Event()
            self.submit(done.set)
            done.wait(timeout_s)

    def _is_busy(self) -> bool:
        return bool(self._queue) or self._running.locked()

    def _work(self) -> None:
        while True:
            while self._queue:
                try:
                    self._queue.popleft()()
                    if self._dropped and not self._queue:
                        dropped, self._dropped = self._dropped, 0
                        log.warning("%s fell behind, and skipped %d items", self._name, dropped)
                except BaseException:
                    traceback.print_exc()
            self._running.release()
            if not (self._queue and self._running.acquire(blocking=False)):
                return


log_writer = SideThread("tenure-log")
"""It writes the log records of every client's thread."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=log_writer.reset)
