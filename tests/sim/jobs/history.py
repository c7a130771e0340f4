"""What a run with job control records: the clients' view, and each entry's effect on the group."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tests.sim.history import Outcome, Place

STREAM, GROUP = "controlled", "workers"
HANDED_ON, TICKS = "handed-on", "ticks"
"""The streams that completions and the schedule publish to."""
SHARDS = 2
EVERY_MS = 500
DEDUPE_WINDOW_MS = 100

Ending: TypeAlias = bytes | str | None
"""A job's result, the reason why it failed, or None if it was completed without a result."""


class Job(NamedTuple):
    payload: bytes
    """No two jobs have the same."""
    key: str | None = None
    priority: int = 0
    delay_ms: int = 0
    expires_ms: int = 0
    unique_id: str | None = None


class Limits(NamedTuple):
    """A shard's share of the group's settings. As there, 0 is no limit."""

    max_inflight: int = 0
    per_second: float = 0
    burst: int = 0
    max_per_key: int = 0
    fair: bool = False
    paused: bool = False


class Step(NamedTuple):
    """One entry of one shard. Its grants come after all else that it does."""

    shard: int
    applied: float
    """When a replica first applied it, by the clients' clock."""
    time_ms: int
    """The shard's time."""
    limits: Limits
    end: int
    """The stream's end offset."""
    leased: tuple[int, ...] = ()
    """In the order picked."""
    inflight: frozenset[int] = frozenset()
    """After the entry."""
    ended: frozenset[int] = frozenset()
    """The offsets that it made Acked or Dead."""


@dataclass(slots=True)
class Settlement:
    """A worker's try at ending a job. No other has the same result, reason or hand-ons."""

    place: Place
    ending: Ending
    hand_ons: tuple[bytes, ...] = ()
    outcome: Outcome = Outcome.UNKNOWN


@dataclass(slots=True)
class Cancel:
    place: Place
    outcome: Outcome = Outcome.UNKNOWN
    returned: float = math.inf


@dataclass(slots=True)
class Pause:
    returned: float
    resumed: float = math.inf
    """When `resume` was called."""


@dataclass
class JobHistory:
    steps: list[Step] = field(default_factory=list)
    settlements: list[Settlement] = field(default_factory=list)
    cancels: list[Cancel] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    rescheduled: set[Place] = field(default_factory=set)
    """The jobs that may have been, and so are due at a time that is not known."""
    ended_under_rules_1: set[Place] = field(default_factory=set)
    """Those rules do not remember that a job was completed."""
    receipts: list[tuple[Place, Job]] = field(default_factory=list)
    """Of the publishes that were confirmed, and were no duplicates."""
    endings: list[tuple[Place, Ending]] = field(default_factory=list)
    """What `result` said, during the run and for every job at its end."""
    fired: list[int] = field(default_factory=list)
    """The slots that entries have fired, as wall-clock times."""
    # The three streams, as they were replayed at the end.
    log: dict[Place, Job] = field(default_factory=dict)
    handed_on: list[bytes] = field(default_factory=list)
    ticks: list[int] = field(default_factory=list)
