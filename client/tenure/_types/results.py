"""What the calls return. Durations are in seconds, and times are aware datetimes in UTC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal, NamedTuple

from tenure_proto import limits, rates
from tenure_proto.v1 import admin_pb2, jobs_pb2, records_pb2, settings_pb2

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


class NodeState(StrEnum):
    """Whether a node stays in the cluster. A node that is being removed is retiring, or lost."""

    ACTIVE = "active"
    RETIRING = "retiring"
    """Its replicas are moving off, and then it is no longer listed."""
    LOST = "lost"
    """The same for a node that is gone for good."""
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
    size_bytes: int | None = field(default=None, compare=False, repr=False)
    """What it stores, over all shards. Like `offsets`, it is None unless sizes were asked for."""
    offsets: Mapping[int, range] | None = field(default=None, compare=False, repr=False)
    """The offsets that its log has, by shard."""


@dataclass(frozen=True, slots=True)
class GroupInfo:
    """A group and its settings. A limit of 0, or a `rate` of None, means none."""

    stream: str
    name: str
    lease: float
    max_attempts: int
    ordered: bool
    start: Start
    max_inflight: int = 0
    rate: str | None = None
    burst: int = 0
    max_per_key: int = 0
    fair: bool = False
    keep_results: float = limits.DEFAULT_KEEP_RESULTS_MS / 1000
    paused: bool = False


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
    expired: int = field(default=0, compare=False, repr=False)
    """How many of the discarded had expired."""
    consumers: int = field(default=0, compare=False, repr=False)
    """How many are attached: the most that any one shard has."""


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A record that a group gave up on. `read` gives the record itself."""

    shard: int
    offset: int
    attempts: int
    reason: str
    died_at: datetime
    traceback: str | None = field(default=None, compare=False, repr=False)
    """The last 2 KiB of the traceback of the exception that ended its last attempt."""


@dataclass(frozen=True, slots=True)
class DeadReason:
    """How many of a group's dead letters have one reason, and when the last of them died."""

    reason: str | None
    """None stands for all the reasons past the first 10,000."""
    letters: int
    died_at: datetime


@dataclass(frozen=True, slots=True)
class ConsumerInfo:
    """A worker's handler, a `consume` or a waiting `poll` that is attached to a group."""

    name: str
    """The `holder` of the records that it has leased."""
    host: str | None
    pid: int | None
    held: int
    since: datetime
    """When it attached. A new leader counts afresh."""


@dataclass(frozen=True, slots=True)
class Schedule:
    """A schedule, and the record that it publishes. It has one of `cron` and `every`."""

    name: str
    stream: str
    cron: str | None
    every: float | None
    tz: str
    payload: bytes
    key: str | None
    headers: Mapping[str, str]
    priority: int
    expires: float | None
    next_at: datetime | None = field(default=None, compare=False)
    last_at: datetime | None = field(default=None, compare=False)
    """Its next and last slots. Only `schedules` gives them."""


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
    shard: int = field(default=0, compare=False)
    offset: int = field(default=0, compare=False)
    traceback: str | None = field(default=None, compare=False, repr=False)
    """As in `DeadLetter`."""
    expires_at: datetime | None = field(default=None, compare=False, repr=False)
    """From when it is never leased."""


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
    disk_size_bytes: int | None = field(default=None, compare=False, repr=False)
    disk_free_bytes: int | None = field(default=None, compare=False, repr=False)
    """Of the disk that its data is on, or None if that is not known."""
    disk_nearly_full: bool = field(default=False, compare=False, repr=False)
    """It is short of disk space, so its shards refuse publishes."""
    leaving: bool = field(default=False, compare=False, repr=False)
    """It is shutting down, and hands its leaderships over."""
    zone: str | None = field(default=None, compare=False, repr=False)
    """The zone that it was given, or None."""
    state: NodeState = field(default=NodeState.ACTIVE, compare=False, repr=False)
    """Whether it stays, or is being removed."""


