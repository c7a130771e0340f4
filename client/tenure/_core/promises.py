"""Results to come, for code that runs without an event loop.

A promise calls its callbacks at once, on the thread that sets it, in the order they were added.
"""

from collections.abc import Callable, Generator
from typing import Any, Generic, Protocol, TypeVar

from tenure._types.errors import TenureError

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
Callback = Callable[[], object]


class Waiter(Protocol[T_contra]):
    """Where a caller waits for a result, such as a future. It is done early if the caller left."""

    def done(self) -> bool: ...
    def set_result(self, result: T_contra, /) -> None: ...
    def set_exception(self, error: BaseException, /) -> None: ...


class Promise(Generic[T]):
    """A result or an error to come. Only the first one that is set counts."""

    __slots__ = ("_done", "_result", "callbacks", "error")
    _result: T

    def __init__(self) -> None:
        self._done = False
        self.error: BaseException | None = None
        self.callbacks: dict[Callback, None] = {}

    def done(self) -> bool:
        return self._done

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self._result

    def set_result(self, result: T) -> None:
        if not self._done:
            self._result = result
            self._finish()

    def set_exception(self, error: BaseException) -> None:
        if not self._done:
            self.error = error
            self._finish()

    def then(self, callback: Callback) -> None:
        if self._done:
            callback()
        else:
            self.callbacks[callback] = None

    def forward(self, waiter: Waiter[T]) -> None:
        """Pass the result or the error on to a waiter, if that still wants it."""

        def pass_on() -> None:
            if waiter.done():
                return
            if self.error is None:
                waiter.set_result(self._result)
            else:
                waiter.set_exception(self.error)

        self.then(pass_on)

    def _finish(self) -> None:
        self._done = True
        callbacks, self.callbacks = self.callbacks, {}
        for callback in callbacks:
            callback()

    def __await__(self) -> Generator["Promise[T]", None, T]:
        if not self._done:
            yield self
        return self.result()


class Signal:
    """A condition variable: `wake` completes the promise that `next` has handed out."""

    __slots__ = ("_next", "listener")

    def __init__(self) -> None:
        self.listener: Callback | None = None
        """Called at every `wake`. It saves a steady waiter from making a new promise each time."""
        self._next: Promise[None] | None = None

    def next(self) -> Promise[None]:
        if self._next is None:
            self._next = Promise()
        return self._next

    def wake(self) -> None:
        if self.listener is not None:
            self.listener()
        if self._next is not None:
            promise, self._next = self._next, None
            promise.set_result(None)


class Gather(Promise[list[T | TenureError]]):
    """The results of many requests, like `asyncio.gather` with `return_exceptions=True`."""

    __slots__ = ("missing", "results")

    def __init__(self, size: int) -> None:
        super().__init__()
        self.results: list[Any] = [None] * size
        self.missing = size
        if not size:
            self.set_result([])


class GatherItem:
    """The waiter for one result of a `Gather`."""

    __slots__ = ("_gather", "_index")

    def __init__(self, gather: Gather[Any], index: int) -> None:
        self._gather = gather
        self._index = index

    def done(self) -> bool:
        return self._gather._done

    def set_result(self, result: object) -> None:
        gather = self._gather
        gather.results[self._index] = result
        gather.missing -= 1
        if not gather.missing:
            gather.set_result(gather.results)

    set_exception = set_result


class GatherSlice:
    """The waiter for consecutive results of a `Gather`. An error applies to them all."""

    def __init__(self, gather: Gather[Any], indexes: slice) -> None:
        self.gather = gather
        self.indexes = indexes

    def done(self) -> bool:
        return self.gather._done

    def set_result(self, results: list[Any]) -> None:
        gather = self.gather
        gather.results[self.indexes] = results
        gather.missing -= len(results)
        if not gather.missing:
            gather.set_result(gather.results)

    def set_exception(self, error: BaseException) -> None:
        self.set_result([error] * (self.indexes.stop - self.indexes.start))
