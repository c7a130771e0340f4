"""The values that requests share, with their bounds and their descriptions."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator, WithJsonSchema, with_config
from typing_extensions import TypedDict

from tenure._api.stateless.bookmarks import OFFSETS, parse_offsets
from tenure._types import results
from tenure._types.arguments import MAX_INT32
from tenure_proto import limits

MAX_WAIT_S = 300
MAX_ITEMS = limits.MAX_BATCH_RECORDS
"""For each list in a request."""
MAX_PAGE_ITEMS = limits.MAX_LEASE_RECORDS
MAX_DELAY_S = limits.MAX_DELAY_MS // 1000
STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
REPLY = ConfigDict(use_attribute_docstrings=True)
"""For replies. The client's dataclasses have no config, and inherit it from the reply."""

STREAM = "/v1/streams/{stream:name}"
GROUP = STREAM + "/groups/{group:name}"

_MAX_SECONDS = limits.MAX_TIME_MS // 1000
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_TIME_SCHEMA = {"type": "string", "format": "date-time"}
_A_TIME = "an RFC 3339 time with an offset, such as 2030-01-31T09:00:00Z"
_NUMBER = re.compile("[0-9]{1,19}")
_NAMED_STARTS = ("new", "beginning")


def doc(description: str, **constraints: Any) -> Any:
    return Field(description=description, **constraints)


@with_config(STRICT)
class Body(TypedDict):
    """This route takes no fields, so its body may be left out."""


def _time(value: object, expected: str = _A_TIME) -> datetime:
    if not (isinstance(value, str) and _TIME.fullmatch(value.upper())):
        raise ValueError(f"must be {expected}")
    return datetime.fromisoformat(value.upper())


def _seconds_or_time(value: Any) -> float | datetime:
    if type(value) not in (int, float):
        return _time(value, f"seconds, or {_A_TIME}")
    if not abs(value) <= _MAX_SECONDS:
        raise ValueError(f"must be a number of seconds, up to {_MAX_SECONDS:,}")
    return float(value)


def _start(value: Any) -> results.Start:
    if value in _NAMED_STARTS:
        return "new" if value == "new" else "beginning"
    if not isinstance(value, dict):
        return _time(value, f"'new', 'beginning', offsets by shard, or {_A_TIME}")
    if not all(_NUMBER.fullmatch(shard) and type(at) is int for shard, at in value.items()):
        raise ValueError('must have a whole number for each shard, as in {"0": 15}')
    return {int(shard): offset for shard, offset in value.items()}


def _start_schema(offsets: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema(
        {"anyOf": [{"type": "string", "enum": [*_NAMED_STARTS]}, _TIME_SCHEMA, offsets]}
    )


def _name(kind: str) -> Any:
    """The client checks a name, with a better message than a pattern would give."""
    pattern = f"^~?[A-Za-z0-9._:-]{{1,{limits.MAX_NAME_LENGTH}}}$"
    description = f"The {kind}'s name. In a path, write `.` and `..` after a `~`."
    return doc(description, json_schema_extra={"pattern": pattern})


StreamName = Annotated[str, _name("stream")]
GroupName = Annotated[str, _name("group")]
ScheduleName = Annotated[str, _name("schedule")]
Shard = Annotated[int, doc("The shard that holds the record.", ge=0, le=MAX_INT32)]
Offset = Annotated[int, doc("The record's offset on its shard.", ge=0, le=limits.MAX_OFFSET)]
KeyFilter = Annotated[str | None, doc("Only those with exactly this key.")]
Wait = Annotated[float, doc("For how many seconds to wait.", ge=0, le=MAX_WAIT_S)]
Timeout = Annotated[
    float | None,
    doc(
        "For how many seconds to try, beyond any `wait`. The default is the gateway's `--timeout`.",
        gt=0,
        le=MAX_WAIT_S,
    ),
]
LeaseLength = Annotated[float, Field(ge=limits.MIN_LEASE_MS / 1000, le=limits.MAX_LEASE_MS // 1000)]
Time = Annotated[datetime, PlainValidator(lambda value: _time(value)), WithJsonSchema(_TIME_SCHEMA)]
SecondsOrTime = Annotated[
    float | datetime,
    PlainValidator(_seconds_or_time),
    WithJsonSchema({"anyOf": [{"type": "number", "maximum": _MAX_SECONDS}, _TIME_SCHEMA]}),
]
Start = Annotated[
    results.Start,
    PlainValidator(_start),
    _start_schema(
        {
            "type": "object",
            "propertyNames": {"pattern": "^[0-9]+$"},
            "additionalProperties": {"type": "integer", "minimum": 0},
        }
    ),
    doc('`new`, `beginning`, a time, or offsets by shard: `{"0": 15}`.'),
]
StartInQuery = Annotated[
    results.Start,
    PlainValidator(lambda text: parse_offsets(text) or _start(text)),
    _start_schema({"type": "string", "pattern": f"^{OFFSETS}$"}),
    doc("`new`, `beginning`, a time, or offsets by shard: `0:15,1:22`."),
]
