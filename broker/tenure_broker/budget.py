"""The bound on what one entry does. It is part of the rules: replicas must stop at one place."""

from tenure_proto.units import KIB

STEP_ROWS = 2048
ROW_BYTES = 2 * KIB
"""Reading or removing this much of a batch takes about as long as handling one row."""


class Budget:
    """Work left in a step, counted in rows. A piece of work that has begun may overrun it."""

    def __init__(self, rows: int = STEP_ROWS) -> None:
        self.left = rows

    def __bool__(self) -> bool:
        return self.left > 0

    def spend(self, rows: int, size_bytes: int = 0) -> None:
        self.left -= rows + size_bytes // ROW_BYTES
