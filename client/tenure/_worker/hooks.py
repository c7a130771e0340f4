"""The program's code around its jobs: middleware, and the start-up and shutdown hooks."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

from tenure._types.errors import TenureError
from tenure._types.records import Message
from tenure._worker.failures import describe
from tenure._worker.functions import check_parameter, name_of
from tenure._worker.logs import log

Hook = Callable[[], Any]
Middleware = Callable[[Message], Iterator[Any] | AsyncIterator[Any]]
RunCoroutine = Callable[[Coroutine[Any, Any, Any]], object]

SHUTDOWN_S = 10.0
"""How long a process's shutdown hooks may take together."""


@dataclass(frozen=True)
class Hooks:
    """The functions are kept as they were given, so that a child process can import them."""

    middleware: list[Middleware] = field(default_factory=list)
    on_startup: list[Hook] = field(default_factory=list)
    on_shutdown: list[Hook] = field(default_factory=list)

    def start_up(self, run_coroutine: RunCoroutine) -> None:
        """Raises `TenureError` at the first hook that fails."""
        for hook in self.on_startup:
            if (error := _call(hook, run_coroutine)) is not None:
                raise TenureError(f"the start-up hook {name_of(hook)} raised {describe(error)}")

    def shut_down(self, run_coroutine: RunCoroutine) -> None:
        for hook in self.on_shutdown:
            _call(hook, run_coroutine)


def check_middleware(function: Middleware) -> None:
    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise TypeError(
            f"{name_of(function)} must be a generator that takes the message, and yields once "
            f"where the job is to run"
        )
    check_parameter(function, "message")


def _call(hook: Hook, run_coroutine: RunCoroutine) -> BaseException | None:
    try:
        if inspect.iscoroutine(result := hook()):
            run_coroutine(result)
    except BaseException as error:
        log.error("the hook %s failed", name_of(hook), exc_info=error)
        return error
    return None
