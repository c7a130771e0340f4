"""Checking a change of settings from another node, before it enters a shard's log."""

from collections.abc import Set

from google.protobuf.unknown_fields import UnknownFieldSet

from tenure_cluster.catalog import declarations, schedules
from tenure_proto import limits
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import (
    GroupInfo,
    GroupSettings,
    ScheduleInfo,
    StreamInfo,
    StreamSettings,
)

_MAX_VERSION = 2**60 - 1
"""A group's id is a catalog version, and a lease has 15 hexadecimal digits for that id."""
_STREAM_SETTINGS = {"shards", "max_age_ms", "max_bytes", "dedupe_window_ms"}
"""The settings of version 1. Later ones must stay optional, since an older catalog lacks them."""


def check(change: Configure, shard: int, cluster_shards: int) -> None:
    """Refuse a change that no catalog could have made for this shard."""
    if change.WhichOneof("change") is None and len(UnknownFieldSet(change)):
        # Otherwise it would pass for an empty change, and be confirmed without taking effect.
        why = f"change {change.version} is of a kind that this version of Tenure does not know"
        raise RefusedError(Refusal.UNSUPPORTED, why)
    change.DiscardUnknownFields()
    _check_number("the version", change.version, _MAX_VERSION)
    match change.WhichOneof("change"):
        case "stream":
            _check_number("the stream's id", change.stream.id, change.version)
            _check_stream(change.stream, shard, cluster_shards)
        case "group":
            _check_number("the group's id", change.group.id, change.version)
            _check_group(change.group, cluster_shards)
        case "schedule":
            _check_number("the schedule's id", change.schedule.id, change.version)
            _check_number("its stream's id", change.schedule.target.stream_id, change.version)
            _check_schedule(change.schedule, shard, cluster_shards)
        case "delete_stream_id" | "delete_group_id" | "delete_schedule_id" as field:
            _check_number(field, getattr(change, field), change.version)


def _check_stream(stream: StreamInfo, shard: int, cluster_shards: int) -> None:
    limits.check_name("stream", stream.name)
    declarations.check_stream(stream.settings, cluster_shards)
    _check_complete(stream.settings, _STREAM_SETTINGS)
    known = sorted(set(stream.shard_ids).intersection(range(cluster_shards)))
    if shard not in known or known != list(stream.shard_ids):
        raise invalid(f"stream {stream.name!r} is not on a sorted list of shards that has {shard}")


def _check_group(group: GroupInfo, cluster_shards: int) -> None:
    limits.check_name("stream", group.stream)
    limits.check_name("group", group.name)
    declarations.check_stored_group(group.settings, cluster_shards)
    _check_complete(group.settings, declarations.FIRST_GROUP_SETTINGS)


def _check_schedule(schedule: ScheduleInfo, shard: int, cluster_shards: int) -> None:
    schedules.check(schedule)
    if schedule.shard != shard or schedule.target.shard >= cluster_shards:
        raise invalid(f"schedule {schedule.name!r} must go from shard {shard} to one that exists")


def _check_complete(given: StreamSettings | GroupSettings, required: Set[str]) -> None:
    if not required <= declarations.given_names(given):
        raise invalid("a change must hold every setting of version 1")


def _check_number(what: str, value: int, most: int) -> None:
    if not 1 <= value <= most:
        raise invalid(f"{what} is {value:,}; it must be from 1 to {most:,}")


def rules_of(change: Configure) -> int:
    """The oldest rules under which a shard may apply a change."""
    is_new = change.HasField("schedule") or change.HasField("delete_schedule_id")
    is_new |= bool(change.stream.defaulted or change.group.defaulted)
    return 2 if is_new or declarations.newer_names(change.group.settings) else 1
