"""Background work: what falls due with time, and what an earlier entry had no budget for.

The state machine has no clock, so this work happens only inside entries. Each entry first does a
bounded step of all that is due at its time. A leader with nothing else to propose asks
`next_due_ms`, and then proposes an empty entry.

Each kind of work has its own budget, so that none can starve another:

    leases      expire
    streams     promote Delayed records, classify fresh ones, drop expired ones, forget old
                results and ids, trim the log
    garbage     delete the rows of deleted streams and groups
    migration   finish what an Activate began
"""

import math
from collections.abc import Callable
from functools import partial

from tenure_broker.commands import garbage, job_ids, retention
from tenure_broker.commands.activate import migrate_streams
from tenure_broker.commands.classify import classify
from tenure_broker.effects import Effects
from tenure_broker.queue import transitions
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group, cost
from tenure_broker.queue.streams import Stream, Streams
from tenure_broker.storage.budget import Budget


class Timers:
    def __init__(self, context: Context, streams: Streams) -> None:
        self._context = context
        self._streams = streams

    def next_due_ms(self) -> int | None:
        if self._context.state.has_garbage or self._context.state.is_migrating:
            return self._context.state.time_ms
        lease, timer = self._context.leases.earliest(), self._streams.timers.earliest
        if timer is None:
            return lease.due_ms if lease else None
        return min(lease.due_ms, timer.due_ms) if lease else timer.due_ms

    def step(self, effects: Effects) -> None:
        """Do some of what is due."""
        due_ms = self.next_due_ms()
        if due_ms is None or due_ms > self._context.state.time_ms:
            return
        self._expire_leases(Budget.steps(), effects)
        self._run_stream_timers(Budget.steps(), effects)
        if self._context.state.has_garbage:
            garbage.collect(self._context, self._streams)
        if self._context.state.is_migrating:
            migrate_streams(self._context, self._streams, Budget.steps())

    def schedule(self, stream: Stream) -> None:
        """Set a stream's timer for its next work."""
        state, time_ms = stream.state, self._context.state.time_ms
        due_ms = min(
            retention.due_ms(stream),
            self._context.dedupe.due_ms(state),
            *map(Group.due_ms, stream.groups.values()),
        )
        if due_ms > time_ms:
            self._streams.timers.set(state, due_ms)
        elif not state.HasField("due_ms") or state.due_ms > time_ms:
            # Overdue streams are served first come, first served. One that is overdue already
            # keeps its earlier time, or a busy stream would always go to the back.
            self._streams.timers.set(state, time_ms)

    def _expire_leases(self, budget: Budget, effects: Effects) -> None:
        leases, time_ms = self._context.leases, self._context.state.time_ms
        while budget and (lease := leases.earliest()) and lease.due_ms <= time_ms:
            group = self._streams.group(lease.id.group_id)
            assert group is not None
            self._streams.reschedule(self._streams.stream_of(group))
            budget.spend(4 + sum(cost(span, 0) for span in transitions.expire(group, lease)))
            effects.groups.add(group.id)

    def _run_stream_timers(self, budget: Budget, effects: Effects) -> None:
        timers, time_ms = self._streams.timers, self._context.state.time_ms
        while budget and timers.earliest and timers.earliest.due_ms <= time_ms:
            stream = self._streams.by_id(timers.earliest.stream_id)
            assert stream is not None
            self._run_tasks(self._streams.reschedule(stream), budget, effects)
            timers.set(stream.state, math.inf)
            self.schedule(stream)
            budget.spend(8 + len(stream.groups) // 4)

    def _run_tasks(self, stream: Stream, budget: Budget, effects: Effects) -> None:
        time_ms = self._context.state.time_ms
        tasks: list[Callable[[Budget], None]] = [
            partial(_advance_group, group, effects)
            for group in stream.groups.values()
            if group.due_ms() <= time_ms
        ]
        tasks.append(partial(_advance_ids, stream))
        tasks.append(partial(retention.trim, stream))
        # Round robin: the first task may use up the budget, so each goes first in turn.
        stream.state.turn += 1
        start = stream.state.turn % len(tasks)
        for task in tasks[start:] + tasks[:start]:
            if budget:
                task(budget)


def _advance_group(group: Group, effects: Effects, budget: Budget) -> None:
    transitions.drop_expired(group, budget)
    transitions.promote(group, budget)
    classify(group, budget)
    group.endings.expire(budget)
    effects.groups.add(group.id)


def _advance_ids(stream: Stream, budget: Budget) -> None:
    job_ids.catch_up(stream, budget)
    job_ids.expire(stream, budget)
