"""Checking, comparing and merging the settings of streams and groups.

Services start in any order, so what one of them creates by a first use must not bind the others.
From rules 2 the catalog therefore notes which settings only have their defaults. The first declare
that gives one of those sets it, unless it can never change. Later declares must agree with that.
"""

from copy import deepcopy
from itertools import pairwise
from typing import TypeVar

from google.protobuf.message import Message

from tenure_proto import limits, rates
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.units import DAY_MS, format_duration
from tenure_proto.v1.records_pb2 import Position
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import (
    GroupInfo,
    GroupSettings,
    Rate,
    Start,
    StreamInfo,
    StreamSettings,
)

S = TypeVar("S", StreamSettings, GroupSettings)
Info = TypeVar("Info", StreamInfo, GroupInfo)

_MAX_REQUEST_ID_BYTES = 64
_MAX_AGE_MS = 100 * 366 * DAY_MS
_FIXED = ("shards", "ordered", "start")
"""The settings that no update can change."""
FIRST_GROUP_SETTINGS = frozenset({"lease_ms", "max_attempts", "ordered", "start"})
"""Those of rules 1. A group has each later one only once somebody has given it."""


def check_request_id(request_id: str) -> None:
    limits.check_size("request_id", len(request_id.encode()), _MAX_REQUEST_ID_BYTES)


def check_stream(settings: StreamSettings, cluster_shards: int) -> None:
    settings.DiscardUnknownFields()
    if settings.HasField("shards") and not 1 <= settings.shards <= cluster_shards:
        raise invalid(
            f"shards is {settings.shards}; it must be from 1 to the cluster's {cluster_shards}"
        )
    if not 0 <= settings.max_bytes <= limits.MAX_OFFSET:
        raise invalid(
            f"max_bytes is {settings.max_bytes:,}; it must be from 0 to {limits.MAX_OFFSET:,}"
        )
    limits.check_duration("max_age", settings.max_age_ms, 0, _MAX_AGE_MS)
    limits.check_duration("dedupe_window", settings.dedupe_window_ms, 0, limits.MAX_DELAY_MS)


def check_group(settings: GroupSettings, cluster_shards: int) -> None:
    """Check the settings in a request, and normalize them so that equal ones compare equal."""
    check_stored_group(settings, cluster_shards)
    if settings.HasField("rate") and not settings.rate.count:
        settings.rate.period_ms = 0
    if settings.HasField("start"):
        check_start(settings.start, cluster_shards)


def check_start(start: Start, cluster_shards: int) -> None:
    _check_stored_start(start, cluster_shards)
    time_ms = start.position.time_ms
    if time_ms != limits.nearest_time_ms(time_ms):
        raise invalid(
            f"start's time_ms is {time_ms:,}, which is outside the years 1 to 9999; "
            "give milliseconds since the Unix epoch"
        )
    for before, each in pairwise(start.offsets):
        if each.shard == before.shard:
            raise invalid(f"start names shard {each.shard} twice")


def check_stored_group(settings: GroupSettings, cluster_shards: int) -> None:
    """The checks for any stored group. They must pass all that version 0.1.0 has let in."""
    settings.DiscardUnknownFields()
    if settings.HasField("lease_ms"):
        limits.check_lease(settings.lease_ms)
    if settings.HasField("max_attempts") and not 1 <= settings.max_attempts <= limits.MAX_ATTEMPTS:
        raise invalid(
            f"max_attempts is {settings.max_attempts:,}; "
            f"it must be from 1 to {limits.MAX_ATTEMPTS:,}"
        )
    if settings.HasField("start"):
        _check_stored_start(settings.start, cluster_shards)
    for name in ("max_inflight", "burst", "max_per_key"):
        if (count := getattr(settings, name)) > limits.MAX_COUNT:
            raise invalid(f"{name} is {count:,}; it must be from 0 to {limits.MAX_COUNT:,}")
    rates.check(settings.rate)
    limits.check_duration("keep_results", settings.keep_results_ms, 0, limits.MAX_DELAY_MS)


def given_names(settings: StreamSettings | GroupSettings) -> set[str]:
    return {field.name for field, _ in settings.ListFields()}


