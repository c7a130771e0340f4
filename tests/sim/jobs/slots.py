"""The checks on a schedule's slots, as entries fire them.

Each slot must follow the last, except after an outage, when only the latest may fire. An outage is
a delay of over 10 s by the leader's wall clock, or the time before the takeover of a leader that
did not know the shard's time, because it had restarted and no running node had told it.
"""

from collections import Counter

from tests.sim.jobs.history import EVERY_MS

_OUTAGE_MS = 10_000


class Slots:
    def __init__(self, fired: list[int], counts: Counter[str]) -> None:
        self.next_ms: int | None = None
        """None until the schedule is declared."""
        self._fired, self._counts = fired, counts
        self._restarts_ms: dict[tuple[int, int], int] = {}
        """By shard and term, when such a leader took over."""

    def declared(self, first_ms: int) -> None:
        if self.next_ms is None:
            self.next_ms = first_ms
        else:
            self._counts["schedules declared again"] += 1

    def restarted(self, shard: int, term: int, wall_ms: int) -> None:
        self._restarts_ms[shard, term] = wall_ms

    def fired(self, shard: int, term: int, wall_ms: int, slot_ms: int) -> None:
        due_ms, when = self.next_ms, f"slot {slot_ms} fired at {wall_ms}"
        assert slot_ms >= due_ms, f"slot doubled: {when}, but {due_ms} is next"
        assert slot_ms <= wall_ms, f"slot early: {when}"
        assert (slot_ms - due_ms) % EVERY_MS == 0, f"slot invented: {when}"
        is_latest = wall_ms < slot_ms + EVERY_MS
        is_long = wall_ms - due_ms > _OUTAGE_MS
        if is_long or due_ms < self._restarts_ms.get((shard, term), 0):
            assert is_latest, f"slot stale: {when}, after an outage"
            cause = "a long delay" if is_long else "a restart"
            self._counts[f"slots passed over after {cause}"] += (slot_ms - due_ms) // EVERY_MS
        else:
            assert slot_ms == due_ms, f"slot skipped: {when}, but {due_ms} is next"
            self._counts["slots fired on time" if is_latest else "slots fired late"] += 1
        self._fired.append(slot_ms)
        self.next_ms = slot_ms + EVERY_MS
