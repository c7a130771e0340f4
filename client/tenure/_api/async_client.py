"""The client for asyncio."""

import asyncio
import time
import weakref
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from tenure._api.calls import cluster, dead, jobs, records
from tenure._api.calls import groups as group_calls
from tenure._api.calls import schedules as schedule_calls
from tenure._api.calls import streams as stream_calls
from tenure._api.options import ENTERED_TWICE, NOT_ENTERED, ClientBase, PublishOptions, named_after
from tenure._core.core import HASTY_CLOSE_S, Feed, FeedPlan, Plan
from tenure._io.asyncio_driver import AsyncioDriver
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import Unavailable
from tenure._types.outgoing import UNSET, Payload, prepare
from tenure._types.records import Action, Message
from tenure._types.results import Receipt

T = TypeVar("T")
P = ParamSpec("P")

_YIELD_EVERY_S = 0.005
"""Iterating a full buffer never waits, but renewals and settlements need the event loop."""


class AsyncIteration(Generic[T]):
    """An asynchronous iterator, and a context manager that closes it."""

    def __init__(self, client: "AsyncClient", feed_plan: FeedPlan[T]) -> None:
        self._client = client
        self._feed_plan = feed_plan
        self._feed: Feed[T] | None = None
        self._driver: AsyncioDriver
        self._yield_at = 0.0

    async def __aenter__(self) -> Self:
        await self._open(entering=True)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._close(self._client._close_timeout_s(None, error))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        feed = self._feed or await self._open(entering=False)
        if time.monotonic() > self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = time.monotonic() + _YIELD_EVERY_S
        while (item := feed.take()) is None:
            if not await self._more(feed):
                raise StopAsyncIteration
            self._yield_at = time.monotonic() + _YIELD_EVERY_S
        return item

    async def close(self, *, timeout: Duration | None = None) -> None:
        """End the iteration, as leaving the block does. Another task may call this."""
        await self._close(self._client._close_timeout_s(timeout))

    aclose = close

    async def set_prefetch(self, prefetch: int) -> None:
        """Change how many unsettled messages a `consume` may hold.

        It keeps those that it holds, and renews their leases. At 0 it takes no more, and releases
        those that it has not handed out. So running work can finish before the consumer closes.
        """
        plan = records.set_prefetch(self._feed, prefetch)
        await self._driver.run(plan)

    async def _more(self, feed: Feed[T]) -> bool:
        if feed.closed.done():
            return False
        more: asyncio.Future[bool] = self._driver.loop.create_future()
        feed.more(more)
        try:
            return await more
        except asyncio.CancelledError:
            feed.forget(more)
            raise
        except Unavailable:
            if feed.closed.done():
                return False
            raise

    async def _open(self, *, entering: bool) -> Feed[T]:
        if self._feed is not None:
            raise RuntimeError(ENTERED_TWICE)
        self._driver = self._client._driver()
        feed = self._feed_plan(self._driver.core)
        if feed.endless and not entering:
            raise RuntimeError(NOT_ENTERED)
        try:
            await self._driver.run(lambda core: core.open(feed))
        except BaseException:
            feed.close()
            raise
        self._feed = feed
        return feed

    async def _close(self, timeout_s: float) -> None:
        if (feed := self._feed) is not None and not self._driver.loop.is_closed():
            feed.close()
            with suppress(Unavailable):  # The client was closed first.
                await self._driver.run(lambda core: feed.flushed(core.deadline(timeout_s)))


