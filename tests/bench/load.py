"""What a trial asks of a system, and how large the trials of a run are."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path


class TrialError(Exception):
    """A trial has no figure: a message was lost, a process died, or nothing moved."""


def wait_until(
    condition: Callable[[], bool], limit_s: float, otherwise: str, pause_s: float = 0.1
) -> None:
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            raise TrialError(f"{otherwise} after {limit_s} s")
        time.sleep(pause_s)


class Pace(Enum):
    FLOOD = auto()
    """As fast as the window allows."""
    TIMED_FLOOD = auto()
    """The same, and the longest call is noted."""
    SINGLE = auto()
    """Each publish waits until the one before is confirmed and has arrived."""
    STEADY = auto()
    """By the clock, whether or not earlier ones are confirmed. For trials with a fault."""
    NONE = auto()


@dataclass(frozen=True)
class Load:
    pace: Pace = Pace.FLOOD
    payload_bytes: int = 256
    window: int = 1000
    """The most publishes that are unconfirmed, and the prefetch of each consumer."""
    connections: int = 1
    """Of the producer. With several, each has one publish in flight."""
    streams: int = 1
    """With several, the window is shared out among them, and each has its own consumer."""

    # The rest is for Tenure alone.
    publish_many: bool = False
    worker: bool = False
    consumers: int = 1
    keys: int = 0
    """With keys, the group is ordered, unless it is fair."""
    fair: bool = False
    priorities: int = 0
    """How many different ones the records have, in no order."""
    hand_on: bool = False
    """A first stage hands each record on to a stream on another shard, where it is handled."""
    ids: bool = False
    retry_every: int = 0


@dataclass(frozen=True)
class Sizes:
    directory: Path
    rounds: int
    seconds: float
    wide_window: int
    shrink: int

    def shrunk(self, count: int) -> int:
        return max(count // self.shrink, 1)

    @property
    def shrink_note(self) -> str:
        return f"at 1/{self.shrink:,} of its size" if self.shrink > 1 else ""

    def __str__(self) -> str:
        return f"{self.rounds} x {self.seconds:g} s, wide window {self.wide_window:,}"
