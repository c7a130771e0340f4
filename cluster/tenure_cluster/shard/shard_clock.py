"""A shard's time, in which leases, delays and retention are measured.

It is elapsed time that never runs backwards, so a step of the wall clock cannot expire a lease.
The leader stamps it on entries, and reports carry it to the others. Each follower keeps its offset
from the local monotonic clock, so that the time carries on without a jump if it is elected.
"""

from tenure_cluster.config.clocks import Clocks


class ShardClock:
    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        # Shard time minus this node's elapsed time. None until it has led, or a peer has told it.
        self._offset_ms: int | None = None

    @property
    def is_set(self) -> bool:
        """Whether this node has led the shard, or been told its time, since it started."""
        return self._offset_ms is not None

    def now_ms(self) -> int:
        assert self._offset_ms is not None
        return self._clocks.elapsed_ms() + self._offset_ms

    def set(self, time_ms: int) -> None:
        self._offset_ms = time_ms - self._clocks.elapsed_ms()

    def resume(self, last_time_ms: int, last_wall_ms: int) -> None:
        """Set the clock of a new leader, given the times in the last entry of the log."""
        if self._offset_ms is not None:
            since_ms = self.now_ms() - last_time_ms
        elif last_wall_ms:
            # After a restart only the wall clock knows how long it has been.
            since_ms = self._clocks.wall_ms() - last_wall_ms
        else:
            since_ms = 0
        self.set(last_time_ms + max(0, since_ms))