@dataclass(frozen=True, slots=True)
class ShardStatus:
    """One shard. `leader` and `replicas` are names of nodes, and `replicas` are the voters."""

    id: int
    leader: str | None
    replicas: tuple[str, ...]
    term: int
    applied: Mapping[str, int]
    """For each voter, the index of the last entry that it is known to have applied."""
    outbox: int = field(default=0, compare=False)
    """How many handed-on records wait there to reach other shards."""
    installing: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The voters and learners that are being built from the leader's snapshot."""
    learners: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The nodes that have a replica without a vote."""
    learners_applied: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    """For each learner, the index of the last entry that it is known to have applied."""
    preferred_leader: str | None = field(default=None, compare=False, repr=False)
    """The voter that is made leader whenever it is healthy, or None if that is not known."""


@dataclass(frozen=True, slots=True)
class Move:
    """A change of the nodes that hold a shard, or the catalog."""

    shard: int
    """The shard's number. The catalog has -1."""
    arriving: tuple[str, ...]
    """The voters that the shard has yet to gain."""
    leaving: tuple[str, ...]
    """The voters that it has yet to lose."""
    started: bool
    """False while the move waits its turn."""
    copied_bytes: int = 0
    """How much the arriving nodes have received of the snapshots that are on their way."""
    waiting_for: tuple[str, ...] = ()
    """The nodes that it needs, and that are down."""


@dataclass(frozen=True, slots=True)
class Status:
    """The cluster as one of its nodes sees it."""

    cluster_id: str
    nodes: tuple[NodeStatus, ...]
    shards: tuple[ShardStatus, ...]
    catalog: ShardStatus
    rules: int = 1
    """The version of the rules that the cluster runs."""
    replicas: int = field(default=0, compare=False, repr=False)
    """How many voters each shard should have."""
    moves: tuple[Move, ...] = field(default=(), compare=False, repr=False)
    """Those under way, and then those that wait their turn."""
    placement_version: int = field(default=0, compare=False, repr=False)
    """Grows with each change of the nodes or of what they hold."""


_STATES = {
    records_pb2.READY: State.READY,
    records_pb2.DELAYED: State.DELAYED,
    records_pb2.INFLIGHT: State.INFLIGHT,
    records_pb2.DEAD: State.DEAD,
    records_pb2.ACKED: State.ACKED,
}
_NODE_STATES = {
    admin_pb2.NODE_STATE_ACTIVE: NodeState.ACTIVE,
    admin_pb2.NODE_STATE_RETIRING: NodeState.RETIRING,
    admin_pb2.NODE_STATE_LOST: NodeState.LOST,
}


def moment(wall_ms: int) -> datetime:
    """Convert a time. One out of range, as 0.1.0 allows for a start, becomes the nearest valid."""
    return EPOCH + timedelta(milliseconds=limits.nearest_time_ms(wall_ms))


def state(number: records_pb2.State) -> State | None:
    return _STATES.get(number, State.UNKNOWN) if number else None


def stream_info(
    info: settings_pb2.StreamInfo, sizes: Mapping[int, jobs_pb2.StreamSize] | None = None
) -> StreamInfo:
    """`sizes` is by shard."""
    settings, size_bytes, offsets = info.settings, None, None
    if sizes is not None:
        size_bytes = sum(size.size_bytes for size in sizes.values())
        offsets = {
            shard: range(sizes[shard].first_offset, sizes[shard].end_offset)
            for shard in sorted(sizes)
        }
    return StreamInfo(
        info.name,
        tuple(info.shard_ids),
        len(info.shard_ids),
        settings.max_age_ms / 1000,
        settings.max_bytes,
        settings.dedupe_window_ms / 1000,
        size_bytes,
        offsets,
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
        max_inflight=settings.max_inflight,
        rate=rates.as_text(settings.rate) if settings.rate.count else None,
        burst=rates.burst(settings),
        max_per_key=settings.max_per_key,
        fair=settings.fair,
        keep_results=limits.keep_results_ms(settings) / 1000,
        paused=settings.paused,
    )


