"""Reading the durations, times and places that people type. A bad one raises `ValueError`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tenure._types.errors import InvalidArgument
from tenure._types.results import Start
from tenure_proto.units import parse_duration_ms

_SHARD_OFFSET = re.compile(r"(?:([0-9]{1,9}):)?([0-9]{1,18})")


class ShardOffset(NamedTuple):
    """A record's place, typed as SHARD:OFFSET. The shard is None if only an offset was given."""

    shard: int | None
    offset: int

    def __str__(self) -> str:
        return f"{self.shard}:{self.offset}"


def parse_shard_offset(text: str) -> ShardOffset:
    match = _SHARD_OFFSET.fullmatch(text.strip())
    if match is None:
        raise InvalidArgument(f"{text!r} is not SHARD:OFFSET, such as 0:17")
    return ShardOffset(int(match[1]) if match[1] else None, int(match[2]))


def parse_seconds(text: str) -> float:
    return parse_duration_ms(text) / 1000


def parse_limit(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError(f"{text!r} is not a whole number, or 0 for no limit")
    return int(text)


def parse_time(text: str) -> datetime:
    """Parse an ISO 8601 time, or an age such as `2h`."""
    # An age needs a unit: a bare number could equally be a year or a Unix time.
    if not text[-1:].isdigit():
        with suppress(ValueError, OverflowError):
            return datetime.now(UTC) - timedelta(seconds=parse_seconds(text.removesuffix(" ago")))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC)
    raise ValueError(f"{text!r} is not a time, such as 2025-03-01T14:30Z, or an age, such as 2h")


def parse_start(text: str) -> Start:
    if text in ("new", "beginning"):
        return "new" if text == "new" else "beginning"
    with suppress(ValueError):
        return parse_time(text)
    with suppress(ValueError):
        places = [parse_shard_offset(part) for part in text.split(",")]
        offsets = {shard: offset for shard, offset in places if shard is not None}
        if len(offsets) == len(places):
            return offsets
    raise ValueError(f"{text!r} is not new, beginning, a time, an age or SHARD:OFFSET,...")
