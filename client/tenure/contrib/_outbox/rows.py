"""How a record is kept in a row of the table.

The payload has a column of its own. The other arguments of the publish are a JSON object in
`options`, which is ASCII, so that any key or header suits any database's encoding. In it `delay`
and `expires` are either ISO 8601 times, or seconds from the row's `enqueued_at_ms`.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

from tenure import InvalidArgument, JobOptions, Outgoing, Task

VERSION = 1
TABLE = "tenure_outbox"
MAX_STREAM_LENGTH = 200
HOLDER_LENGTH = 32

_OPTIONS = ("id", "key", "headers", "priority", "unique", "delay", "expires")
_TIMES = ("delay", "expires")


class RecordOptions(JobOptions, total=False):
    """The keywords of `Outgoing`."""

    json: Any


class Columns(TypedDict):
    """What a writer inserts, beside the database's own time."""

    version: int
    stream: str
    options: str
    payload: bytes


class StoredRow(NamedTuple):
    """A row as a relay reads it."""

    id: int
    version: int
    stream: str
    options: str
    payload: bytes
    failures: int
    age_ms: int


def job_of(
    task: Task[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[str, Outgoing]:
    """The stream and the record of a call of a task."""
    if not isinstance(task, Task):
        kind = f"{type(task).__module__}.{type(task).__name__}"  # Django's is named Task too.
        raise TypeError(
            f"task must be a tenure.Task, from @app.task, not {kind}; "
            "start any other job with the outbox's publish"
        )
    return task.stream, task.outgoing(*args, **kwargs)


def encode(stream: str, record: Outgoing) -> tuple[str, Columns]:
    """Check a record. Return its id, which is made here unless it has one, and its row."""
    if not isinstance(record, Outgoing):
        raise TypeError(f"the record must be a tenure.Outgoing, not {type(record).__name__}")
    record = record.checked(stream)
    assert isinstance(record.payload, bytes)
    options = {name: value for name in _OPTIONS if (value := getattr(record, name)) is not None}
    # Not the row's number: other databases have the same numbers, and a restore gives them again.
    record_id: str = options.setdefault("id", str(uuid.uuid4()))
    text = json.dumps(options, default=datetime.isoformat, separators=(",", ":"))
    return record_id, Columns(version=VERSION, stream=stream, options=text, payload=record.payload)


def decode(row: StoredRow) -> Outgoing:
    """Return the record, with what is left of its durations, or raise a `TenureError`."""
    if row.version != VERSION:
        raise InvalidArgument(
            f"the row has format {row.version!r}, and this relay reads only format {VERSION}"
        )
    try:
        options = json.loads(row.options)
        if not (isinstance(options, dict) and options.get("id")):
            raise ValueError("its options have no id")
        for name in _TIMES:
            if name in options:
                options[name] = _time_left(options[name], row.age_ms)
        return Outgoing(row.payload, **options).checked(row.stream)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidArgument(f"the row is not a valid record: {error}") from None


def _time_left(stored: Any, age_ms: int) -> datetime | float:
    if isinstance(stored, str):
        return datetime.fromisoformat(stored)
    return float(stored) - max(age_ms, 0) / 1000
