"""Writes down what each entry does to the controlled group, and checks the slots that it fires.

Limits are promises about the shard's time and its leases, which no client can see exactly. Only
memory is read here, since a read from a database that a fault has damaged would lose an entry.
"""

from collections import Counter
from collections.abc import Callable

from tenure_broker import Effects, Granted, Shard
from tenure_broker.queue.group import Group
from tenure_broker.queue.spans import Span
from tenure_cluster.raft import Applied
from tenure_cluster.raft.entries import Position
from tenure_proto._rules import FIRST
from tenure_proto.refusals import CATALOG
from tenure_proto.tokens import parse_lease
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.log_pb2 import Entry, Receive, Received
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.sim.jobs.history import GROUP, STREAM, JobHistory, Limits, Step
from tests.sim.jobs.slots import Slots


class JobsWitness:
    def __init__(self, now: Callable[[], float], counts: Counter[str]) -> None:
        self.history = JobHistory()
        self.slots = Slots(self.history.fired, counts)
        self.outboxes: Counter[int] = Counter()
        """How many records wait in each shard's."""
        self.on_outbox: Callable[[], None] = lambda: None
        """Called when an entry has left records in one."""
        self._now, self._counts = now, counts
        self._proposed: dict[tuple[int, Position], Entry] = {}
        self._received: set[tuple[int, int]] = set()

    def proposed(self, shard: int, at: Position, command: bytes, knows_time: set[int]) -> None:
        """`knows_time` is that of the leader's `Process`, and gains the shard."""
        if shard == CATALOG:
            return
        self._proposed[shard, at] = entry = Entry.FromString(command)
        if shard not in knows_time:
            knows_time.add(shard)
            self.slots.restarted(shard, at.term, entry.wall_ms)

    def applied(self, shard: int, applied: Applied, machine: Shard) -> None:
        """Call it when a replica has just applied an entry. Only the first time counts."""
        index, term, did = applied
        entry = self._proposed.pop((shard, Position(term, index)), None)
        if entry is None:  # It may also be the catalog's, Raft's own, or from before the run.
            return
        if entry.HasField("takeover"):
            self._counts["failovers with records in the outbox"] += self.outboxes[shard] > 0
        for operation, result in zip(entry.operations, did.results, strict=True):
            if operation.HasField("receive"):
                self._count_rows(operation.receive, result)
            elif operation.HasField("fire") and result:
                self.slots.fired(shard, term, entry.wall_ms, operation.fire.slot_ms)
            elif operation.HasField("fire"):
                self._counts["slots that waited for room"] += 1
            elif operation.configure.HasField("schedule"):
                self.slots.declared(operation.configure.schedule.first_ms)
        self.outboxes[shard] = machine.outbox.records
        if machine.outbox.records:
            self.on_outbox()
        stream = machine._streams._by_name.get(STREAM)  # If it is not cached, it is unchanged.
        if stream is not None and GROUP in stream.groups:
            self.history.steps.append(step := self._step(shard, stream.group(GROUP), did))
            if machine.rules == FIRST:
                self.history.ended_under_rules_1.update((shard, each) for each in step.ended)

    def _count_rows(self, receive: Receive, received: Received) -> None:
        is_full = received.refused.reason == Refusal.STREAM_FULL
        self._counts["relays to a full stream"] += is_full
        for row in receive.rows:
            if row.sequence <= received.sequence:
                again = (receive.source, row.sequence) in self._received
                self._counts["rows relayed twice" if again else "rows relayed"] += 1
                self._received.add((receive.source, row.sequence))

    def _step(self, shard: int, group: Group, did: Effects) -> Step:
        leased: list[int] = []
        for result in did.results:
            if isinstance(result, Granted) and result.lease:
                lease = group.context.leases.get(parse_lease(result.lease))
                if lease.id.group_id == group.id:
                    leased += lease.order or _offsets(list(lease.spans.values()))
        ended = [span for group_id, spans in did.ended if group_id == group.id for span in spans]
        return Step(
            shard,
            self._now(),
            group.context.state.time_ms,
            _limits(shard, group),
            group.log.state.end,
            tuple(leased),
            frozenset(_offsets(group.inflight.spans)),
            frozenset(_offsets(ended)),
        )


def _offsets(spans: list[Span]) -> list[int]:
    return [offset for span in sorted(spans) for offset in range(span.first, span.end)]


def _limits(shard: int, group: Group) -> Limits:
    settings, shards = group.state.info.settings, list(group.log.state.info.shard_ids)

    def share(total: int) -> int:
        """They are dealt out one by one, beginning with the stream's first shard."""
        return len(range(shards.index(shard), total, len(shards)))

    rate = settings.rate
    return Limits(
        share(settings.max_inflight),
        rate.count and rate.count * SECOND_MS / rate.period_ms / len(shards),
        max(1, share(settings.burst)),
        settings.max_per_key,
        settings.fair,
        settings.paused,
    )
