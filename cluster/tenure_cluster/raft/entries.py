"""What a journal holds."""

from enum import IntEnum
from typing import NamedTuple


class Position(NamedTuple):
    """Names an entry. Of two logs, the one that ends at the greater position is more up to date."""

    term: int
    index: int  # type: ignore[assignment]


ORIGIN = Position(0, 0)
"""The place before the first entry."""
SEED = Position(1, 1)
"""Where a restored group starts. It is past the origin, so an empty member needs a snapshot."""


class Entry(NamedTuple):
    """The fields are in the order that the library expects."""

    command: bytes
    index: int  # type: ignore[assignment]
    term: int

    @property
    def position(self) -> Position:
        return Position(self.term, self.index)

    @property
    def weight(self) -> int:
        """Its bytes with an allowance for overhead, so that a bound in bytes bounds a count too."""
        return len(self.command) + 256


class Standing(IntEnum):
    """How far a replica can trust its own memory of what it promised."""

    INTACT = 0
    TORN = 1
    """It dropped a broken last frame, which it may have acknowledged."""
    EMPTY = 2
    """It began without files and has not caught up since."""


class HardState(NamedTuple):
    """What must be durable before the replica speaks of it."""

    term: int
    voted: bool
    """A vote is never granted twice, even to the same candidate, so who got it is not kept."""
    standing: Standing
