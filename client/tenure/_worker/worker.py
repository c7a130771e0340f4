"""The worker, as users see it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from os import PathLike
from typing import TypeVar

from tenure._api.client import Client
from tenure._types import addresses, arguments
from tenure._types.arguments import Duration
from tenure._types.errors import InvalidArgument
from tenure._types.results import Start
from tenure._worker.declarations import declaration_of
from tenure._worker.handlers import Backoff, Handler, HandlerFunction, log
from tenure._worker.run import WorkerRun

F = TypeVar("F", bound=HandlerFunction)

_START_TIMEOUT_S = 30.0


class Worker:
    """A set of handlers. Run it with `tenure worker module:app`, or embed it with `running`."""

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
        self._addresses = None if address is None else addresses.parse(address)
        self._grace_s = arguments.seconds("grace", grace)
        self._update_groups = arguments.boolean("update_groups", update_groups)
        self._token, self._tls, self._tls_ca = token, tls, tls_ca
        self._handlers: list[Handler] = []

    def handler(
        self,
        stream: str,
        group: str,
        *,
        concurrency: int = 1,
        timeout: Duration = 3600,
        backoff: Backoff | None = None,
        processes: bool = False,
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
        `processes`, in child processes. Up to `concurrency` calls run at a time.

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
        declaration = declaration_of(
            stream,
            group,
            may_update=self._update_groups,
            lease=lease,
            max_attempts=max_attempts,
            ordered=ordered,
            start=start,
            max_inflight=max_inflight,
            rate=rate,
            burst=burst,
            max_per_key=max_per_key,
            fair=fair,
            keep_results=keep_results,
        )

        def register(function: F) -> F:
            for other in self._handlers:
                if (other.stream, other.group) == (stream, group):
                    raise InvalidArgument(f"{stream}/{group} is handled by {other.name} already")
            handler = Handler(
                function=function,
                stream=stream,
                group=group,
                concurrency=concurrency,
                timeout_s=timeout_s,
                backoff=backoff,
                processes=processes,
                declaration=declaration,
            )
            self._handlers.append(handler)
            return function

        return register

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the handlers during an `async with` block, the async ones on this event loop.

        Entering raises `Conflict` if a group has other settings, and `Unavailable` if the
        cluster does not answer in 30 s. After that the worker waits through any outage. Leaving
        drains it. If it cannot go on, as when a group is deleted, it drains, the block is
        cancelled, and the error is raised in its place.
        """
        loop = asyncio.get_running_loop()
        client = self._client()
        run = WorkerRun(
            self._handlers, client, loop, grace_s=self._grace_s, start_timeout_s=_START_TIMEOUT_S
        )
        run.start()
        try:
            await asyncio.wrap_future(run.started)
            if run.ended.done():
                run.ended.result()
            async with _cancelled_at_end(run):
                yield
        finally:
            await _finish(run)

    def _client(self, address: str | None = None) -> Client:
        # The default is looked up here, so that the client stays put if it changes.
        where = address or self._addresses or addresses.default()
        return Client(where, token=self._token, tls=self._tls, tls_ca=self._tls_ca)


async def _finish(run: WorkerRun) -> None:
    """Drain, and raise the error that ended the run, if one did."""
    run.stop()
    try:
        await asyncio.wrap_future(run.ended)
    except asyncio.CancelledError:
        run.hurry()
        raise


@asynccontextmanager
async def _cancelled_at_end(run: WorkerRun) -> AsyncIterator[None]:
    """A worker that has died must not leave its host looking healthy."""
    scope = asyncio.timeout(None)

    async def watch() -> None:
        try:
            await asyncio.wrap_future(run.ended)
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
