"""Checking what callers pass, and turning it into the protocol's units.

A wrong type is a `TypeError`. A wrong value gets the error that the server would give.
"""

import math
import operator
import traceback
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import TypeVar, TypeVarTuple

from tenure._types.errors import InvalidArgument, JobFailed
from tenure._types.failures import Failure
from tenure._types.results import EPOCH, Start
from tenure_proto import limits, rates
from tenure_proto.refusals import RefusedError
from tenure_proto.v1 import settings_pb2
from tenure_proto.v1.records_pb2 import Position

Duration = float | timedelta
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_INT32 = 2**31 - 1
MAX_INT64 = 2**63 - 1


def wrong_type(what: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{what} must be {expected}, not {type(value).__name__}")


def enforce(check: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run a check that the server also runs, and raise the client's error for its refusal."""
    try:
        return check(*arguments)
    except RefusedError as refusal:
        raise Failure.of(refusal).error() from None


def check_name(what: str, name: str) -> None:
    if not isinstance(name, str):
        raise wrong_type(f"the {what} name", "a str", name)
    enforce(limits.check_name, what, name)


@lru_cache(maxsize=4096)
def check_stream(stream: str) -> None:
    check_name("stream", stream)


def check_group(stream: str, group: str) -> None:
    check_stream(stream)
    check_name("group", group)


def seconds(what: str, value: Duration) -> float:
    """Read a duration that may be infinite."""
    value = _signed_seconds(what, value)
    if value < 0:
        raise InvalidArgument(f"{what} is {value}; it must be 0 seconds or more")
    return value


def seconds_left(what: str, value: Duration) -> float:
    """Read a duration that may have been computed as `deadline - now`. A negative one is 0."""
    return max(_signed_seconds(what, value), 0)


def timeout_s(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds_left("timeout", timeout)


def milliseconds(what: str, value: Duration) -> int:
    value_ms = seconds(what, value) * 1000
    if value_ms > MAX_INT64:
        raise InvalidArgument(f"{what} is {value}, which is too long")
    # 0 often means "no limit", so a positive duration must not round down to it.
    return round(value_ms) or math.ceil(value_ms)


def lease_ms(what: str, value: Duration) -> int:
    value_ms = milliseconds(what, value)
    enforce(limits.check_duration, what, value_ms, limits.MIN_LEASE_MS, limits.MAX_LEASE_MS)
    return value_ms


def extension_ms(value: Duration) -> int:
    """A duration that is negative, or shorter than the shortest lease, becomes that lease."""
    shortest_s = limits.MIN_LEASE_MS / 1000
    return lease_ms("duration", max(seconds_left("duration", value), shortest_s))


def delay_ms(value: Duration) -> int:
    """A negative delay is none: the record is due already."""
    value_ms = milliseconds("delay", max(_signed_seconds("delay", value), 0))
    enforce(limits.check_delay, value_ms)
    return value_ms


def date_ms(what: str, value: datetime) -> int:
    """A due date or an expiry. The protocol takes 0 for none, so 1970 and before become 1 ms."""
    return max(1, wall_ms(what, value))


def rate(value: str | int) -> settings_pb2.Rate:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise wrong_type("rate", "a str such as '20/s'", value)
    return enforce(rates.parse, str(value))


def boolean(what: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(what, "a bool", value)
    return value


def text(what: str, value: str) -> str:
    utf8(what, value)
    return value


def utf8(what: str, value: object) -> bytes:
    if not isinstance(value, str):
        raise wrong_type(what, "a str", value)
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"{what} is not valid Unicode: {error.reason}") from None


def integer(what: str, value: int, minimum: int, maximum: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(what, "an int", value)
    if not minimum <= value <= maximum:
        raise InvalidArgument(f"{what} is {value:,}; it must be from {minimum:,} to {maximum:,}")
    return operator.index(value)


def shard_id(value: int) -> int:
    return integer("shard", value, 0, MAX_INT32)


def offset(value: int) -> int:
    return integer("offset", value, 0, limits.MAX_OFFSET)


def wall_ms(what: str, value: datetime) -> int:
    if not isinstance(value, datetime):
        raise wrong_type(what, "a datetime", value)
    if value.utcoffset() is None:
        raise InvalidArgument(f"{what} is a naive datetime; give it a time zone")
    # In UTC, a time such as `datetime.min` of an eastern zone lies outside the years 1 to 9999.
    return limits.nearest_time_ms((value - EPOCH) // timedelta(milliseconds=1))


def start(value: Start) -> settings_pb2.Start:
    if isinstance(value, datetime):
        return settings_pb2.Start(position=Position(time_ms=wall_ms("start", value)))
    if isinstance(value, Mapping):
        firsts = sorted((shard_id(shard), offset(first)) for shard, first in value.items())
        return settings_pb2.Start(
            position=Position(beginning=True),
            offsets=[settings_pb2.ShardOffset(shard=shard, offset=at) for shard, at in firsts],
        )
    if value == "new":
        return settings_pb2.Start(position=Position(new=True))
    if value == "beginning":
        return settings_pb2.Start(position=Position(beginning=True))
    raise InvalidArgument(
        f"start is {value!r}; it must be 'new', 'beginning', a datetime or {{shard: offset}}"
    )


def reason(value: object) -> str:
    """Accept any object, such as an exception. Reporting a failure must not itself fail."""
    return "" if value is None else limits.cut_reason(str(value))


def traceback_of(value: object) -> str:
    """The end of the traceback, if this is an exception that was raised.

    A `JobFailed` that was never raised gives its `traceback`, so a caller can choose the text.
    """
    if not (isinstance(value, BaseException) and value.__traceback__):
        return limits.cut_traceback(value.traceback or "") if isinstance(value, JobFailed) else ""
    return limits.cut_traceback("".join(traceback.format_exception(value)).rstrip())


def _signed_seconds(what: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(what, "seconds or a timedelta", value)
    if isinstance(value, float) and math.isnan(value):
        raise InvalidArgument(f"{what} is nan; it must be a number of seconds")
    return value
