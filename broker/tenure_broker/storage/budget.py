"""The bound on the work that one entry does, so that applying never holds up a heartbeat.

Work is counted in rows, not in time, since every replica must stop at the same place. That makes
these numbers part of the rules.
"""

from tenure_proto.units import KIB

STEP_ROWS = 2048
ROW_BYTES = 2 * KIB
"""Reading or removing this much of a batch takes about as long as handling one row."""
BATCH_ROWS = 8
"""What it costs to fetch and decode a batch, beside its bytes."""


class Budget:
    """True while some is left. It is checked between pieces of work, so the last may overrun it."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.spent = 0

    @classmethod
    def steps(cls, count: int = 1) -> "Budget":
        return cls(count * STEP_ROWS)

    def __bool__(self) -> bool:
        return self.spent < self._rows

    def spend(self, rows: int, size_bytes: int = 0) -> None:
        self.spent += rows + size_bytes // ROW_BYTES