def _awaited(
    call: Callable[P, Plan[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        plan = call(*args, **kwargs)
        return await self._driver().run(plan)

    return named_after(call, method)


def _iterated(
    call: Callable[P, FeedPlan[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncIteration[T]]:
    def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIteration[T]:
        return AsyncIteration(self, call(*args, **kwargs))

    return named_after(call, method)


class AsyncClient(ClientBase):
    """A client for asyncio. One serves any number of tasks, event loops and threads.

    Every call follows redirects and retries through elections until its `timeout`.
    """

    @overload
    async def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        confirm: Literal[True] = True,
        **options: Unpack[PublishOptions],
    ) -> Receipt: ...
    @overload
    async def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        confirm: Literal[False],
        **options: Unpack[PublishOptions],
    ) -> None: ...
    @overload
    async def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        confirm: bool,
        **options: Unpack[PublishOptions],
    ) -> Receipt | None: ...
    async def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        json: Any = UNSET,
        key: str | None = None,
        id: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: Duration | datetime | None = None,
        priority: int = 0,
        expires: Duration | datetime | None = None,
        unique: bool = False,
        confirm: bool = True,
        timeout: Duration | None = None,
    ) -> Receipt | None:
        """Store one record, and return once a majority of replicas has it on disk.

        Give exactly one of `payload` and `json`. The stream is created if need be. `key` picks
        the shard, a repeated `id` is stored once, and groups see the record after `delay`.

        A higher `priority`, from -100 to 100, is leased first. After `expires` the record is never
        leased. With `unique`, an `id` is also a repeat for as long as its job is unfinished.

        With `confirm=False` it returns None as soon as the record is queued, and a failure is
        logged. Closing the client flushes the queue. While that is full, the call waits.

        After `timeout` it raises `Unavailable` if the record is certainly not stored, else
        `OutcomeUnknown`. It also raises `TooLarge`, `InvalidArgument`, `StreamFull`, `NotFound`
        if the stream was deleted, and `Unavailable` early in an outage, past `max_unsent_bytes`.
        """
        arguments.check_stream(stream)
        item, size = prepare(payload, json, key, id, headers, delay, priority, expires, unique)
        driver = self._driver()
        timeout_s = (
            self._timeout_s if timeout is None else arguments.seconds_left("timeout", timeout)
        )
        core, deadline = driver.core, driver.now() + timeout_s
        if confirm:
            receipt: asyncio.Future[Receipt] = driver.loop.create_future()
            core.publisher.publish(stream, item, size, receipt, deadline)
            return await receipt
        room: asyncio.Future[None] | None = None
        if core.unconfirmed.is_full:
            room = driver.loop.create_future()
        core.publisher.publish(stream, item, size, core.unconfirmed.begin(size, room), deadline)
        if room is not None:
            await room
        return None

    publish_many = _awaited(records.publish_many)
    poll = _awaited(records.Leasing[Coroutine[Any, Any, None]].poll)
    complete_many = _awaited(records.complete_many)
    consume = _iterated(records.Leasing[Coroutine[Any, Any, None]].consume)
    subscribe = _iterated(records.subscribe)
    replay = _iterated(records.replay)
    read = _awaited(records.read)

    declare_stream = _awaited(stream_calls.declare_stream)
    update_stream = _awaited(stream_calls.update_stream)
    delete_stream = _awaited(stream_calls.delete_stream)
    streams = _awaited(stream_calls.streams)

    status = _awaited(cluster.status)
    add_node = _awaited(cluster.add_node)
    update_node = _awaited(cluster.update_node)
    remove_node = _awaited(cluster.remove_node)
    update_cluster = _awaited(cluster.update_cluster)
    cancel_moves = _awaited(cluster.cancel_moves)

    declare_group = _awaited(group_calls.declare_group)
    update_group = _awaited(group_calls.update_group)
    delete_group = _awaited(group_calls.delete_group)
    groups = _awaited(group_calls.groups)
    pause = _awaited(group_calls.pause)
    resume = _awaited(group_calls.resume)
    seek = _awaited(group_calls.seek)
    ledger = _awaited(group_calls.ledger)
    ledgers = _awaited(group_calls.ledgers)
    consumers = _awaited(group_calls.consumers)

    locate = _awaited(jobs.locate)
    find = _awaited(jobs.find)
    peek = _iterated(jobs.peek)
    cancel = _awaited(jobs.cancel)
    reschedule = _awaited(jobs.reschedule)
    result = _awaited(jobs.result)

    dead_letters = _iterated(dead.dead_letters)
    dead_summary = _awaited(dead.dead_summary)
    redrive_dead = _awaited(dead.redrive_dead)
    discard_dead = _awaited(dead.discard_dead)
    purge = _awaited(dead.purge)

    declare_schedule = _awaited(schedule_calls.declare_schedule)
    delete_schedule = _awaited(schedule_calls.delete_schedule)
    schedules = _awaited(schedule_calls.schedules)

    async def close(self, *, timeout: Duration | None = None) -> None:
        """Close this event loop's consumers and connections. A later call connects again.

        What is queued gets `timeout` to be flushed, by default 5 s.
        """
        await self._close(self._close_timeout_s(timeout))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._close(self._close_timeout_s(None, error))

    async def _close(self, timeout_s: float) -> None:
        if driver := self._drivers.pop(asyncio.get_running_loop(), None):
            await driver.close(timeout_s)

    async def _settle(
        self, message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> None:
        driver = self._driver()
        if len(self._drivers) > 1 and (home := self._other_loop_holding(message)):
            # The consumer that holds it must learn that its slot is free.
            there = self._settle(message, action, confirm, timeout)
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there, home))
        elif confirm:
            deadline = driver.core.deadline(arguments.timeout_s(timeout))
            confirmed: asyncio.Future[None] = driver.loop.create_future()
            driver.core.settlements.settle(message, action, confirmed, deadline)
            await confirmed
        else:
            driver.core.settlements.settle(message, action)

    def _other_loop_holding(self, message: Message) -> asyncio.AbstractEventLoop | None:
        for loop, driver in list(self._drivers.items()):
            if message._origin.lease in driver.core.settlements.listeners and loop.is_running():
                return None if loop is asyncio.get_running_loop() else loop
        return None

    def _driver(self) -> AsyncioDriver:
        loop = asyncio.get_running_loop()
        driver = self._drivers.get(loop)
        if driver is None or driver.closing is not None:
            for ended in [each for each in list(self._drivers) if each.is_closed()]:
                self._drivers.pop(ended, None)
            driver = self._drivers[loop] = AsyncioDriver(self._make_core, self._credentials.load())
        return driver

    def _forget_drivers(self) -> None:
        if finalizer := getattr(self, "_finalizer", None):
            finalizer.detach()
        self._drivers: dict[asyncio.AbstractEventLoop, AsyncioDriver] = {}
        self._finalizer = weakref.finalize(self, _close_soon, self._drivers)
        self._finalizer.atexit = False

    def _disconnect(self) -> None:
        _close_soon(self._drivers)


def _close_soon(drivers: dict[asyncio.AbstractEventLoop, AsyncioDriver]) -> None:
    while drivers:
        drivers.popitem()[1].close_soon(HASTY_CLOSE_S)
