"""What the calls return. Durations are in seconds, and times are aware datetimes in UTC."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal, NamedTuple

from tenure_proto import limits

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


def moment(wall_ms: int) -> datetime:
    """Convert a time. One out of range, as 0.1.0 allows for a start, becomes the nearest valid."""
    return EPOCH + timedelta(milliseconds=limits.nearest_time_ms(wall_ms))
