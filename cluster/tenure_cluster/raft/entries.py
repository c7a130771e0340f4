"""What a journal holds: log entries and the hard state."""

from enum import IntEnum
from typing import NamedTuple


class Position(NamedTuple):
    """An entry's term and index. The log that ends at the greater position is more up to date."""

    term: int
    index: int  # type: ignore[assignment]


ORIGIN = Position(0, 0)
"""The position before the first entry."""
SEED = Position(1, 1)
"""Where the log of a restored group starts. Being past `ORIGIN`, it forces a snapshot on any
member that was not restored.
"""


class Entry(NamedTuple):
    """A log entry. pysyncobj reads it as a tuple, so the fields must stay in this order."""

    command: bytes
    index: int  # type: ignore[assignment]
    term: int

    @property
    def position(self) -> Position:
        return Position(self.term, self.index)

    @property
    def weight(self) -> int:
        """Its size in bytes plus a fixed overhead, so that a byte limit also limits the count."""
        return len(self.command) + 256


class Integrity(IntEnum):
    """Whether a replica still has all the votes and entries that it has told its peers of."""

    INTACT = 0
    TORN = 1
    """It dropped a broken last frame that was written in full, and so perhaps acknowledged."""
    EMPTY = 2
    """It started without files, and has not caught up since."""


class HardState(NamedTuple):
    """Raft's persistent state beside the log. It is flushed before any message depends on it."""

    term: int
    voted: bool
    """The paper's votedFor, as a flag: not even the same candidate is granted a vote twice."""
    integrity: Integrity
