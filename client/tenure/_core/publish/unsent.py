"""The bound on the publishes that wait to be sent.

A caller who awaits each publish is slowed down by its wait. One who starts publishes without
waiting, or cancels them, is not, and in an outage would fill the memory. So those whose callers
have left are dropped, and a stream that has stalled is refused publishes while `max_bytes` wait.
Until it stalls they are let in, since a burst on a healthy cluster only needs time. When it does,
those that came past the bound and still wait are refused as well.

A running total would slow every publish. Instead each stream has an allowance, and the queues are
added up only when that is spent. A stream may always have `SHARE_BYTES` waiting, so that a shard
which is down holds up no other stream. So for stalled streams, not counting the last call to each:

    bytes waiting <= max_bytes + SHARE_BYTES * streams

A waiter cannot say when its caller leaves, so finding those means a pass over every publish. That
is made whenever the bytes waiting have doubled, and at most once a second at the bound.
"""

import math
from collections.abc import Callable, Mapping, Set
from typing import Protocol

from tenure._core.promises import Callback
from tenure._core.scheduler import Scheduler, Timer
from tenure_proto.units import GIB, MIB

MAX_UNSENT_BYTES = GIB
SHARE_BYTES = MIB
CALLER_BYTES = 256
"""Roughly what the client keeps for a publish, beside its record."""
STALL_S = 3.0
"""How long a shard may answer nothing before the streams that wait for it count as stalled."""

_STALL_TICKS = 10
_FIRST_PASS_BYTES = 16 * MIB
_PASS_GAP_S = 1.0


class Queue(Protocol):
    """The publishes that wait for one stream."""

    def unsent_bytes(self) -> int: ...
    def drop_abandoned(self) -> None: ...


class StallWatch:
    """Tells whether a stream waits for a shard that has answered nothing for `STALL_S`.

    The time is counted in ticks. So a program that blocks its event loop, and with it the answers,
    loses one tick and does not seem to have stalled.
    """

    def __init__(self, scheduler: Scheduler, marks: Callable[[], Set[object]]) -> None:
        """`marks` returns a mark for each shard that is waited for, which changes at each answer.

        So a mark that stays in the set for `STALL_S` is that of a silent shard.
        """
        self._scheduler = scheduler
        self._marks = marks
        self._quiet_ticks: dict[object, int] = {}
        self._timer = Timer()

    def start(self, on_stall: Callback) -> None:
        """Watch, if it does not yet. `on_stall` is called at each tick of a stall."""

        def tick() -> None:
            self._quiet_ticks = {mark: self._quiet_ticks.get(mark, 0) + 1 for mark in self._marks()}
            self._timer = self._scheduler.at(self._scheduler.now() + STALL_S / _STALL_TICKS, tick)
            if self.is_stalled():
                on_stall()

        if self._timer.callback is None:
            tick()

    def stop(self) -> None:
        self._quiet_ticks = {}
        self._timer.cancel()

    def is_stalled(self) -> bool:
        silent = {mark for mark, ticks in self._quiet_ticks.items() if ticks > _STALL_TICKS}
        return bool(silent and silent & self._marks())


class UnsentLimit:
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
        """How much a stream may add before it must ask again. 0 if it is at the bound."""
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
