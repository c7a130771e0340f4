"""A group's limits, as they apply on one shard.

The rate is a token bucket. It is counted in whole numbers, so that replicas cannot round
differently: with `s` shards a lease takes `s * HOUR_MS` units, and each millisecond gives back as
many units as the rate has leases in an hour.
"""

import math

from tenure_proto import limits, rates
from tenure_proto.units import HOUR_MS
from tenure_proto.v1.settings_pb2 import StreamInfo
from tenure_proto.v1.state_pb2 import GroupState


class GroupLimits:
    """It is made anew whenever the settings change."""

    __slots__ = (
        *("_bucket", "_lease_units", "_per_hour", "_state"),
        *("by_key", "fair", "keep_results_ms", "max_inflight", "max_per_key"),
    )

    def __init__(self, state: GroupState, stream: StreamInfo, shard_id: int) -> None:
        settings, shard_ids = state.info.settings, list(stream.shard_ids)

        def share(total: int) -> int:
            each, left_over = divmod(total, len(shard_ids))
            return max(1, each + (shard_ids.index(shard_id) < left_over))

        max_inflight = share(settings.max_inflight) if settings.max_inflight else math.inf
        self.max_inflight = 0 if settings.paused else max_inflight
        self.max_per_key = 0 if settings.ordered else settings.max_per_key
        self.fair = settings.fair
        self.by_key = self.fair or self.max_per_key > 0
        """Whether every Ready record must be in its key's queue."""
        self.keep_results_ms = limits.keep_results_ms(settings)
        self._state = state
        self._per_hour = rates.per_hour(settings.rate)
        self._lease_units = len(shard_ids) * HOUR_MS
        self._bucket = share(rates.burst(settings)) * self._lease_units if self._per_hour else 0

    def room(self, inflight: int, time_ms: int) -> float:
        """How many more records may be leased at a time."""
        room = self.max_inflight - inflight
        if self._per_hour:
            return min(room, (self._bucket - self._used(time_ms)) // self._lease_units)
        return room

    def next_lease_ms(self) -> int:
        """From when the rate allows another lease."""
        if not self._per_hour:
            return 0
        lacking = self._state.rate_used + self._lease_units - self._bucket
        return self._state.rate_used_at_ms + max(0, -(-lacking // self._per_hour))

    def spend(self, leases: int, time_ms: int) -> None:
        if self._per_hour:
            self._state.rate_used = self._used(time_ms) + leases * self._lease_units
            self._state.rate_used_at_ms = time_ms

    def take_over_from(self, earlier: "GroupLimits", time_ms: int) -> None:
        """Start with the bucket as the earlier rate has left it, but no less than empty."""
        if self._per_hour or earlier._per_hour:
            self._state.rate_used = min(earlier._used(time_ms), self._bucket)
            self._state.rate_used_at_ms = time_ms

    def _used(self, time_ms: int) -> int:
        elapsed_ms = max(0, time_ms - self._state.rate_used_at_ms)
        return max(0, self._state.rate_used - elapsed_ms * self._per_hour)
