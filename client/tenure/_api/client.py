"""The blocking client."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from tenure._api.async_client import AsyncClient, AsyncIteration
from tenure._api.calls import cluster, dead, jobs, records
from tenure._api.calls import groups as group_calls
from tenure._api.calls import schedules as schedule_calls
from tenure._api.calls import streams as stream_calls
from tenure._api.options import ENTERED_TWICE, NOT_ENTERED, ClientBase, PublishOptions, named_after
from tenure._core.core import HASTY_CLOSE_S, Core, Feed, FeedPlan, Plan
from tenure._io.latch import Latch
from tenure._io.thread_driver import ThreadDriver
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import OutcomeUnknown, Unavailable
from tenure._types.outgoing import UNSET, Payload, prepare
from tenure._types.records import Action, Message
from tenure._types.results import Receipt

T = TypeVar("T")
P = ParamSpec("P")


class Iteration(Generic[T]):
    """An iterator, and a context manager that closes it. Threads may share it."""

    def __init__(self, client: "Client", feed_plan: FeedPlan[T]) -> None:
        self._client = client
        self._feed_plan = feed_plan
        self._feed: Feed[T] | None = None
        self._driver: ThreadDriver

    def __enter__(self) -> Self:
        if self._feed is None:
            self._open()
        elif self._feed.endless:
            raise RuntimeError(ENTERED_TWICE)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._close(self._client._close_timeout_s(None, error))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if (feed := self._feed) is None:
            raise RuntimeError(NOT_ENTERED)
        self._check_process()
        while (item := feed.take()) is None:
            if not self._more(feed):
                raise StopIteration
        return item

    def close(self, *, timeout: Duration | None = None) -> None:
        """End the iteration, as leaving the block does. Another thread may call this."""
        self._close(self._client._close_timeout_s(timeout))

    def set_prefetch(self, prefetch: int) -> None:
        plan = records.set_prefetch(self._feed, prefetch)
        self._check_process()
        self._driver.run(plan)

    set_prefetch.__doc__ = AsyncIteration.set_prefetch.__doc__

    def _check_process(self) -> None:
        if self._driver.pid != os.getpid():
            raise RuntimeError("this iterator belongs to the process from which this one forked")

    def _more(self, feed: Feed[T]) -> bool:
        if feed.closed.done():
            return False
        more: Latch[bool] = Latch()
        try:
            self._driver.post(partial(feed.more, more))
            return self._driver.wait(more)
        except BaseException as error:
            self._driver.post(partial(feed.forget, more))
            if isinstance(error, Unavailable) and feed.closed.done():
                return False
            raise

    def _open(self) -> None:
        self._driver = self._client._driver()
        feeds: list[Feed[T]] = []

        async def plan(core: Core) -> None:
            feeds.append(self._feed_plan(core))
            await core.open(feeds[0])

        try:
            self._driver.run(plan)
        except BaseException:
            self._driver.post(lambda: feeds[0].close() if feeds else None)
            raise
        self._feed = feeds[0]

    def _close(self, timeout_s: float) -> None:
        if (feed := self._feed) is not None and self._driver.pid == os.getpid():
            self._driver.post(feed.close)
            # The client was closed first, or this is a finalizer on the client's own thread.
            with suppress(Unavailable, OutcomeUnknown):
                self._driver.run(lambda core: feed.flushed(core.deadline(timeout_s)))


def _blocking(call: Callable[P, Plan[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        plan = call(*args, **kwargs)
        return self._driver().run(plan)

    return named_after(call, method)


def _iterated(
    call: Callable[P, FeedPlan[T]], *, at_once: bool = False
) -> Callable[Concatenate["Client", P], Iteration[T]]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iteration[T]:
        iteration = Iteration(self, call(*args, **kwargs))
        if at_once:
            iteration._open()
        return iteration

    return named_after(call, method)


class Client(ClientBase):
    """A blocking client. One serves any number of threads, and works on after `os.fork`.

    Every call follows redirects and retries through elections until its `timeout`.
    """

    _current: ThreadDriver | None
    _finalizer: "weakref.finalize[[float], Client]"

    @overload
    def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        confirm: Literal[True] = True,
        **options: Unpack[PublishOptions],
    ) -> Receipt: ...
    @overload
    def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        confirm: Literal[False],
        **options: Unpack[PublishOptions],
    ) -> None: ...
    @overload
    def publish(
        self,
        stream: str,
        payload: Payload | None = None,
        *,
        confirm: bool,
        **options: Unpack[PublishOptions],
    ) -> Receipt | None: ...
    def publish(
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
        arguments.check_stream(stream)
        item, size = prepare(payload, json, key, id, headers, delay, priority, expires, unique)
        driver = self._driver()
        deadline = driver.core.deadline(arguments.timeout_s(timeout))
        publish = partial(driver.core.publisher.publish, stream, item, size)
        if confirm:
            receipt: Latch[Receipt] = Latch()
            thread = threading.get_ident()
            driver.post(
                lambda: publish(driver.publish_delay.note_publish(thread, receipt), deadline)
            )
            return driver.wait(receipt, deadline)
        room: Latch[None] | None = Latch() if driver.core.unconfirmed.is_full else None
        with self._lock:
            waiter = driver.core.unconfirmed.begin(size, room)
        driver.post(partial(publish, waiter, deadline))
        return None if room is None else driver.wait(room, deadline)

    publish.__doc__ = AsyncClient.publish.__doc__
    publish_many = _blocking(records.publish_many)
    poll = _blocking(records.Leasing[None].poll)
    complete_many = _blocking(records.complete_many)
    consume = _iterated(records.Leasing[None].consume)
    subscribe = _iterated(records.subscribe)
    replay = _iterated(records.replay, at_once=True)
    read = _blocking(records.read)

    declare_stream = _blocking(stream_calls.declare_stream)
    update_stream = _blocking(stream_calls.update_stream)
    delete_stream = _blocking(stream_calls.delete_stream)
    streams = _blocking(stream_calls.streams)

    status = _blocking(cluster.status)
    add_node = _blocking(cluster.add_node)
    update_node = _blocking(cluster.update_node)
    remove_node = _blocking(cluster.remove_node)
    update_cluster = _blocking(cluster.update_cluster)
    cancel_moves = _blocking(cluster.cancel_moves)

    declare_group = _blocking(group_calls.declare_group)
    update_group = _blocking(group_calls.update_group)
    delete_group = _blocking(group_calls.delete_group)
    groups = _blocking(group_calls.groups)
    pause = _blocking(group_calls.pause)
    resume = _blocking(group_calls.resume)
    seek = _blocking(group_calls.seek)
    ledger = _blocking(group_calls.ledger)
    ledgers = _blocking(group_calls.ledgers)
    consumers = _blocking(group_calls.consumers)

    locate = _blocking(jobs.locate)
    find = _blocking(jobs.find)
    peek = _iterated(jobs.peek, at_once=True)
    cancel = _blocking(jobs.cancel)
    reschedule = _blocking(jobs.reschedule)
    result = _blocking(jobs.result)

    dead_letters = _iterated(dead.dead_letters, at_once=True)
    dead_summary = _blocking(dead.dead_summary)
    redrive_dead = _blocking(dead.redrive_dead)
    discard_dead = _blocking(dead.discard_dead)
    purge = _blocking(dead.purge)

    declare_schedule = _blocking(schedule_calls.declare_schedule)
    delete_schedule = _blocking(schedule_calls.delete_schedule)
    schedules = _blocking(schedule_calls.schedules)

    def close(self, *, timeout: Duration | None = None) -> None:
        """Close the consumers and the connections. A later call connects again.

        What is queued gets `timeout` to be flushed, by default 5 s.
        """
        self._close(self._close_timeout_s(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._close(self._close_timeout_s(None, error))

    def _close(self, timeout_s: float) -> None:
        with self._lock:
            driver, self._current = self._current, None
            if driver is None:
                return
            self._finalizer.detach()
        driver.close_soon(timeout_s)
        driver.join(timeout_s)

    def _settle(
        self, message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> None:
        self._driver().settle(message, action, confirm, timeout)

    def _driver(self) -> ThreadDriver:
        driver = self._current
        if driver is not None and driver.is_usable():
            return driver
        with self._lock:
            if self._current is None or self._current is driver:
                self._adopt(ThreadDriver(self._make_core, self._credentials.load()))
            assert self._current is not None
            return self._current

    def _adopt(self, driver: ThreadDriver) -> None:
        # The lock does not keep out a signal handler, or another greenlet of this thread.
        if self._current is not None and self._current.is_usable():
            driver.close_soon(0)
            return
        self._current = driver
        self._finalizer = weakref.finalize(self, driver.close_soon, HASTY_CLOSE_S)
        self._finalizer.atexit = False

    def _forget_drivers(self) -> None:
        self._lock = threading.RLock()
        self._current = None

    def _disconnect(self) -> None:
        self._close(HASTY_CLOSE_S)
