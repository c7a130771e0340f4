"""A handler with its settings, and what becomes of a message when it fails."""

import inspect
import random
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from tenure._core.consume.lease_window import MAX_SLOTS
from tenure._core.core import Plan
from tenure._core.logs import Logger
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import InvalidArgument
from tenure._types.records import Message
from tenure._types.results import GroupInfo
from tenure_proto import limits

log = Logger("tenure.worker")

HandlerFunction = Callable[[Message], Any]
Backoff = Duration | Callable[[int], Duration]
"""The delay before a retry, or a function that gives it from the message's `attempts`."""

_FIRST_BACKOFF_S = 10
_MAX_BACKOFF_S = 3600
_JITTER = 0.25


class Fail(Exception):
    """Raise it in a handler to make the message a dead letter at once, with this reason."""


class WorkNotRun(Exception):
    """A handler has returned work that the worker cannot carry out. Its text is the reason."""


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    """Why an attempt did not complete its message."""

    reason: str
    final: bool = False
    """The handler raised `Fail`, so there is no retry."""
    error: BaseException | None = None
    trace: str = ""
    """The traceback, if the error was raised in another process."""
    kept_trace: str = ""
    """The end of the traceback, for a dead letter."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        # A TaskGroup wraps even a single error, and its own text says nothing.
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        kept_trace = arguments.traceback_of(error)
        if isinstance(error, Fail):
            reason = limits.cut_reason(_text_of(error)) or "Fail"
            return cls(reason, final=True, kept_trace=kept_trace)
        if isinstance(error, WorkNotRun):
            return cls(str(error))
        return cls(describe(error), error=error, kept_trace=kept_trace)


@dataclass(frozen=True, kw_only=True)
class Handler:
    function: HandlerFunction
    stream: str
    group: str
    concurrency: int
    timeout_s: float
    backoff: Backoff | None
    processes: bool
    declaration: Plan[GroupInfo] | None

    def __post_init__(self) -> None:
        arguments.integer("concurrency", self.concurrency, 1, MAX_SLOTS)
        if not self.timeout_s:
            raise InvalidArgument("timeout is 0; for no limit give math.inf")
        if self.backoff is not None and not callable(self.backoff):
            _delay_ms(self.backoff)
        self._check_function()

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))

    def backoff_ms(self, attempts: int) -> int:
        if self.backoff is not None:
            try:
                return _delay_ms(self.backoff(attempts) if callable(self.backoff) else self.backoff)
            except BaseException:
                log.exception("the backoff of %s failed, so the default applies", self.name)
        return default_backoff_ms(attempts)

    def _check_function(self) -> None:
        function = self.function
        if not callable(function):
            raise arguments.wrong_type("a handler", "a function", function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} is a generator, so calling it would do no work")
        try:
            inspect.signature(function, follow_wrapped=False).bind("message")
        except TypeError:
            raise TypeError(f"{self.name} must take one argument, the message") from None
        if self.processes and self.is_async:
            raise TypeError(f"processes=True needs a plain def, and {self.name} is async")
        if self.processes and "<" in getattr(function, "__qualname__", ""):
            raise TypeError(
                f"processes=True needs a function that another process can import; "
                f"define {self.name} at the top level of a module"
            )


def default_backoff(attempts: int) -> float:
    # The exponent is capped because a group may allow billions of attempts.
    plain_s = min(_FIRST_BACKOFF_S * 4.0 ** min(attempts - 1, 16), _MAX_BACKOFF_S)
    return random.uniform(plain_s * (1 - _JITTER), min(plain_s * (1 + _JITTER), _MAX_BACKOFF_S))


def default_backoff_ms(attempts: int) -> int:
    return _delay_ms(default_backoff(attempts))


def describe(error: BaseException) -> str:
    text = _text_of(error)
    return limits.cut_reason(type(error).__name__ + (f": {text}" if text else ""))


def trace_of(error: BaseException | None) -> str:
    return "".join(traceback.format_exception(error)).rstrip() if error else ""


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _delay_ms(backoff: Duration) -> int:
    return arguments.delay_ms(arguments.seconds_left("backoff", backoff))
