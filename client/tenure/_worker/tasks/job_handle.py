"""A task's job, as the code that enqueued it sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Generic, TypeVar

from tenure._types.arguments import Duration
from tenure._types.errors import NotFinished
from tenure._types.results import Receipt
from tenure._worker.tasks.queue import GROUP, TaskQueue

R = TypeVar("R", covariant=True)


class JobHandle(Generic[R]):
    """It waits for a job's result, or calls the job off. Each `a` method is the async form.

    They raise what the client's calls of the same names do. To use the job in another process,
    store its `receipt` and give that to `Task.job`.
    """

    def __init__(
        self, queue: TaskQueue, receipt: Receipt, decode: Callable[[bytes | None], R]
    ) -> None:
        self.receipt = receipt
        self._queue = queue
        self._job = queue.stream, GROUP, receipt
        self._decode = decode

    def __repr__(self) -> str:
        place = f"shard={self.receipt.shard} offset={self.receipt.offset}"
        return f"<JobHandle {self._queue.stream!r} {place}>"

    def result(self, wait: Duration = 0, *, timeout: Duration | None = None) -> R:
        """Return what the task returned.

        Raises `JobFailed` if the job is a dead letter or was cancelled or expired, `NotFinished`
        if it has not ended after `wait`, and `NotFound` once `keep_results` has passed. `timeout`
        is only for reaching the cluster.
        """
        client = self._queue.client(timeout)
        with _advising_to_wait(wait):
            return self._decode(client.result(*self._job, wait, timeout=timeout))

    async def aresult(self, wait: Duration = 0, *, timeout: Duration | None = None) -> R:
        client = await self._queue.async_client(timeout)
        with _advising_to_wait(wait):
            return self._decode(await client.result(*self._job, wait, timeout=timeout))

    def cancel(self, *, timeout: Duration | None = None) -> bool:
        """Return True if the job was waiting, and now will never run."""
        return self._queue.client(timeout).cancel(*self._job, timeout=timeout)

    async def acancel(self, *, timeout: Duration | None = None) -> bool:
        client = await self._queue.async_client(timeout)
        return await client.cancel(*self._job, timeout=timeout)

    def reschedule(self, delay: Duration | datetime, *, timeout: Duration | None = None) -> bool:
        """Return True if the job was waiting, and is now due after `delay` or at that time."""
        return self._queue.client(timeout).reschedule(*self._job, delay, timeout=timeout)

    async def areschedule(
        self, delay: Duration | datetime, *, timeout: Duration | None = None
    ) -> bool:
        client = await self._queue.async_client(timeout)
        return await client.reschedule(*self._job, delay, timeout=timeout)


@contextmanager
def _advising_to_wait(wait: Duration) -> Iterator[None]:
    """Add a hint to `NotFinished`, since those who know Celery give `timeout` and not `wait`."""
    try:
        yield
    except NotFinished as error:
        if wait:
            raise
        raise NotFinished(f"{error}; to wait for it, give wait=SECONDS") from None
