"""What a handler returns, which may be its work and not the result of it.

A decorator can hide a handler's body inside a coroutine, a future or a generator, and return that.
Completing the message then would drop the job unseen. So the worker waits for whatever it can wait
for, and fails the attempt for the rest. Any other value is a result, and is ignored.
"""

import asyncio
import gc
import inspect
import itertools
from collections import deque
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    MappingView,
)
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator
from enum import Enum, auto
from functools import lru_cache, partial
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from tenure._io.greenlets import wrap_future
from tenure._worker.failures import WorkNotRun


class _Kind(Enum):
    """The last five are work that has not run, and their values name them in the error."""

    DATA = auto()
    COLLECTION = auto()
    WRAPPER = auto()
    """A view or a standard iterator, which is as lazy as whatever it draws from."""
    AWAITABLE = auto()
    FUTURE = auto()
    HANDLE = auto()
    """Another library's future, whose `get` waits for the result."""
    GENERATOR = "a generator"
    ASYNC_GENERATOR = "an async generator"
    LAZY_ITERATOR = "a lazy iterator"
    CONTEXT_MANAGER = "a context manager"
    FUNCTION = "a function"


_KINDS: tuple[tuple[Any, _Kind], ...] = (
    (Future, _Kind.FUTURE),
    (Awaitable, _Kind.AWAITABLE),
    ((list, tuple, set, frozenset, dict, deque), _Kind.COLLECTION),
    (Generator, _Kind.GENERATOR),
    (AsyncGenerator, _Kind.ASYNC_GENERATOR),
    ((map, filter, itertools.starmap), _Kind.LAZY_ITERATOR),
    ((ContextDecorator, AsyncContextDecorator), _Kind.CONTEXT_MANAGER),
    ((FunctionType, MethodType, partial), _Kind.FUNCTION),
)
_KINDS_BY_NAME = {
    ("multiprocessing", "ApplyResult"): _Kind.HANDLE,
    ("multiprocessing", "IMapIterator"): _Kind.LAZY_ITERATOR,
    ("gevent", "Greenlet"): _Kind.HANDLE,
    ("gevent", "AsyncResult"): _Kind.HANDLE,
}
"""By package and class, so that nothing has to be imported."""
_STANDARD_MODULES = ("builtins", "itertools", "collections", "_collections")


def finish_plain(result: object) -> None:
    """Wait for any work in a plain handler's return value, or raise `WorkNotRun`."""
    results = [result]
    for work in _work_among(results):
        if _kind_of(work) is _Kind.HANDLE:
            results.append(work.get())
        elif isinstance(work, Future) or (asyncio.isfuture(work) and work.done()):
            results.append(work.result())
        else:
            if isinstance(work, CoroutineType):
                work.close()  # Python would warn of it, which says less than this error.
            kind = "a coroutine" if isinstance(work, Coroutine) else "an awaitable"
            raise WorkNotRun(f"the handler is a plain def that returned {kind}; make it async")


async def finish_async(result: object) -> None:
    """The same for an async handler, which can await coroutines too."""
    results = [result]
    for work in _work_among(results):
        if _kind_of(work) is _Kind.HANDLE:
            results.append(await asyncio.to_thread(work.get))
        else:
            results.append(await (wrap_future(work) if isinstance(work, Future) else work))


def value_of_plain(result: object) -> object:
    """Finish the work, and return the value that it comes to."""
    while isinstance(result, Future):
        result = result.result()
    finish_plain(result)
    return result


async def value_of_async(result: Any) -> object:
    while isinstance(result, Coroutine | Future | asyncio.Future):
        result = await (wrap_future(result) if isinstance(result, Future) else result)
    await finish_async(result)
    return result


def _work_among(results: list[Any]) -> Iterator[Any]:
    """Yield each thing that can be waited for. The caller adds its result to the list."""
    # Collections can hold themselves, and some database rows return themselves when awaited.
    seen: dict[int, object] = {}
    items: list[Any] = []
    while results or items:
        value = (results or items).pop()
        kind = _kind_of(value)
        if kind is _Kind.DATA or id(value) in seen:
            continue
        seen[id(value)] = value
        if kind is _Kind.COLLECTION:
            items += _possible_work(value.values() if isinstance(value, dict) else value)
        elif kind is _Kind.WRAPPER:
            # This finds what it draws from without advancing it.
            items += _possible_work(gc.get_referents(value))
        elif kind in (_Kind.AWAITABLE, _Kind.FUTURE, _Kind.HANDLE) or inspect.isawaitable(value):
            yield value
        else:
            raise WorkNotRun(f"the handler returned {kind.value}, so its work was not done")


def _possible_work(items: Iterable[object]) -> list[object]:
    """The items that may hold work, in reverse order, since the caller pops them.

    A database row or a callback among them is just data.
    """
    found = []
    for item in reversed(list(items)):
        kind = _kind_of(item)
        if kind is _Kind.DATA or kind is _Kind.CONTEXT_MANAGER:
            continue
        if kind is _Kind.AWAITABLE and not isinstance(item, Coroutine | asyncio.Future):
            continue
        if kind is _Kind.FUNCTION and _is_callback(item):
            continue
        found.append(item)
    return found


def _kind_of(value: object) -> _Kind:
    cls: type = type(value)
    return _classify(cls)


@lru_cache(maxsize=1024)
def _classify(cls: type) -> _Kind:
    for base in cls.__mro__:
        if kind := _KINDS_BY_NAME.get((str(base.__module__).partition(".")[0], base.__name__)):
            return kind
    for classes, kind in _KINDS:
        if issubclass(cls, classes):
            return kind
    if cls.__module__ in _STANDARD_MODULES and issubclass(cls, Iterator | MappingView):
        return _Kind.WRAPPER
    # An object whose `__call__` takes no arguments is a deferred call. Mocks and models take some.
    call = next((vars(base)["__call__"] for base in cls.__mro__ if "__call__" in vars(base)), None)
    if isinstance(call, FunctionType) and list(inspect.signature(call).parameters) == ["self"]:
        return _Kind.FUNCTION
    return _Kind.DATA


def _is_callback(item: object) -> bool:
    """A method, or a function that still needs arguments, is not taken for a deferred call."""
    if isinstance(item, FunctionType):
        return item.__code__.co_argcount > len(item.__defaults__ or ())
    return isinstance(item, MethodType)
