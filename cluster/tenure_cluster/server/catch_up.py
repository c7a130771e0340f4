"""Whether a follower keeps up with its leader, measured in time and not in entries.

Under load a follower may never hold the leader's very latest entry, and a count of entries says
little, since one may be a thousand times the work of another. So this goes in rounds. A round's
target is what the leader had applied when the round began, and reaching it begins the next.

A follower falls behind when a round takes too long, and has caught up again only after one of half
that length. The gap between the two keeps a follower near the limit from flapping.
"""

import math

BEHIND_AFTER_S = 5.0


class CatchUp:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Take the follower to be behind until a new round shows otherwise."""
        self.has_caught_up = False
        self._applied = 0
        self._target = math.inf
        self._began_at = math.inf

    def update(self, now: float, applied: int, leader_applied: int) -> None:
        if applied < self._applied:  # Its state is being replaced by a snapshot.
            self.reset()
        self._applied = applied
        # A new leader may have applied less than the one before it.
        self._target = min(self._target, leader_applied)
        self._began_at = min(self._began_at, now)
        elapsed_s = now - self._began_at
        if elapsed_s > BEHIND_AFTER_S:
            self.has_caught_up = False
        if applied >= self._target:
            self.has_caught_up |= elapsed_s <= BEHIND_AFTER_S / 2
            self._target, self._began_at = leader_applied, now
