"""What the clients of one run asked and were told. All times are from one monotonic clock."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tenure import Ledger

Place = tuple[int, int]
"""A shard and an offset."""


class Outcome(Enum):
    CONFIRMED = "confirmed"
    REFUSED = "refused"
    """It certainly took no effect."""
    UNKNOWN = "unknown"


class Job(NamedTuple):
    payload: bytes
    """No two jobs have the same."""
    key: str | None


class Group(NamedTuple):
    name: str
    ordered: bool
    lease_s: float

    @property
    def is_patient(self) -> bool:
        """Its leases outlast the run, so only a retry may cost an attempt."""
        return self.lease_s >= 3600


@dataclass(slots=True)
class Publish:
    """One try at storing a job. A job with an id may be tried again."""

    producer: str
    job: Job
    outcome: Outcome = Outcome.UNKNOWN
    ended: float = math.inf
    place: Place | None = None
    duplicate: bool = False


@dataclass(slots=True)
class Hold:
    """One message in a worker's hands, and what the worker did with it."""

    place: Place
    job: Job
    attempts: int
    asked: float
    """Its lease was granted no earlier than this."""
    received: float
    verb: str | None = None
    settling: float = math.inf
    """When the worker first sent its verb."""
    outcome: Outcome = Outcome.UNKNOWN
    ended: float = math.inf

    def did(self, verb: str) -> bool:
        return self.verb == verb and self.outcome is Outcome.CONFIRMED

    def may_have(self, *verbs: str) -> bool:
        return self.verb in verbs and self.outcome is not Outcome.REFUSED


class Reading(NamedTuple):
    began: float
    ledger: Ledger


@dataclass
class GroupHistory:
    group: Group
    holds: list[Hold] = field(default_factory=list)
    """In the order received."""
    readings: list[Reading] = field(default_factory=list)
    """The last was taken once the group had drained."""


@dataclass
class History:
    groups: list[GroupHistory]
    publishes: list[Publish] = field(default_factory=list)
    """In the order made."""
    log: list[tuple[Place, Job]] = field(default_factory=list)
    """The stream, as it was replayed at the end."""

    def counts(self) -> dict[str, int]:
        holds = [hold for each in self.groups for hold in each.holds]
        return {
            "confirmed records": len({each.place for each in self.publishes} - {None}),
            "publishes of unknown outcome": sum(
                each.outcome is Outcome.UNKNOWN for each in self.publishes
            ),
            "repeats removed by id": sum(each.duplicate for each in self.publishes),
            "deliveries": len(holds),
            "confirmed completes": sum(hold.did("complete") for hold in holds),
            "leases lost": sum(hold.outcome is Outcome.REFUSED for hold in holds),
        }
