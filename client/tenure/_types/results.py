"""What the calls return. Durations are in seconds, and times are aware datetimes in UTC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal, NamedTuple

from tenure_proto import limits
from tenure_proto.v1 import admin_pb2, records_pb2, settings_pb2

Start = Literal["new", "beginning"] | datetime | Mapping[int, int]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Receipt(NamedTuple):
    """Where a record is stored. For a duplicate, that is where its id was first stored."""

    shard: int
    offset: int
    duplicate: bool = False


class State(StrEnum):
    """Where a record stands in one group."""

    READY = "ready"
    DELAYED = "delayed"
    INFLIGHT = "inflight"
    DEAD = "dead"
    ACKED = "acked"
    UNKNOWN = "unknown"
    """A newer server named a state that this client does not know."""


@dataclass(frozen=True, slots=True)
class StreamInfo:
    """A stream and its settings. A `max_age`, `max_bytes` or `dedupe_window` of 0 means none."""

    name: str
    shard_ids: tuple[int, ...]
    shards: int
    max_age: float
    max_bytes: int
    dedupe_window: float


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """A group and its settings."""

    stream: str
    name: str
    lease: float
    max_attempts: int
    ordered: bool
    start: Start


@dataclass(frozen=True, slots=True)
class Ledger:
    """A group's records by state. `published` is the sum of the other six."""

    published: int = 0
    ready: int = 0
    delayed: int = 0
    inflight: int = 0
    completed: int = 0
    dead: int = 0
    discarded: int = 0
    oldest_ready_at: datetime | None = field(default=None, compare=False, repr=False)
    """When the record that has been Ready for longest became so, if there is one."""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A record that a group gave up on. `read` gives the record itself."""

    shard: int
    offset: int
    attempts: int
    reason: str
    died_at: datetime


@dataclass(frozen=True, slots=True)
class Location:
    """Where one record stands in a group."""

    state: State
    attempts: int
    holder: str | None
    """The consumer that has it, if it is Inflight."""
    deadline: datetime | None
    """When its lease or its delay ends."""
    reason: str | None
    """Why it was last retried, or why it is dead."""


@dataclass(frozen=True, slots=True)
class NodeStatus:
    """One node. It is `up` if the node that answered has heard from it lately."""

    name: str
    addresses: tuple[str, ...]
    up: bool
    version: str | None = None
    """Its version of Tenure, or None if the node that answered does not know."""
    max_rules: int | None = None
    """The newest rules that it lets the cluster move on to, or None if that is not known."""
    holds_rules: bool = False
    """It was started with `--hold-rules`."""


@dataclass(frozen=True, slots=True)
class ShardStatus:
    """One shard. `leader` and `replicas` are names of nodes."""

    id: int
    leader: str | None
    replicas: tuple[str, ...]
    term: int
    applied: Mapping[str, int]
    """For each replica, the index of the last entry that it is known to have applied."""


@dataclass(frozen=True, slots=True)
class Status:
    """The cluster as one of its nodes sees it."""

    cluster_id: str
    nodes: tuple[NodeStatus, ...]
    shards: tuple[ShardStatus, ...]
    catalog: ShardStatus
    rules: int = 1
    """The version of the rules that the cluster runs."""


_STATES = {
    records_pb2.READY: State.READY,
    records_pb2.DELAYED: State.DELAYED,
    records_pb2.INFLIGHT: State.INFLIGHT,
    records_pb2.DEAD: State.DEAD,
    records_pb2.ACKED: State.ACKED,
}


def moment(wall_ms: int) -> datetime:
    """Version 0.1.0 stores any number as a group's start. One out of range becomes the nearest."""
    return EPOCH + timedelta(milliseconds=limits.nearest_time_ms(wall_ms))


def state(number: records_pb2.State) -> State | None:
    return _STATES.get(number, State.UNKNOWN) if number else None


def stream_info(info: settings_pb2.StreamInfo) -> StreamInfo:
    settings = info.settings
    return StreamInfo(
        info.name,
        tuple(info.shard_ids),
        len(info.shard_ids),
        settings.max_age_ms / 1000,
        settings.max_bytes,
        settings.dedupe_window_ms / 1000,
    )


def group_info(info: settings_pb2.GroupInfo) -> GroupInfo:
    settings = info.settings
    return GroupInfo(
        info.stream,
        info.name,
        settings.lease_ms / 1000,
        settings.max_attempts,
        settings.ordered,
        _start(settings.start),
    )


def ledger(parts: Sequence[admin_pb2.Ledger]) -> Ledger:
    """Add up a group's ledgers on its shards."""
    counts = ("published", "ready", "delayed", "inflight", "completed", "dead", "discarded")
    times = [part.oldest_ready_at_ms for part in parts if part.HasField("oldest_ready_at_ms")]
    return Ledger(
        **{name: sum(getattr(part, name) for part in parts) for name in counts},
        oldest_ready_at=moment(min(times)) if times else None,
    )


def dead_letter(letter: admin_pb2.DeadLetter) -> DeadLetter:
    died_at = moment(letter.died_at_ms)
    return DeadLetter(letter.shard, letter.offset, letter.attempts, letter.reason, died_at)


def location(found: admin_pb2.Location) -> Location:
    deadline = moment(found.deadline_ms) if found.HasField("deadline_ms") else None
    where = state(found.state) or State.ACKED
    return Location(where, found.attempts, found.holder or None, deadline, found.reason or None)


def status(reply: admin_pb2.StatusResponse) -> Status:
    nodes, shards = tuple(map(_node, reply.nodes)), tuple(map(_shard, reply.shards))
    return Status(reply.cluster_id, nodes, shards, _shard(reply.catalog), reply.rules or 1)


def _node(node: admin_pb2.NodeStatus) -> NodeStatus:
    return NodeStatus(
        node.name,
        tuple(node.addresses),
        node.up,
        version=node.version or None,
        max_rules=node.max_rules or None,
        holds_rules=node.holds_rules,
    )


def _shard(shard: admin_pb2.ShardStatus) -> ShardStatus:
    applied = {replica.node: replica.applied for replica in shard.replicas}
    return ShardStatus(shard.id, shard.leader or None, tuple(applied), shard.term, applied)


def _start(start: settings_pb2.Start) -> Start:
    if start.offsets:
        offsets: dict[int, int] = {}
        for each in start.offsets:
            # Version 0.1.0 lets a shard be named twice, and the shard goes by the first.
            offsets.setdefault(each.shard, each.offset)
        return offsets
    if start.position.HasField("time_ms"):
        return moment(start.position.time_ms)
    return "new" if start.position.HasField("new") else "beginning"
