"""Delayed jobs on a stream whose `max_age` is far shorter than their delay.

Some fall due within the run, and must run. The others wait for a month, and must still be on every
replica at the end. Under rules 1 retention stops at a delayed job. Under rules 2 it keeps the job
aside and moves on, so in the end the stream's log is empty.

A second stream gets one such job before the run, and is not touched again. Only the activation
itself can set its retention going.

The jobs' ids expire within a second, so their tombstones pass through the shard's id index among
the ids of the main stream, which must stay.
"""

import asyncio
import itertools
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tenure import AsyncClient, LeaseLost, OutcomeUnknown, Unavailable
from tenure_broker import Shard
from tenure_proto._rules import FIRST
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.records_pb2 import DELAYED, Position
from tests.sim.machine import Machine
from tests.sim.witness import Witness

_STREAM, _IDLE_STREAM = "reminders", "idle"
_GROUP, _SHARD = "workers", 0
_SOON_S, _MONTH_S = 1.0, 30 * 86_400


class _Job(NamedTuple):
    stream: str
    payload: bytes
    offset: int
    delay_s: float | None
    rules: int
    """The shard's, when the publish was confirmed."""


_IDLE_JOB = _Job(_IDLE_STREAM, b"from before the run", offset=0, delay_s=_MONTH_S, rules=FIRST)


async def declare_reminders(client: AsyncClient) -> None:
    for stream in (_STREAM, _IDLE_STREAM):
        await client.declare_stream(stream, max_age=0.1, dedupe_window=1)
        await client.declare_group(stream, _GROUP, lease=0.5, max_attempts=1000)
    await client.publish(_IDLE_STREAM, _IDLE_JOB.payload, delay=_IDLE_JOB.delay_s)


class Reminders:
    def __init__(
        self, client: AsyncClient, machines: Iterable[Machine], witness: Witness, rng: random.Random
    ) -> None:
        self._client, self._machines, self._witness, self._rng = client, machines, witness, rng
        self._confirmed: list[_Job] = []
        self._ran: dict[bytes, int] = {}
        """By payload, the shard's rules when the job first ran."""
        self._seen_aside: set[_Job] = set()

    async def produce(self) -> None:
        for serial in itertools.count():
            payload = b"reminder %d" % serial
            delay_s = self._rng.choice([_SOON_S, _SOON_S, _MONTH_S, None])
            with suppress(Unavailable, OutcomeUnknown):
                receipt = await self._client.publish(
                    _STREAM, payload, id=str(serial), delay=delay_s, timeout=2
                )
                self._confirmed.append(_Job(_STREAM, payload, receipt.offset, delay_s, self._rules))
            await asyncio.sleep(self._rng.uniform(0, 2))
            self._inspect_retention()

    async def work(self) -> None:
        while True:
            with suppress(Unavailable, OutcomeUnknown, LeaseLost):
                for message in await self._client.poll(_STREAM, _GROUP, limit=10, wait=5):
                    self._ran.setdefault(message.payload, self._rules)
                    await message.complete()

    def all_due_jobs_ran(self) -> bool:
        return all(job.delay_s == _MONTH_S for job in self._unfinished())

    def logs_are_empty(self) -> bool:
        logs = [*self._logs(_STREAM), *self._logs(_IDLE_STREAM)]
        return all(first == end for _, first, end in logs)

    def check_kept(self) -> None:
        """Call it once the replicas agree. Any damage from a fault has been repaired by then."""
        for machine in self._machines:
            shard = machine.process.node.hosts.shards[_SHARD].replica.machine
            for job in (_IDLE_JOB, *self._unfinished()):
                try:
                    batch = shard.read(job.stream, job.offset).batch
                    state = shard.locate(job.stream, _GROUP, job.offset).state
                except (RefusedError, DamagedError) as error:
                    raise AssertionError(f"delayed job lost: {job}: {error}") from None
                assert job.payload in batch, f"delayed job lost: {job} is now {batch!r}"
                assert state == DELAYED, f"delayed job lost: {job} is in state {state}"
        self._count()

    @property
    def _rules(self) -> int:
        return self._witness.rules.newest_on(_SHARD)

    def _unfinished(self) -> list[_Job]:
        return [job for job in self._confirmed if job.payload not in self._ran]

    def _inspect_retention(self) -> None:
        for shard, first, _ in self._logs(_STREAM):
            for job in self._unfinished():
                if job.offset < first:
                    assert shard.rules > FIRST, f"kept aside under rules 1: {job}"
                    self._seen_aside.add(job)

    def _logs(self, stream: str) -> Iterator[tuple[Shard, int, int]]:
        """Each running replica that has the stream, with its log's first and end offsets."""
        for process in filter(None, (machine.process for machine in self._machines)):
            shard = process.node.hosts.shards[_SHARD].replica.machine
            try:
                first = shard.offset_at(stream, Position(beginning=True))
                end = shard.end_offset(stream)
            except RefusedError:
                continue
            except DamagedError as error:
                process.pass_event(process.stepper.report_damage, error)
            else:
                yield shard, first, end

    def _count(self) -> None:
        counts = self._witness.counts
        for job in self._confirmed:
            if job.delay_s is None:
                continue
            ran_under = self._ran.get(job.payload)
            if ran_under is None:
                counts[f"delayed jobs kept to the end, from rules {job.rules}"] += 1
            elif ran_under > job.rules:
                counts["delayed jobs that waited through the activation, and ran"] += 1
            else:
                counts[f"delayed jobs that ran under rules {ran_under}"] += 1
            counts["delayed jobs that ran from aside"] += (
                bool(ran_under) and job in self._seen_aside
            )