def newer_names(settings: GroupSettings) -> list[str]:
    """Those of the given settings that need rules 2, as users call them."""
    return sorted(name.removesuffix("_ms") for name in given_names(settings) - FIRST_GROUP_SETTINGS)


def check_fit(settings: GroupSettings, stream: str, shards: int) -> None:
    if 0 < settings.max_inflight < shards:
        raise invalid(
            f"max_inflight is {settings.max_inflight}, but it is divided among the "
            f"{shards} shards of stream {stream!r}, so it must be at least {shards}"
        )


def readable(group: GroupInfo) -> GroupInfo:
    """A copy for a reply, with a start that every client can turn into a date.

    Version 0.1.0 stores any number there, and its own client then fails on the whole reply.
    """
    shown = deepcopy(group)
    position = shown.settings.start.position
    if position.HasField("time_ms"):
        position.time_ms = limits.nearest_time_ms(position.time_ms)
    return shown


def merged(settings: S, given: S) -> S:
    """A copy of `settings` in which each field that is set in `given` is replaced."""
    result = deepcopy(settings)
    _overwrite(result, given)
    return result


def _overwrite(settings: Message, given: Message) -> None:
    for field, _ in given.ListFields():
        settings.ClearField(field.name)
    settings.MergeFrom(given)


def defaulted(defaults: S, given: S) -> list[str]:
    """The names for the `defaulted` of a new stream or group."""
    return sorted(given_names(defaults) - given_names(given) - set(_FIXED))


def updated(info: Info, given: StreamSettings | GroupSettings) -> Info:
    """A copy that has the given settings, none of which counts as a default any more."""
    result = deepcopy(info)
    _overwrite(result.settings, given)
    result.defaulted[:] = [name for name in info.defaulted if name not in given_names(given)]
    return result


def require_same(
    what: str,
    info: StreamInfo | GroupInfo,
    given: StreamSettings | GroupSettings,
    *,
    only_fixed: bool = False,
) -> None:
    """Refuse the first given setting that differs from one which somebody has given before."""
    decided = given_names(info.settings).difference(info.defaulted)
    for field, value in given.ListFields():
        current = getattr(info.settings, field.name)
        fixed = field.name in _FIXED
        is_binding = fixed or (field.name in decided and not only_fixed)
        if is_binding and _comparable(value) != _comparable(current):
            name = field.name.removesuffix("_ms")
            raise RefusedError(
                Refusal.CONFLICT,
                f"{what} has {name} {_show(field.name, current)}, not {_show(field.name, value)}; "
                + (f"{name} never changes" if fixed else "update it to change that"),
            )


def _check_stored_start(start: Start, cluster_shards: int) -> None:
    kind = start.position.WhichOneof("at")
    if kind == "offset":
        raise invalid("a group's start gives offsets by shard, in `offsets`")
    if kind != "time_ms":
        start.position.CopyFrom(
            Position(new=True) if start.position.new else Position(beginning=True)
        )
    limits.check_size("start", len(start.offsets), cluster_shards, "offsets")
    for each in start.offsets:
        limits.check_offset(each.offset)
    start.offsets.sort(key=lambda each: each.shard)


def _comparable(value: object) -> object:
    return rates.per_hour(value) if isinstance(value, Rate) else value


def _show(name: str, value: object) -> str:
    if isinstance(value, Start):
        if value.offsets:
            return str({each.shard: each.offset for each in value.offsets})
        kind = value.position.WhichOneof("at")
        return f"Unix time {value.position.time_ms / 1000}" if kind == "time_ms" else repr(kind)
    if isinstance(value, Rate):
        return rates.as_text(value)
    if isinstance(value, int) and name.endswith("_ms"):
        return format_duration(value)
    return str(value)


def check_seek(start: Start, stream: StreamInfo | None, cluster_shards: int) -> None:
    check_start(start, cluster_shards)
    if stream is not None:
        check_start_shards(start, stream)


def check_start_shards(start: Start, stream: StreamInfo) -> None:
    """Refuse a mistyped shard id: the shard that was meant would replay from its beginning."""
    for each in start.offsets:
        if each.shard not in stream.shard_ids:
            raise invalid(
                f"start names shard {each.shard}, "
                f"but stream {stream.name!r} is on shards {list(stream.shard_ids)}"
            )
