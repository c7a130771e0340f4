"""Replays one shard's steps, and checks each lease against the limits and the promised order."""

from collections import Counter
from collections.abc import Iterator

from tenure_proto.units import SECOND_MS
from tests.sim.jobs.history import DEDUPE_WINDOW_MS, Job, JobHistory, Limits, Step


class LeaseReplay:
    def __init__(self, history: JobHistory, shard: int, counts: Counter[str]) -> None:
        self._steps = [step for step in history.steps if step.shard == shard]
        self._jobs = {offset: job for (at, offset), job in history.log.items() if at == shard}
        self._rescheduled = {offset for at, offset in history.rescheduled if at == shard}
        self._counts = counts
        self._stored_ms: dict[int, int] = {}
        self._unfinished: set[int] = set()
        self._inflight: set[int] = set()
        self._turns: dict[str | None, int] = {}
        """When each key was last served, as a count of the leases of a fair group."""
        self._with_old_turns: set[str | None] = set()
        """Keys not served since `fair` was switched. Until then each may keep its old place."""
        self._limits = Limits()
        self._leased_at_ms: list[int] = []
        """Of each lease since the rate or the burst last changed."""

    def violations(self) -> Iterator[str]:
        for step in self._steps:
            yield from self._take_in(step)
            for offset in step.leased:
                for broken in self._broken_by(offset, step):
                    yield f"{broken}: offset {offset}, {self._jobs[offset]}, was leased by {step}"
                self._lease(offset, step)
            if self._ready(step.time_ms):
                self._count_waits(step.time_ms)

    def _take_in(self, step: Step) -> Iterator[str]:
        """Follow all that an entry does before its grants."""
        old, new = self._limits, step.limits
        if (old.per_second, old.burst) != (new.per_second, new.burst):
            self._leased_at_ms.clear()
        if old.fair != new.fair and self._turns:
            self._with_old_turns = {job.key for job in self._jobs.values()}
        self._limits = new
        self._inflight = set(step.inflight).difference(step.leased)
        self._unfinished -= step.ended
        for offset in range(len(self._stored_ms), step.end):
            self._stored_ms[offset] = step.time_ms
            if offset not in step.ended:
                yield from self._check_unique(offset, step)
                self._unfinished.add(offset)

    def _check_unique(self, offset: int, step: Step) -> Iterator[str]:
        job = self._jobs[offset]
        if job.unique_id is None:
            return
        earlier = [each for each in range(offset) if self._jobs[each].unique_id == job.unique_id]
        if twins := self._unfinished.intersection(earlier):
            yield f"not unique: {job} was stored by {step}, while {twins} were unfinished"
        elif earlier and step.time_ms - self._stored_ms[earlier[-1]] > DEDUPE_WINDOW_MS:
            self._counts["unique ids used again"] += 1

    def _broken_by(self, offset: int, step: Step) -> Iterator[str]:
        job, time_ms = self._jobs[offset], step.time_ms
        yield from (f"over {limit}" for limit in self._limits_reached(time_ms))
        if self._is_key_full(job):
            yield "over max_per_key"
        if offset not in self._unfinished:
            yield "leased after its end"
        if self._has_expired(offset, time_ms):
            yield "leased after its expiry"
        if offset not in self._rescheduled and not self._is_due(offset, time_ms):
            yield "leased before its time"
        yield from self._check_order(offset, time_ms)

    def _check_order(self, offset: int, time_ms: int) -> Iterator[str]:
        job = self._jobs[offset]
        free = [each for each in self._ready(time_ms) if not self._is_key_full(self._jobs[each])]
        best = min([offset, *free], key=self._rank)
        if self._jobs[best].priority > job.priority:
            yield "priority ignored"
        elif best != offset:
            # An old place is too late for a fair group, and too early for any other.
            misplaced = self._jobs[best] if self._limits.fair else job
            if misplaced.key not in self._with_old_turns:
                yield "unfair" if self._limits.fair else "not by offset"
        elif (oldest := min(free, default=offset)) < offset:
            by_priority = self._jobs[oldest].priority < job.priority
            self._counts[f"leases moved ahead by {'priority' if by_priority else 'fairness'}"] += 1

    def _lease(self, offset: int, step: Step) -> None:
        self._inflight.add(offset)
        self._leased_at_ms.append(step.time_ms)
        self._with_old_turns.discard(self._jobs[offset].key)
        if step.limits.fair:
            self._turns[self._jobs[offset].key] = max(self._turns.values(), default=0) + 1

    def _count_waits(self, time_ms: int) -> None:
        reached = list(self._limits_reached(time_ms))
        if any(self._is_key_full(self._jobs[each]) for each in self._ready(time_ms)):
            reached.append("max_per_key")
        if len(reached) == 1:
            self._counts[f"entries that left jobs waiting only for {reached[0]}"] += 1

    def _limits_reached(self, time_ms: int) -> Iterator[str]:
        """Those that one more lease of any key would exceed."""
        limits = self._limits
        if limits.paused:
            yield "pause"
        if 0 < limits.max_inflight <= len(self._inflight):
            yield "max_inflight"
        # With it there would be `leases` since each earlier one, counting both.
        if limits.per_second and any(
            (leases - limits.burst) * SECOND_MS > limits.per_second * (time_ms - since_ms)
            for leases, since_ms in enumerate(reversed(self._leased_at_ms), 2)
        ):
            yield "rate"

    def _is_key_full(self, job: Job) -> bool:
        held = sum(self._jobs[each].key == job.key for each in self._inflight)
        return job.key is not None and 0 < self._limits.max_per_key <= held

    def _ready(self, time_ms: int) -> list[int]:
        """The records that are certainly Ready."""
        return [
            offset
            for offset in self._unfinished - self._inflight - self._rescheduled
            if self._is_due(offset, time_ms) and not self._has_expired(offset, time_ms)
        ]

    def _is_due(self, offset: int, time_ms: int) -> bool:
        return self._stored_ms[offset] + self._jobs[offset].delay_ms <= time_ms

    def _has_expired(self, offset: int, time_ms: int) -> bool:
        return 0 < self._jobs[offset].expires_ms <= time_ms - self._stored_ms[offset]

    def _rank(self, offset: int) -> tuple[int, int, int]:
        job = self._jobs[offset]
        return -job.priority, self._turns.get(job.key, 0) if self._limits.fair else 0, offset
