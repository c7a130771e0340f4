"""What a handler returns, which may be its work and not the result of it.

A decorator can hide a handler's body inside a coroutine, a future or a generator, and return that.
Completing the message then would drop the job unseen. So the worker waits for whatever it can wait
for, and fails the attempt for the rest. Any other value is a result, and is ignored.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator
from functools import partial
from itertools import islice
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from tenure._worker.handlers import WorkNotRun

_MAX_VALUES = 1000
"""How many values are looked at, counting those inside collections."""

_NOT_RUN: tuple[tuple[Any, str], ...] = (
    (Generator, "a generator"),
    (AsyncGenerator, "an async generator"),
    ((map, filter), "a lazy iterator"),
    ((ContextDecorator, AsyncContextDecorator), "a context manager"),
    ((FunctionType, MethodType, partial), "a function"),
)
_WORK_IN_COLLECTIONS = (Coroutine, Future, asyncio.Future, Generator, AsyncGenerator)
"""Only these count inside a collection. A function or a database row there is just data."""


def finish_plain(result: object) -> None:
    values = [result]
    for work in _work_among(values):
        if isinstance(work, Future) or (asyncio.isfuture(work) and work.done()):
            values.append(work.result())
        else:
            if isinstance(work, CoroutineType):
                work.close()  # Python would warn of it, which says less than this error.
            kind = "a coroutine" if isinstance(work, Coroutine) else "an awaitable"
            raise WorkNotRun(f"the handler is a plain def that returned {kind}; make it async")


async def finish_async(result: object) -> None:
    values = [result]
    for work in _work_among(values):
        outcome = await (asyncio.wrap_future(work) if isinstance(work, Future) else work)
        # Some connections and database rows can be awaited, and then return themselves.
        if outcome is not work:
            values.append(outcome)


def _work_among(values: list[Any]) -> Iterator[Any]:
    """Yield each future and awaitable. The caller adds their results to the list."""
    room = _MAX_VALUES
    while values:
        value = values.pop()
        if isinstance(value, Future) or inspect.isawaitable(value):
            yield value
        elif isinstance(value, list | tuple | set | frozenset | dict):
            items = list(islice(value.values() if isinstance(value, dict) else value, room))
            room -= len(items)
            values += [item for item in reversed(items) if _may_be_work(item)]
        else:
            for kinds, name in _NOT_RUN:
                if isinstance(value, kinds):
                    raise WorkNotRun(f"the handler returned {name}, so its work was not done")


def _may_be_work(item: object) -> bool:
    return isinstance(item, (list, tuple, set, frozenset, dict, *_WORK_IN_COLLECTIONS))
