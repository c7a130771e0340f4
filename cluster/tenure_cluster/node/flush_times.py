"""How fast this node's disk is, judged by the flushes of its journals.

Its peers are told the quickest flush of the last few reports' periods. A slow disk delays every
flush, while a busy processor or one hiccup delays only some. Periods without a flush are left out,
so an idle node keeps its last figure. A large flush is slow on any disk, so it counts with its time
for each `_UNIT_BYTES`. Otherwise a run of large records would make every node find itself slow.
"""

from collections import deque
from collections.abc import Callable

from tenure_proto.units import KIB

_PERIODS = 4
_UNIT_BYTES = 128 * KIB


class FlushTimes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._taken_at: dict[int, float] = {}
        """The flushes that have not ended, by shard."""
        self._units: dict[int, float] = {}
        """The size of each shard's latest flush, and at least 1."""
        self._quickest_s: float | None = None
        self._periods: deque[float] = deque(maxlen=_PERIODS)

    @property
    def quickest_s(self) -> float | None:
        """None until there have been enough flushes to tell."""
        return min(self._periods) if len(self._periods) == _PERIODS else None

    def began(self, shard: int, size_bytes: int = 0) -> None:
        self._taken_at[shard] = self._clock()
        self._units[shard] = max(1, size_bytes / _UNIT_BYTES)

    def ended(self, shard: int, took_s: float) -> None:
        del self._taken_at[shard]
        took_s /= self._units[shard]
        if self._quickest_s is None or took_s < self._quickest_s:
            self._quickest_s = took_s

    def end_period(self) -> None:
        """If no flush has ended in it, one that is stuck counts with its time so far."""
        if self._quickest_s is not None:
            self._periods.append(self._quickest_s)
        elif self._taken_at:
            now, taken = self._clock(), self._taken_at.items()
            self._periods.append(max((now - at) / self._units[shard] for shard, at in taken))
        self._quickest_s = None
