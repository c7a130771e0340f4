"""Keeping the list of nodes up to date while no call fails.

A search learns of new nodes from the old ones. But a client that was idle while every node was
replaced would find none of those left to ask. So once it has connected, the client asks one node
for its status whenever its list is `REFRESH_S` old. If that brings no list, it asks all the nodes,
with pauses that double up to `REFRESH_S`.
"""

from tenure._core.promises import Callback
from tenure._core.scheduler import Scheduler, Timer

REFRESH_S = 5.0
_FIRST_PAUSE_S = 0.5


class Refresh:
    def __init__(self, scheduler: Scheduler, probe_one: Callback, probe_all: Callback) -> None:
        self._scheduler = scheduler
        self._probe_one = probe_one
        self._probe_all = probe_all
        self._timer: Timer | None = None
        self._pause_s = 0.0
        """The last pause since the list fell due, or 0 if it has not."""

    def listed(self, *, is_current: bool) -> None:
        """Note that a node has sent its list. Only a current list postpones the next refresh."""
        if is_current or self._timer is None:
            self._pause_s = 0.0
            self._set_timer(REFRESH_S)

    def _probe(self) -> None:
        probe = self._probe_all if self._pause_s else self._probe_one
        self._pause_s = min(max(2 * self._pause_s, _FIRST_PAUSE_S), REFRESH_S)
        self._set_timer(self._pause_s)
        probe()

    def _set_timer(self, delay_s: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._scheduler.at(self._scheduler.now() + delay_s, self._probe)
