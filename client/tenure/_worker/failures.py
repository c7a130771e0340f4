"""How a call of a handler fails, and the reason that is logged and stored for it."""

from dataclasses import dataclass
from typing import Self

from tenure._types import arguments
from tenure._types.outgoing import Completion
from tenure_proto import limits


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
    child_traceback: str = ""
    """It stands in for `error` if that was raised in a child process."""
    kept_traceback: str = ""
    """The end of the traceback, for a dead letter."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        # A TaskGroup wraps even a single error, and its own text says nothing.
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        kept_traceback = arguments.traceback_of(error)
        if isinstance(error, Fail):
            reason = limits.cut_reason(_text_of(error)) or "Fail"
            return cls(reason, final=True, kept_traceback=kept_traceback)
        if isinstance(error, WorkNotRun):
            return cls(str(error))
        return cls(describe(error), error=error, kept_traceback=kept_traceback)


Outcome = FailedAttempt | Completion | None
"""How a call of a handler ended. None is a success with no result and nothing to hand on."""


def describe(error: BaseException) -> str:
    """The error's type and text, cut to the length of a reason."""
    text = _text_of(error)
    return limits.cut_reason(type(error).__name__ + (f": {text}" if text else ""))


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
