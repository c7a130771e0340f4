"""A node's sources of time, and the shard's time that is built on them."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Clocks:
    """All in seconds. Tests drive `elapsed` and `wall` by hand; the simulator drives all three."""

    timer: Callable[[], float] = time.monotonic
    """For heartbeats and elections."""
    elapsed: Callable[[], float] = time.monotonic
    """For leases, delays and retention."""
    wall: Callable[[], float] = time.time

    def elapsed_ms(self) -> int:
        return round(self.elapsed() * 1000)

    def wall_ms(self) -> int:
        return round(self.wall() * 1000)


class ShardClock:
    """One replica's idea of its shard's time: elapsed time, handed from leader to leader."""

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        # Shard time minus this node's elapsed time. None until a leader has been heard.
        self._offset_ms: int | None = None

    def now_ms(self) -> int:
        assert self._offset_ms is not None
        return self._clocks.elapsed_ms() + self._offset_ms

    def set(self, time_ms: int) -> None:
        self._offset_ms = time_ms - self._clocks.elapsed_ms()

    def resume(self, last_time_ms: int, last_wall_ms: int) -> None:
        """Take over from the leader that stamped the last entry."""
        if self._offset_ms is not None:
            since_ms = self.now_ms() - last_time_ms
        elif last_wall_ms:
            # After a restart only the wall clock knows how long it has been.
            since_ms = self._clocks.wall_ms() - last_wall_ms
        else:
            since_ms = 0
        self.set(last_time_ms + max(0, since_ms))
