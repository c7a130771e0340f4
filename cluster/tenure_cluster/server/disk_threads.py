"""The threads that wait for the disk, so that the event loop does not.

Flushes of journals have threads of their own, so that no checkpoint or snapshot holds up a commit.
Passing a job to a thread and back adds to a commit's latency. So while the disk is measured to be
fast, a small flush runs on the loop. The first one that is slow ends that for a while.
"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

from tenure_cluster.raft import DiskJob

_FLUSH_THREADS = 64
_JOB_THREADS = 4
_FAST_S = 0.002
"""The disk is fast while the moving average of its small flushes is below this."""
_NEWEST_WEIGHT = 1 / 16
_STALL_S = 0.02
_DISTRUST_S = 30.0
"""After a small flush that took `_STALL_S`, none runs on the loop for this long."""


class Outcome(NamedTuple):
    error: Exception | None
    took_s: float


class DiskThreads:
    """The `done` of a job is called on the loop, with its outcome."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._flush_threads = ThreadPoolExecutor(_FLUSH_THREADS, "flush")
        self._job_threads = ThreadPoolExecutor(_JOB_THREADS, "disk")
        self._running: set[asyncio.Future[Outcome]] = set()
        self._average_s = 2 * _FAST_S
        self._stalled_at = -math.inf

    def flush(self, job: DiskJob, done: Callable[[Outcome], None]) -> Outcome | None:
        """Start a flush. If it runs on the loop, return its outcome instead of calling `done`."""
        is_fast = self._average_s < _FAST_S and time.monotonic() > self._stalled_at + _DISTRUST_S
        if job.is_quick and is_fast:
            return self._measured(job, _timed(job))
        self._submit(self._flush_threads, job, done)
        return None

    def start(self, job: DiskJob, done: Callable[[Outcome], None]) -> None:
        self._submit(self._job_threads, job, done)

    async def stop(self) -> None:
        """Wait until every job has run and its `done` has been called."""
        await asyncio.gather(*self._running)
        self._flush_threads.shutdown()
        self._job_threads.shutdown()

    def _submit(self, threads: Executor, job: DiskJob, done: Callable[[Outcome], None]) -> None:
        def end(future: "asyncio.Future[Outcome]") -> None:
            self._running.remove(future)
            done(self._measured(job, future.result()))

        future = self._loop.run_in_executor(threads, _timed, job)
        self._running.add(future)
        future.add_done_callback(end)

    def _measured(self, job: DiskJob, outcome: Outcome) -> Outcome:
        if job.is_quick:
            self._average_s += (outcome.took_s - self._average_s) * _NEWEST_WEIGHT
            if outcome.took_s >= _STALL_S:
                self._stalled_at = time.monotonic()
        return outcome


def _timed(job: DiskJob) -> Outcome:
    began = time.monotonic()
    try:
        job()
    except Exception as error:
        return Outcome(error, time.monotonic() - began)
    return Outcome(None, time.monotonic() - began)
