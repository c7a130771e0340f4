"""A function that can also be enqueued."""

from collections.abc import Callable, Coroutine, Mapping
from functools import update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from tenure._api.calls.jobs import shard_and_offset
from tenure._types.arguments import Duration
from tenure._types.outgoing import JobOptions, Outgoing, prepare
from tenure._types.records import Record
from tenure._types.results import DeadLetter, Location, Receipt
from tenure._worker.current import current_job
from tenure._worker.handlers import Backoff
from tenure._worker.tasks.job_handle import JobHandle
from tenure._worker.tasks.queue import GROUP, TaskQueue

if TYPE_CHECKING:
    from tenure._worker.tasks.codec import Codec

P = ParamSpec("P")
R = TypeVar("R")


class TaskOptions(TypedDict, total=False):
    """The keywords that `Worker.task` and `Worker.cron` share with `Worker.handler`."""

    concurrency: int
    prefetch: int
    timeout: Duration
    backoff: Backoff | None
    processes: bool
    max_jobs: int | None
    lease: Duration | None
    max_attempts: int | None
    ordered: bool | None
    max_inflight: int | None
    rate: str | int | None
    burst: int | None
    max_per_key: int | None
    fair: bool | None
    keep_results: Duration | None


class Task(Generic[P, R]):
    """What `@app.task` makes of a function. Calling it still runs the function, here and now.

    Each `a` method is the async form of the one before it.
    """

    group = GROUP

    def __init__(self, function: Callable[P, Any], queue: TaskQueue, codec: "Codec") -> None:
        update_wrapper(self, function)
        self.stream = queue.stream
        self._function = function
        self._queue = queue
        self._codec = codec
        self._options: JobOptions = {}
        self._timeout: Duration | None = None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.stream!r}>"

    def __reduce__(self) -> str:
        """It is pickled by its name, as a function is."""
        return self._function.__qualname__

    def __set_name__(self, owner: type, name: str) -> None:
        if next(iter(self._codec.signature.parameters), None) == "self":
            raise TypeError(f"{name} is a method, but a task has no instance to run on")

    def using(self, *, timeout: Duration | None = None, **options: Unpack[JobOptions]) -> Self:
        """Return a copy whose jobs have these options. `timeout` is for enqueueing them."""
        refuse_unknown("using", options, JobOptions)
        copy = type(self)(self._function, self._queue, self._codec)
        copy._options = self._options | options
        copy._timeout = self._timeout if timeout is None else timeout
        return copy

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R]:
        """Store a job that calls the function with these arguments.

        Raises `InvalidArgument` if one does not fit its annotation, and whatever `publish` does.
        """
        payload, timeout = self._codec.encode_arguments(args, kwargs), self._timeout
        client = self._queue.client(timeout)
        return self.job(client.publish(self.stream, payload, timeout=timeout, **self._options))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R]:
        payload, timeout = self._codec.encode_arguments(args, kwargs), self._timeout
        client = await self._queue.async_client(timeout)
        receipt = await client.publish(self.stream, payload, timeout=timeout, **self._options)
        return self.job(receipt)

    def enqueue_on_completion(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Inside a job, store another in the step that completes it: exactly once, or not at all.

        It does not wait, so an async job calls it without `await`. Raises `RuntimeError` outside
        a job.
        """
        job = current_job("enqueue_on_completion")
        job.hand_on(self.stream, self.outgoing(*args, **kwargs))

    def outgoing(self, /, *args: P.args, **kwargs: P.kwargs) -> Outgoing:
        """Return the record that `enqueue` would store, to publish to `stream` some other way."""
        payload = self._codec.encode_arguments(args, kwargs)
        prepare(payload, **self._options)  # A bad option is reported where it was given.
        return Outgoing(payload, **self._options)

    def job(self, receipt: Receipt | Location | Record | DeadLetter) -> JobHandle[R]:
        """Return the handle of a job that was enqueued earlier."""
        if not isinstance(receipt, Receipt):
            receipt = Receipt(*shard_and_offset(self.stream, receipt))
        return JobHandle(self._queue, receipt, self._codec.decode_result)

    def find(self, id: str, *, key: str | None = None) -> JobHandle[R]:
        """Return the newest job with this id that is unfinished or dead, or raise `NotFound`."""
        client = self._queue.client(self._timeout)
        return self.job(client.find(self.stream, GROUP, id, key=key, timeout=self._timeout))

    async def afind(self, id: str, *, key: str | None = None) -> JobHandle[R]:
        client = await self._queue.async_client(self._timeout)
        return self.job(await client.find(self.stream, GROUP, id, key=key, timeout=self._timeout))


class AsyncTask(Task[P, R]):
    """The task of an `async def`. Calling it gives a coroutine, and its jobs' result is `R`."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:  # type: ignore[override]
        coroutine: Coroutine[Any, Any, R] = self._function(*args, **kwargs)
        return coroutine


class TaskDecorator(Protocol):
    """What `Worker.task` returns when it is given options."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


def refuse_unknown(caller: str, options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")
