"""The bound on the publishes that wait to be sent.

A caller who awaits each publish is slowed down by its wait. One who starts publishes without
waiting, or cancels them, is not, and in an outage would fill the memory. So publishes are refused
while `max_bytes` wait, and those whose callers have left are dropped.

Nothing is counted for a single publish. Each stream has an allowance, and the queues are added up
only when that is spent. A stream may always have `SHARE_BYTES` waiting, so that a shard which is
down holds up no other stream. So, not counting the last call to each stream:

    bytes waiting <= max_bytes + SHARE_BYTES * streams

A waiter cannot say when its caller leaves, so finding those means a pass over every publish. That
is made whenever the backlog has doubled, and at most once a second while it is full.
"""

import math
from collections.abc import Callable, Mapping
from typing import Protocol

from tenure_proto.units import GIB, MIB

MAX_UNSENT_BYTES = GIB
SHARE_BYTES = MIB
CALLER_BYTES = 256
"""Roughly what the client keeps for a publish, beside its record."""

_FIRST_PASS_BYTES = 16 * MIB
_PASS_GAP_S = 1.0


class Queue(Protocol):
    """The publishes that wait for one stream."""

    def unsent_bytes(self) -> int: ...
    def drop_abandoned(self) -> None: ...


class Backlog:
    def __init__(
        self, queues: Mapping[str, Queue], max_bytes: int, now: Callable[[], float]
    ) -> None:
        self.max_bytes = max_bytes
        self._queues = queues
        self._now = now
        self._least_bytes = 0
        """The smallest total since the last pass."""
        self._passed_at = -math.inf

    def allowance_bytes(self, stream: str) -> int:
        """How much a stream may add before it must ask again. 0 if it may add nothing."""
        total = self._total_bytes()
        has_doubled = total >= max(2 * self._least_bytes, _FIRST_PASS_BYTES)
        if has_doubled or (
            total >= self.max_bytes and self._now() >= self._passed_at + _PASS_GAP_S
        ):
            for each in list(self._queues.values()):
                each.drop_abandoned()
            self._least_bytes = total = self._total_bytes()
            self._passed_at = self._now()
        self._least_bytes = min(self._least_bytes, total)
        queue = self._queues.get(stream)
        left_of_share = SHARE_BYTES - (queue.unsent_bytes() if queue else 0)
        return max(min(self.max_bytes - total, SHARE_BYTES), left_of_share, 0)

    def _total_bytes(self) -> int:
        return sum(queue.unsent_bytes() for queue in self._queues.values())
