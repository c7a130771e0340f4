"""Pacing the retries while a shard does not serve, and telling the log about it.

A consumer or a subscriber waits through an outage of any length and raises nothing, so the log is
all that its operator has. The first cause is rarely the one that lasts: a node that restarts with
other settings first says that it has no leader, then refuses connections, and then fails their
handshakes. So the log gets:

- the failure that loses a shard which has served before, at once;
- each later cause, once it has held for a moment, so that causes which alternate fill no log;
- the present cause at growing intervals, for as long as somebody waits;
- the end of the outage.

A redirect or a short election is routine and is not logged. Nor is the first wait of a call that
has a deadline, since its error will give the cause.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tenure._core.logs import log
from tenure._core.transport import dialled
from tenure._types.failures import Failure, Fault
from tenure_proto.v1.refusal_pb2 import Refusal

_MIN_PAUSE_S = 0.015
_MAX_PAUSE_S = 0.5
_ROUTINE = (Refusal.NOT_LEADER, Refusal.BUSY, Fault.UNIMPLEMENTED)
_ROUTINE_WAIT_S = 2.0
_CAUSE_HOLDS_S = 1.0
_FIRST_REMINDER_S = 10.0
_MAX_REMINDER_S = 60.0


def retry_pause_s(elapsed_s: float) -> float:
    """The pause between attempts: short through an election, longer through an outage."""
    return min(max(elapsed_s / 8, _MIN_PAUSE_S), _MAX_PAUSE_S)


@dataclass(slots=True)
class Outage:
    since: float
    failure: Failure | None = None
    """That of the last attempt."""
    endpoint: str = ""
    """Where that attempt went."""
    cause: str = ""
    cause_since: float = 0.0
    lost: bool = False
    """The log has called the shard lost."""
    logged_cause: str = ""
    logged_at: float = 0.0

    @property
    def error(self) -> str:
        return f"{dialled(self.endpoint)}: {self.failure.message}" if self.failure else ""


class Outages:
    """A `shard` here is its name in the log, such as "shard 0" or "the catalog"."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.current: dict[str, Outage] = {}
        """By shard."""
        self._now = now
        self._ever_served: set[str] = set()
        self._last_cause, self._last_logged_at = "", -math.inf

    def pause_s(self, shard: str) -> float:
        return retry_pause_s(self._now() - self._of(shard).since)

    def failed(self, shard: str, endpoint: str, failure: Failure, *, endless: bool) -> float:
        """Note a failed attempt. Returns the pause before the next."""
        outage = self._of(shard)
        pause_s = self.pause_s(shard) if outage.failure else 0
        outage.failure, outage.endpoint = failure, endpoint
        if shard in self._ever_served and not outage.lost and failure.reason not in _ROUTINE:
            log.warning("lost %s (%s); reconnecting", shard, outage.error)
            outage.lost, outage.logged_cause, outage.logged_at = True, outage.error, self._now()
        self.lasts(shard, outage.error, endless=endless)
        return pause_s

    def lasts(self, shard: str, cause: str, *, endless: bool) -> None:
        """Note that a caller still waits, and why. It is `endless` if it has no deadline."""
        outage, now = self._of(shard), self._now()
        if cause != outage.cause:
            outage.cause, outage.cause_since = cause, now
        if not (outage.logged_cause or (endless and now >= outage.since + _ROUTINE_WAIT_S)):
            return
        logged_at = outage.logged_at if outage.logged_cause else outage.since
        reminder_s = min(max(logged_at - outage.since, _FIRST_REMINDER_S), _MAX_REMINDER_S)
        is_news = cause != outage.logged_cause and now >= outage.cause_since + _CAUSE_HOLDS_S
        if not is_news and now < logged_at + reminder_s:
            return
        outage.logged_cause, outage.logged_at = cause, now
        # When no node answers, every shard has the same cause. One line does for them all.
        if cause != self._last_cause or now >= self._last_logged_at + _FIRST_REMINDER_S / 2:
            self._last_cause, self._last_logged_at = cause, now
            waited_s = now - outage.since
            log.warning("waiting for %s (%s), for %.0f s now", shard, cause, waited_s)

    def ended(self, shard: str, endpoint: str) -> None:
        self._ever_served.add(shard)
        outage = self.current.pop(shard, None)
        if outage is not None and outage.logged_cause:
            self._last_cause = ""
            log.info(
                "%s %s at %s after %.2f s",
                *("reconnected to" if outage.lost else "reached", shard),
                *(dialled(endpoint), self._now() - outage.since),
            )

    def _of(self, shard: str) -> Outage:
        return self.current.setdefault(shard, Outage(self._now()))
