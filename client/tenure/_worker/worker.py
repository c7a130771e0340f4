"""The worker, as users see it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from functools import partial
from os import PathLike
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from tenure._io.greenlets import wrap_future
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.results import Start
from tenure._worker import foreground
from tenure._worker.background import Background
from tenure._worker.clients import Clients
from tenure._worker.declarations import Declaration
from tenure._worker.functions import check_function, name_of
from tenure._worker.handlers import (
    DEFAULT_TIMEOUT_S,
    Backoff,
    BatchFunction,
    Handler,
    HandlerFunction,
)
from tenure._worker.hooks import Hook, Middleware, check_middleware
from tenure._worker.logs import log
from tenure._worker.registry import Registry
from tenure._worker.run import WorkerRun
from tenure._worker.tasks.registration import Cron, handler_of, task_of
from tenure._worker.tasks.task import AsyncTask, Task, TaskDecorator, TaskOptions, refuse_unknown

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=HandlerFunction | BatchFunction)
H = TypeVar("H", bound=Hook)
M = TypeVar("M", bound=Middleware)

_START_TIMEOUT_S = 30.0


class Worker:
    """Tasks and handlers. Run them with `tenure worker module:app`, `run` or `running`."""

    def __init__(
        self,
        address: str | Iterable[str] | None = None,
        *,
        grace: Duration = 25,
        update_groups: bool = False,
        token: str | None = None,
        tls: bool | None = None,
        tls_ca: str | PathLike[str] | None = None,
    ) -> None:
        """Make a worker. It connects when it is run.

        `grace` is how long running jobs get to finish when it stops. With `update_groups`, a
        handler's settings replace those that its group has, where they would be a `Conflict`. The
        other arguments are those of `Client`.
        """
        self._clients = Clients(address, token, tls, tls_ca)
        self._grace_s = arguments.seconds("grace", grace)
        self._update_groups = arguments.boolean("update_groups", update_groups)
        self._registry = Registry()

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(
        self, /, *, stream: str | None = None, **options: Unpack[TaskOptions]
    ) -> TaskDecorator: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        stream: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """A decorator that makes a function a `Task`, whose `enqueue` has this worker call it.

        Arguments and results travel as JSON, and are checked against the annotations. The jobs go
        to `stream`, by default `module.function`, and the group "workers". The options are those of
        `handler`, and the worker changes the group's settings to match them as it starts.
        """
        refuse_unknown("task", options, TaskOptions)
        register = partial(self._add_task, stream, options, None)
        return register if function is None else register(function)

    def cron(
        self,
        cron: str,
        *,
        tz: str = "UTC",
        expires: Duration | None = None,
        stream: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> TaskDecorator:
        """Like `task`, but the cluster also enqueues a job at each slot of a `cron` line in `tz`.

        The function is called with no arguments. A job that is not leased `expires` after its slot
        is dropped. The worker declares the schedule as it starts, under the name of the stream.
        """
        refuse_unknown("cron", options, TaskOptions)
        return partial(
            self._add_task, stream, options, Cron(arguments.text("cron", cron), tz, expires)
        )

    def handler(
        self,
        stream: str,
        group: str,
        *,
        concurrency: int = 1,
        prefetch: int = 0,
        batch: int | None = None,
        linger: Duration = 0,
        timeout: Duration = DEFAULT_TIMEOUT_S,
        backoff: Backoff | None = None,
        processes: bool = False,
        max_jobs: int | None = None,
        lease: Duration | None = None,
        max_attempts: int | None = None,
        ordered: bool | None = None,
        start: Start | None = None,
        max_inflight: int | None = None,
        rate: str | int | None = None,
        burst: int | None = None,
        max_per_key: int | None = None,
        fair: bool | None = None,
        keep_results: Duration | None = None,
    ) -> Callable[[F], F]:
        """Return a decorator that has a function called with each message of a group.

        An `async def` runs on the event loop. A plain `def` runs in threads or, with
        `processes`, in child processes, each of which is replaced after `max_jobs`. Up to
        `concurrency` calls run at a time, and `prefetch` more messages are leased ahead.

        With `batch` the function gets a list of up to that many messages, which have waited up to
        `linger` for more. What follows then applies to each one that it has not settled itself.

        Returning completes the message, and raising `Fail` makes it a dead letter. Any other
        exception, or running for longer than `timeout`, retries it after `backoff`: a duration
        or a function of `attempts`. The default is about 10 s, times 4 each attempt, up to 1 h.
        A future that the function returns is waited for. Returning work that cannot be run,
        such as a generator, counts as an exception.

        The arguments from `lease` on are those of `declare_group`. If any is given, the worker
        declares the group with them as it starts.

        Raises `InvalidArgument` for a bad value or a group that has a handler already, and
        `TypeError` for a function that cannot be run as asked.
        """
        arguments.check_group(stream, group)
        timeout_s = arguments.seconds("timeout", timeout)
        linger_s = arguments.seconds("linger", linger)
        settings = {
            "lease": lease,
            "max_attempts": max_attempts,
            "ordered": ordered,
            "start": start,
            "max_inflight": max_inflight,
            "rate": rate,
            "burst": burst,
            "max_per_key": max_per_key,
            "fair": fair,
            "keep_results": keep_results,
        }
        declaration = None
        if any(value is not None for value in settings.values()):
            declaration = Declaration(stream, group, settings, self._update_groups)

        def register(function: F) -> F:
            handler = Handler(
                name=name_of(function),
                function=function,
                stream=stream,
                group=group,
                concurrency=concurrency,
                prefetch=prefetch,
                batch=batch,
                linger_s=linger_s,
                timeout_s=timeout_s,
                backoff=backoff,
                processes=processes,
                max_jobs=max_jobs,
                declaration=declaration,
            )
            self._registry.add_handler(handler)
            return function

        return register

    def middleware(self, function: M) -> M:
        """A decorator for a generator that takes the message, and yields where the job is to run.

        It runs in the job's own thread, task or process, and the job's exception is raised at the
        `yield`. The first to be added is the outermost. An async one can wrap only async handlers.
        """
        check_middleware(function)
        self._registry.hooks.middleware.append(function)
        return function

    def on_startup(self, function: H) -> H:
        """A decorator for a function that each process calls before its first job.

        It may be async. If it raises, the worker stops.
        """
        check_function("a hook", function)
        self._registry.hooks.on_startup.append(function)
        return function

    def on_shutdown(self, function: H) -> H:
        """A decorator for a function that each process calls after its last job."""
        check_function("a hook", function)
        self._registry.hooks.on_shutdown.append(function)
        return function

    @overload
    def background(
        self, function: H, /, *, interval: Duration = 1, name: str | None = None
    ) -> H: ...
    @overload
    def background(
        self, /, *, interval: Duration = 1, name: str | None = None
    ) -> Callable[[H], H]: ...
    def background(
        self,
        function: Callable[[], Any] | None = None,
        /,
        *,
        interval: Duration = 1,
        name: str | None = None,
    ) -> Any:
        """Have a plain function called over and over, on a thread of the worker's main process.

        It returns whether it found work. If so it is called again at once, and otherwise after
        `interval`. An exception is logged, and followed by a pause of up to 10 s.
        """
        if function is None:
            return partial(self.background, interval=interval, name=name)
        self._registry.add_background(Background.of(function, interval, name, self._clients))
        return function

    def run(self, *, only: Iterable[str] | None = None, metrics_listen: str | None = None) -> None:
        """Run until SIGTERM or Ctrl-C, as `tenure worker` does. Call it on the main thread.

        `only` names the handlers to run, by function or by stream. `metrics_listen` is the
        HOST:PORT for its health and metrics. Raises `TenureError` if the worker cannot go on.
        """
        foreground.favour_renewals()
        registry, client = self._registry.only(only), self._clients.for_worker()
        foreground.serve(registry, client, self._grace_s, metrics_listen)

    @asynccontextmanager
    async def running(self, *, only: Iterable[str] | None = None) -> AsyncIterator[None]:
        """Run the handlers during an `async with` block, the async ones on this event loop.

        Entering raises `Conflict` if a group has other settings, and `Unavailable` if the
        cluster does not answer in 30 s. After that the worker waits through any outage. Leaving
        drains it. If it cannot go on, as when a group is deleted, it drains, the block is
        cancelled, and the error is raised in its place.
        """
        loop = asyncio.get_running_loop()
        registry, client = self._registry.only(only), self._clients.for_worker()
        run = WorkerRun(
            registry, client, loop, grace_s=self._grace_s, start_timeout_s=_START_TIMEOUT_S
        )
        run.start()
        try:
            await wrap_future(run.started)
            if run.ended.done():
                run.ended.result()
            async with _cancelled_at_end(run):
                yield
        finally:
            await _finish(run)

    def _add_task(
        self,
        stream: str | None,
        options: TaskOptions,
        cron: Cron | None,
        function: Callable[..., Any],
    ) -> Any:
        task = task_of(function, stream, options, self._clients)
        self._registry.add_handler(handler_of(task, options, cron))
        return task


async def _finish(run: WorkerRun) -> None:
    """Drain, and raise the error that ended the run, if one did."""
    run.stop()
    try:
        await wrap_future(run.ended)
    except asyncio.CancelledError:
        run.hurry()
        raise


@asynccontextmanager
async def _cancelled_at_end(run: WorkerRun) -> AsyncIterator[None]:
    """A worker that has died must not leave its host looking healthy."""
    scope = asyncio.timeout(None)

    async def watch() -> None:
        try:
            await wrap_future(run.ended)
        except Exception as error:
            log.error("the worker has stopped: %s", error)
            scope.reschedule(0)

    watcher = asyncio.create_task(watch())
    try:
        async with scope:
            yield
    except TimeoutError:
        if not scope.expired():
            raise
    finally:
        watcher.cancel()
