"""Writes the log without waiting or failing, so that trouble with it cannot stop the node.

The log's reader may stall or go away, and its disk may fill. What cannot be written at once is kept
in a bounded backlog, and tried again later. Lines past the bound are dropped, and counted.
"""

import contextlib
import os
import select
import threading
from collections.abc import Callable

from tenure_proto.units import MIB

MAX_BACKLOG_BYTES = MIB
_RETRY_S = 0.1


class LogOutput:
    """A text file for any thread. `on_dropped` is given the count once the backlog has cleared."""

    def __init__(self, descriptor: int, on_dropped: Callable[[int], object]) -> None:
        self._descriptor = descriptor
        self._on_dropped = on_dropped
        self._lock = threading.RLock()  # A finalizer may log in the middle of a write.
        self._backlog = bytearray()
        self._dropped = 0
        self._will_retry = False

    def write(self, line: str) -> None:
        with self._lock:
            if len(self._backlog) < MAX_BACKLOG_BYTES:
                self._backlog += line.encode(errors="backslashreplace")
            else:
                self._dropped += 1
            self.flush()

    def flush(self) -> None:
        """Write as much as can be written now."""
        with self._lock:
            with contextlib.suppress(OSError):
                # A pipe that has any room takes PIPE_BUF bytes without blocking.
                while self._backlog and select.select([], [self._descriptor], [], 0)[1]:
                    written = os.write(self._descriptor, self._backlog[: select.PIPE_BUF])
                    del self._backlog[:written]
            if self._backlog and not self._will_retry:
                self._will_retry = True
                timer = threading.Timer(_RETRY_S, self._retry)
                timer.daemon = True
                timer.start()

    def _retry(self) -> None:
        with self._lock:
            self._will_retry = False
            self.flush()
            if self._backlog or not self._dropped:
                return
            dropped, self._dropped = self._dropped, 0
        self._on_dropped(dropped)