def ledger(parts: Sequence[admin_pb2.Ledger]) -> Ledger:
    """Add up a group's ledgers on its shards."""
    counts = ("published", "ready", "delayed", "inflight", "completed", "dead", "discarded")
    times = [part.oldest_ready_at_ms for part in parts if part.HasField("oldest_ready_at_ms")]
    return Ledger(
        **{name: sum(getattr(part, name) for part in parts) for name in (*counts, "expired")},
        consumers=max((part.consumers for part in parts), default=0),
        oldest_ready_at=moment(min(times)) if times else None,
    )


def dead_letter(letter: admin_pb2.DeadLetter) -> DeadLetter:
    died_at = moment(letter.died_at_ms)
    return DeadLetter(
        letter.shard,
        letter.offset,
        letter.attempts,
        letter.reason,
        died_at,
        letter.traceback or None,
    )


def consumer(parts: Sequence[jobs_pb2.Consumer]) -> ConsumerInfo:
    """Add up what the shards say of one consumer."""
    first, since = parts[0], moment(min(part.since_ms for part in parts))
    held = sum(part.held for part in parts)
    return ConsumerInfo(first.name, first.host or None, first.pid or None, held, since)


def schedule(found: jobs_pb2.Schedule) -> Schedule:
    timing, record = found.timing, found.record
    return Schedule(
        name=found.name,
        stream=found.stream,
        cron=timing.cron or None,
        every=timing.every_ms / 1000 or None,
        tz=timing.tz or "UTC",
        payload=record.payload,
        key=record.key or None,
        headers=dict(sorted(record.headers.items())),
        priority=record.controls.priority,
        expires=record.controls.expires_in_ms / 1000 or None,
        next_at=moment(found.next_ms) if found.HasField("next_ms") else None,
        last_at=moment(found.last_ms) if found.HasField("last_ms") else None,
    )


def location(found: admin_pb2.Location) -> Location:
    return Location(
        state=state(found.state) or State.ACKED,
        attempts=found.attempts,
        holder=found.holder or None,
        deadline=moment(found.deadline_ms) if found.HasField("deadline_ms") else None,
        reason=found.reason or None,
        shard=found.shard,
        offset=found.offset,
        traceback=found.traceback or None,
        expires_at=moment(found.expires_ms) if found.HasField("expires_ms") else None,
    )


def status(reply: admin_pb2.StatusResponse) -> Status:
    nodes, shards = tuple(map(_node, reply.nodes)), tuple(map(_shard, reply.shards))
    return Status(
        reply.cluster_id,
        nodes,
        shards,
        _shard(reply.catalog),
        reply.rules or 1,
        # Version 0.1.0 does not say, but there every shard has all its replicas.
        replicas=reply.replicas or max((len(shard.replicas) for shard in shards), default=0),
        moves=tuple(map(_move, reply.moves)),
        placement_version=reply.placement_version,
    )


def _node(node: admin_pb2.NodeStatus) -> NodeStatus:
    return NodeStatus(
        node.name,
        tuple(node.addresses),
        node.up,
        version=node.version or None,
        max_rules=node.max_rules or None,
        holds_rules=node.holds_rules,
        disk_size_bytes=node.disk.size_bytes if node.HasField("disk") else None,
        disk_free_bytes=node.disk.free_bytes if node.HasField("disk") else None,
        disk_nearly_full=node.disk_nearly_full,
        leaving=node.leaving,
        zone=node.zone or None,
        state=_NODE_STATES.get(node.state, NodeState.UNKNOWN),
    )


def _shard(shard: admin_pb2.ShardStatus) -> ShardStatus:
    applied = {replica.node: replica.applied for replica in shard.replicas}
    learners_applied = {replica.node: replica.applied for replica in shard.learners}
    return ShardStatus(
        shard.id,
        shard.leader or None,
        tuple(applied),
        shard.term,
        applied,
        shard.outbox,
        installing=tuple(
            each.node for each in (*shard.replicas, *shard.learners) if each.installing
        ),
        learners=tuple(learners_applied),
        learners_applied=learners_applied,
        preferred_leader=shard.preferred_leader or None,
    )


def _move(move: admin_pb2.Move) -> Move:
    return Move(
        move.shard,
        tuple(move.arriving),
        tuple(move.leaving),
        move.started,
        move.copied_bytes,
        tuple(move.waiting_for),
    )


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
