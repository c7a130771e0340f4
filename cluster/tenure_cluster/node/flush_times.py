"""How fast this node's disk is, judged by the flushes of its journals.

Its peers are told the quickest flush in each of the last few reports' periods. A slow disk delays
every flush, while a busy processor or one hiccup delays only some. Periods without a flush are left
out, so an idle node keeps its last figures. A large flush is slow on any disk, so it counts with
its time for each `_UNIT_BYTES`.
"""

from collections import deque
from collections.abc import Sequence

from tenure_proto.units import KIB

_PERIODS = 4
_UNIT_BYTES = 128 * KIB
_SLOW_FACTOR, _SLOW_MARGIN_US = 3, 10_000


class FlushTimes:
    def __init__(self) -> None:
        self.quickest_us: deque[int] = deque(maxlen=_PERIODS)
        self._in_period_s: float | None = None

    def add(self, took_s: float, size_bytes: int) -> None:
        took_s /= max(1, size_bytes / _UNIT_BYTES)
        if self._in_period_s is None or took_s < self._in_period_s:
            self._in_period_s = took_s

    def end_period(self) -> None:
        if self._in_period_s is not None:
            self.quickest_us.append(round(self._in_period_s * 1_000_000))
        self._in_period_s = None


def slowness(quickest_us: Sequence[int]) -> int:
    """How slow a disk's last period was, in steps so large that sound disks all have 0."""
    return quickest_us[-1] // _SLOW_MARGIN_US if quickest_us else 0


def is_much_slower(quickest_us: Sequence[int], other_us: Sequence[int]) -> bool:
    """Whether a disk's best period was far worse than another disk's worst.

    When all disks slow down together, each node's worst shows it before any node's best does.
    """
    if len(quickest_us) < _PERIODS or not other_us:
        return False
    return min(quickest_us) > _SLOW_FACTOR * max(other_us) + _SLOW_MARGIN_US
