"""What the back end stores in Tenure, and the ids by which it finds that again.

There is no table. Each queue is a stream, and what is known of a task lies in three places:

- The record's payload is a `Call`: the task's path and its arguments.
- A task that returns is completed with an `Outcome` as its result.
- A task that raises is retried or made a dead letter. The reason begins with the path of the
  exception's class, and the last line of the traceback is the `Attempt`.

All three models are JSON, and carry a version.
"""

import json
import re
import traceback
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

from django.tasks.base import TaskError
from django.utils.crypto import get_random_string
from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

import tenure

QUEUE_NAME = r"[A-Za-z0-9._-]{1,32}"
"""It is part of a result's id, which Django promises to be shorter than 64 characters."""

_NONCE_LENGTH = 12
_RESULT_ID = re.compile(rf"({QUEUE_NAME}):([0-9]{{1,3}}):([0-9]{{1,18}}):([A-Za-z0-9]*)")
_EXCEPTION_PATH = re.compile(r"(\w+(?:\.[\w<>]+)+)(?:: |$)")
_ATTEMPT_LABEL = "\nAttempt: "


class ResultId(NamedTuple):
    queue_name: str
    shard: int
    offset: int
    nonce: str
    """It keeps ids from being guessed, and from naming another task once a restore or a new
    stream has used the offset again."""

    @classmethod
    def parse(cls, text: object) -> Self | None:
        if not (isinstance(text, str) and (match := _RESULT_ID.fullmatch(text))):
            return None
        return cls(match[1], int(match[2]), int(match[3]), match[4])

    def __str__(self) -> str:
        return ":".join(map(str, self))


def new_nonce() -> str:
    return get_random_string(_NONCE_LENGTH)


class _Stored(BaseModel):
    version: Literal[1]

    def encode(self) -> str:
        """Raises `ValueError` for NaN, which pydantic's own encoder would turn into null."""
        return json.dumps(
            self.model_dump(exclude_defaults=True),
            separators=(",", ":"),
            allow_nan=False,
            default=lambda moment: moment.isoformat(),
        )

    @classmethod
    def decode(cls, text: str | bytes) -> Self:
        """Raises `ValueError`, which says what does not fit."""
        try:
            return cls.model_validate(json.loads(text))
        except ValidationError as error:
            raise ValueError(problems_of(error)) from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error})") from None


class Call(_Stored):
    # Users write these by hand, and a mistyped "kwargs" must not run the task without them.
    model_config = ConfigDict(extra="forbid")

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    run_after: AwareDatetime | None = None
    nonce: str = ""


class Enqueued(BaseModel):
    """A call, with what its record adds."""

    call: Call
    priority: int
    at: AwareDatetime

    @classmethod
    def of(cls, record: tenure.Record) -> Self:
        call = Call.decode(record.payload)
        return cls(call=call, priority=record.priority, at=record.published_at)


class Attempt(_Stored):
    number: int
    worker_id: str
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None


class Outcome(_Stored):
    return_value: Any
    attempt: Attempt
    enqueued: Enqueued | None = None
    """A copy, since retention may remove the record before the result. Left out if too large."""


def error_of(error: BaseException) -> TaskError:
    kind = type(error)
    return TaskError(
        exception_class_path=f"{kind.__module__}.{kind.__qualname__}",
        traceback="".join(traceback.format_exception(error)),
    )


def encode_failure(error: BaseException, attempt: Attempt) -> tenure.JobFailed:
    """The reason to settle a message with."""
    described = error_of(error)
    reason = described.exception_class_path
    with suppress(Exception):  # A class's own __str__ may raise.
        reason += f": {error}" if str(error) else ""
    failure = tenure.JobFailed(reason)
    failure.traceback = described.traceback.rstrip() + _ATTEMPT_LABEL + attempt.encode()
    return failure


def decode_failure(reason: str, kept_traceback: str | None) -> tuple[TaskError, Attempt | None]:
    """A reason that no task's exception gave, such as "lease expired", is a `JobFailed`."""
    text, attempt = kept_traceback or reason, None
    before, _, last_line = text.rpartition(_ATTEMPT_LABEL)
    with suppress(ValueError):
        text, attempt = before, Attempt.decode(last_line)
    match = _EXCEPTION_PATH.match(reason)
    path = match[1] if match else "tenure.JobFailed"
    return TaskError(exception_class_path=path, traceback=f"{text}\n"), attempt


def problems_of(error: ValidationError) -> str:
    """Name each field that is wrong, and quote no value."""
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'the whole'}: {each['msg']}"
        for each in error.errors()
    )
