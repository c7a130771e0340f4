"""Work that waits for the disk, packaged so that the host can run it on another thread.

A job has two parts. Its `work` runs on any thread, and touches only what the replica leaves alone
until the job is finished. Its `then` takes the result, back on the replica's thread.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class DiskJob:
    """Calling it does the work, once. A later call only waits for that to end."""

    def __init__(
        self,
        work: Callable[[], T],
        then: Callable[[T], object] | None = None,
        quick: bool = False,
        size_bytes: int = 0,
    ) -> None:
        self.size_bytes = size_bytes
        """For a flush of a journal, how much it writes."""
        self.is_quick = quick
        """Whether it is one small write and one flush, which a fast disk ends at once."""
        self._work: Callable[[], Any] | None = work
        self._then: Callable[[Any], object] | None = then
        self._result: object = None
        self._error: Exception | None = None
        self._running = threading.Lock()

    def __call__(self) -> None:
        with self._running:
            work, self._work = self._work, None
            if work is not None:
                try:
                    self._result = work()
                except Exception as error:
                    self._error = error
                    raise

    def cancel(self) -> None:
        """Wait for the work if it is running, and otherwise keep it from starting."""
        with self._running:
            self._work = None

    def finish(self) -> None:
        """Do the work unless a thread has, and then take its result or raise its error."""
        self()
        if self._error is not None:
            raise self._error
        if self._then is not None:
            self._then(self._result)


class Lane:
    """Hands out jobs one at a time, so that no two of them overlap."""

    def __init__(self) -> None:
        self._taken: DiskJob | None = None

    @property
    def is_idle(self) -> bool:
        return self._taken is None

    def take(self, next_job: Callable[[], DiskJob | None]) -> DiskJob | None:
        if self._taken is not None:
            return None
        self._taken = next_job()
        return self._taken

    def finish(self, error: BaseException | None = None) -> None:
        """End the job that was taken, if there is one."""
        job, self._taken = self._taken, None
        if error is not None:
            raise error
        if job is not None:
            job.finish()

    def cancel(self) -> None:
        if self._taken is not None:
            self._taken.cancel()

    def drain(self, next_job: Callable[[], DiskJob | None]) -> None:
        """Run all the jobs that there are, on this thread."""
        self.finish()
        while self.take(next_job):
            self.finish()
