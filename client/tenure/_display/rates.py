"""A group's rates, worked out from its counts at two moments. The cluster itself keeps none."""

from typing import NamedTuple, Protocol


class Counted(Protocol):
    """A ledger, or a sample of one."""

    @property
    def published(self) -> int: ...

    @property
    def completed(self) -> int: ...


class Rates(NamedTuple):
    published_per_s: float
    completed_per_s: float


def between(before: Counted, after: Counted, elapsed_s: float) -> Rates | None:
    """Return None if a count has fallen, as after a seek, or a delete and a new declare."""
    published, completed = after.published - before.published, after.completed - before.completed
    if published < 0 or completed < 0 or elapsed_s <= 0:
        return None
    return Rates(published / elapsed_s, completed / elapsed_s)
