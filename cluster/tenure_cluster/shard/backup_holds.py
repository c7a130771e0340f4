"""Keeping hand-ons from passing between shards while a backup begins.

A hand-on is first in its source's outbox, then also in its target's log, and then only there. If
the two shards were copied at different stages, a restore would lose it or have it twice.

So a backup first asks every shard to hold, and only then begins the copies. From its hold until its
own copy begins, a shard takes no rows from other outboxes, and removes none from its own. Whatever
a copy has taken in was therefore in its source before any copy began, and whatever a copy has
removed was by then in its target. That takes a moment, in which the hand-ons only wait.

A hold belongs to one term, so a copy cannot begin under another leader.
"""

from collections.abc import Callable

from tenure_cluster.leadership.replies import busy
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal

HOLD_S = 10.0
MAX_HOLDS = 16


class BackupHolds:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ends_at: dict[int, float] = {}
        """By the id of the copy."""

    def hold(self, copy_id: int) -> None:
        self._drop_ended()
        if copy_id not in self._ends_at and len(self._ends_at) >= MAX_HOLDS:
            raise busy("backups")
        self._ends_at.setdefault(copy_id, self._clock() + HOLD_S)

    def release(self, copy_id: int) -> bool:
        """Return whether it has held until now."""
        self._drop_ended()
        return self._ends_at.pop(copy_id, None) is not None

    def check_none(self) -> None:
        self._drop_ended()
        if self._ends_at:
            raise RefusedError(Refusal.BUSY, "a backup is beginning; try again")

    def _drop_ended(self) -> None:
        now = self._clock()
        self._ends_at = {copy_id: at for copy_id, at in self._ends_at.items() if at > now}
