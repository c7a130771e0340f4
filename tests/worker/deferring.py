"""Handlers that return their work, in the form that the payload names. A child can import them."""

import asyncio
import collections
import contextlib
import functools
import io
import itertools
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from unittest import mock

from tests.worker.scripted import report

pool = ThreadPoolExecutor(1)


def body(msg):
    if msg.key == "raise":
        raise ValueError("from the body")
    report(msg.text)


async def async_body(msg):
    await asyncio.sleep(0)
    body(msg)


def generator(msg):
    yield body(msg)


async def async_generator(msg):
    yield body(msg)


async def returning(value):
    return value


class Awaitable:
    def __init__(self, msg):
        self.msg = msg

    def __await__(self):
        return async_body(self.msg).__await__()


class Row:
    """Like the models of some ORMs, it can be awaited, and then returns itself."""

    def __await__(self):
        return returning(self).__await__()


class Later:
    def __init__(self, msg):
        self.msg = msg

    def __call__(self):
        body(self.msg)


def in_a_pool(msg):
    threads = ThreadPool(1)
    result = threads.apply_async(body, [msg])
    threads.close()
    return result


def cursor():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        return database.execute("select 1")


def cyclic(value):
    items = [value]
    items.append(items)
    return items


FUTURES = {
    "apply_async": in_a_pool,
    "future": lambda msg: pool.submit(body, msg),
    "future of a future": lambda msg: pool.submit(pool.submit, body, msg),
    "futures in a list": lambda msg: [1, pool.submit(body, msg)],
}
AWAITABLES = {
    "coroutine in a deque": lambda msg: collections.deque([async_body(msg)]),
    "coroutine in a view": lambda msg: {1: async_body(msg)}.values(),
    "coroutine in an iterator": lambda msg: iter([async_body(msg)]),
    "coroutine far down a list": lambda msg: [*[None] * 5000, async_body(msg)],
    "coroutine": async_body,
    "awaitable": Awaitable,
    "coroutine of a coroutine": lambda msg: returning(Awaitable(msg)),
    "future of a coroutine": lambda msg: pool.submit(async_body, msg),
    "coroutine in a dict": lambda msg: {"results": (200, async_body(msg))},
}
NEED_A_LOOP = {
    "task": lambda msg: asyncio.create_task(async_body(msg)),
    "row": lambda msg: body(msg) or Row(),
}
NOT_RUNNABLE = {
    "chain": lambda msg: itertools.chain(generator(msg)),
    "starmap": lambda msg: itertools.starmap(body, [[msg]]),
    "islice": lambda msg: itertools.islice(generator(msg), 5),
    "enumerate": lambda msg: enumerate(generator(msg)),
    "map in a list": lambda msg: [map(body, [msg])],
    "partial in a list": lambda msg: [functools.partial(body, msg)],
    "closure in a list": lambda msg: [lambda: body(msg)],
    "callable": Later,
    "generator": generator,
    "async generator": async_generator,
    "future of a generator": lambda msg: pool.submit(generator, msg),
    "generator in a list": lambda msg: [generator(msg)],
    "map": lambda msg: map(body, [msg]),
    "context manager": contextlib.contextmanager(generator),
    "closure": lambda msg: lambda: body(msg),
    "partial": lambda msg: functools.partial(body, msg),
}
RESULTS = {
    "file": lambda msg: body(msg) or io.StringIO("text"),
    "cursor": lambda msg: body(msg) or cursor(),
    "numbered rows": lambda msg: body(msg) or enumerate(cursor()),
    "class": lambda msg: body(msg) or Later,
    "mock": lambda msg: body(msg) or mock.MagicMock(),
    "mocks": lambda msg: body(msg) or [mock.Mock(), mock.AsyncMock(), mock.Mock(spec=dict)],
    "text": lambda msg: body(msg) or "done",
    "iterator": lambda msg: body(msg) or iter([1]),
    "data": lambda msg: body(msg) or {"callback": body, "rows": [Row()] * 100_000},
    "cycle": lambda msg: cyclic(body(msg)),
}


def plain(msg):
    return (FUTURES | AWAITABLES | NEED_A_LOOP | NOT_RUNNABLE | RESULTS)[msg.text](msg)


async def awaiting(msg):
    return plain(msg)
