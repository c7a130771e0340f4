"""The publishes that nobody waits for: their bound, and the log of those that fail.

While `max_bytes` of them are under way, the next caller waits for its own record to be stored.
Records are stored in order, so by then there is room again.

The first failure is logged at once. Those that follow are counted by their kind of error, and
logged every `_LOG_GAP_S` and at the close.
"""

import math
from typing import NamedTuple

from tenure._core.logs import log
from tenure._core.promises import Waiter
from tenure._core.publish.unsent import CALLER_BYTES
from tenure._core.scheduler import Scheduler
from tenure_proto.units import MIB

MAX_UNCONFIRMED_BYTES = 16 * MIB
_LOG_GAP_S = 5.0


class Unconfirmed:
    def __init__(self, scheduler: Scheduler, max_unsent_bytes: int) -> None:
        self._scheduler = scheduler
        self._max_bytes = min(MAX_UNCONFIRMED_BYTES, max_unsent_bytes)
        # Two totals, so that callers and the core, on different threads, each write only one.
        self._begun_bytes = self._ended_bytes = 0
        self._failures: dict[type, tuple[int, str]] = {}
        """By class of error: how many failures are yet to be logged, and the text of the last."""
        self._logged_at = -math.inf

    @property
    def is_empty(self) -> bool:
        return self._begun_bytes == self._ended_bytes

    @property
    def is_full(self) -> bool:
        return self._begun_bytes - self._ended_bytes >= self._max_bytes

    def begin(self, size: int, caller: Waiter[None] | None) -> Waiter[object]:
        """Return the waiter for a publish. Any thread may call this, but only one at a time."""
        self._begun_bytes += size + CALLER_BYTES
        return _Waiter(self, size + CALLER_BYTES, caller)

    def end(self, size_bytes: int, error: BaseException | None) -> None:
        self._ended_bytes += size_bytes
        if error is None:
            return
        is_first, (count, _) = not self._failures, self._failures.get(type(error), (0, ""))
        self._failures[type(error)] = count + 1, str(error)
        if self._scheduler.closed:
            self.log_failures()
        elif is_first:
            due = max(self._logged_at + _LOG_GAP_S, self._scheduler.now())
            self._scheduler.at(due, self.log_failures)

    def log_failures(self) -> None:
        failures, self._failures, self._logged_at = self._failures, {}, self._scheduler.now()
        for count, why in failures.values():
            log.warning("%d unconfirmed publish(es) failed: %s", count, why)


class _Waiter(NamedTuple):
    owner: Unconfirmed
    size_bytes: int
    caller: Waiter[None] | None
    """One who waits because the queue was full. The publish goes on if that caller leaves."""

    def done(self) -> bool:
        return False

    def set_result(self, result: object) -> None:
        self.set_exception(None)

    def set_exception(self, error: BaseException | None) -> None:
        self.owner.end(self.size_bytes, error)
        if self.caller is not None and not self.caller.done():
            self.caller.set_result(None)
