"""How fast this node's disk is, judged by the flushes of its journals.

Its peers are told the quickest flush of the last few reports' periods. A slow disk delays every
flush, while a busy processor or one hiccup delays only some. Periods without a flush are left out,
so an idle node keeps its last figure.
"""

from collections import deque
from collections.abc import Callable

_PERIODS = 4


class FlushTimes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._taken_at: dict[int, float] = {}
        """The flushes that have not ended, by shard."""
        self._quickest_s: float | None = None
        self._periods: deque[float] = deque(maxlen=_PERIODS)

    @property
    def quickest_s(self) -> float | None:
        """None until there have been enough flushes to tell."""
        return min(self._periods) if len(self._periods) == _PERIODS else None

    def began(self, shard: int) -> None:
        self._taken_at[shard] = self._clock()

    def ended(self, shard: int, took_s: float) -> None:
        del self._taken_at[shard]
        if self._quickest_s is None or took_s < self._quickest_s:
            self._quickest_s = took_s

    def end_period(self) -> None:
        """If no flush has ended in it, one that is stuck counts with its time so far."""
        if self._quickest_s is not None:
            self._periods.append(self._quickest_s)
        elif self._taken_at:
            self._periods.append(self._clock() - min(self._taken_at.values()))
        self._quickest_s = None
