"""Letting gRPC work in a program that gevent has patched.

There every thread is a greenlet, the driver's and gRPC's own included. gRPC waits for events in C,
which would stop them all, unless it is told to do that waiting in gevent's pool of real threads.
"""

import _queue
import asyncio
import queue
import sys
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_WAITING_THREADS = 4096
"""Each channel with a call open takes one. They are started only when needed."""


def are_threads_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def make_queue() -> "queue.SimpleQueue[Any]":
    """A queue between threads. gevent puts its own in `queue` even if it leaves threads real."""
    return queue.SimpleQueue() if are_threads_patched() else _queue.SimpleQueue()


def wrap_future(future: Future[T]) -> asyncio.Future[T]:
    """`asyncio.wrap_future`, for a future that another greenlet may finish.

    Newer Pythons do not wake the loop if the future is finished on the loop's own thread. All
    greenlets share that thread, so the loop would sleep on with the result in hand.
    """
    wrapped = asyncio.wrap_future(future)

    def wake_loop(_: object) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            wrapped.get_loop().call_soon_threadsafe(lambda: None)

    if are_threads_patched():
        future.add_done_callback(wake_loop)
    return wrapped


@cache
def adapt_grpc() -> None:
    """gRPC keeps the pool that the hub has at this moment, so it is shown one of its own.

    The hub's has ten threads, and resolves the program's host names. Ten channels would fill it.
    """
    hub = import_module("gevent").get_hub()
    programs_pool = hub.threadpool
    hub.threadpool = import_module("gevent.threadpool").ThreadPool(_MAX_WAITING_THREADS, hub)
    try:
        import_module("grpc.experimental.gevent").init_gevent()
    finally:
        hub.threadpool = programs_pool
