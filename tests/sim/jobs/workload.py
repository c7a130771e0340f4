"""A producer, workers and an operator that use every part of job control through the client.

They start at once, also in a cluster that is still on rules 1. There each call that needs rules 2
must raise `Unsupported`, and the jobs go through plainly. So the limits meet a backlog, and leases
from before them.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from tenure import (
    AsyncClient,
    JobFailed,
    LeaseLost,
    Message,
    NotFound,
    OutcomeUnknown,
    Outgoing,
    Receipt,
    StreamFull,
    Unsupported,
)
from tenure_proto.limits import SCHEDULED_FOR
from tenure_proto.units import MIB, SECOND_MS
from tests.sim.history import Outcome, Place
from tests.sim.jobs.history import (
    DEDUPE_WINDOW_MS,
    EVERY_MS,
    GROUP,
    HANDED_ON,
    SHARDS,
    STREAM,
    TICKS,
    Cancel,
    Job,
    Pause,
    Settlement,
)
from tests.sim.loop import SimulatedLoop
from tests.sim.witness import Witness

T = TypeVar("T")

_LEASE_S = 0.5
_FOREVER_S = 3600
_MOST_JOBS = 60
_ON_ONE_JOB = "calls on one job"
_KEYS = (None, "a", "a", "b", "c", "d")
_LIMITS = {
    "max_inflight": (0, 2, 3, 5),
    "rate": ("0", "0", "6/s", "600/m"),
    "burst": (0, 3, 4),
    "max_per_key": (0, 1, 1, 2),
}


async def declare_controlled(client: AsyncClient) -> None:
    """Only what rules 1 allow."""
    await client.declare_stream(STREAM, shards=SHARDS, dedupe_window=DEDUPE_WINDOW_MS / SECOND_MS)
    await client.declare_group(STREAM, GROUP, lease=_LEASE_S, max_attempts=1000)
    for stream in (HANDED_ON, TICKS):
        await client.declare_stream(stream, shards=SHARDS)
        await client.declare_group(stream, GROUP)  # It is never read, so the stream can fill up.


class JobWorkload:
    """Its calls have no timeout to speak of, so none can take effect after it has returned."""

    def __init__(
        self,
        clients: Sequence[AsyncClient],
        loop: SimulatedLoop,
        witness: Witness,
        rng: random.Random,
    ) -> None:
        self.calm = asyncio.Event()
        """Set it when the storm is over."""
        self.has_limits = asyncio.Event()
        self._clients, self._witness, self._rng = clients, witness, rng
        self._history, self._counts = witness.jobs.history, witness.counts
        self._loop, self._now = loop, loop.time
        self._serials = itertools.count()
        self._jobs: dict[bytes, Job] = {}
        self._started: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        """Work until it is calm, and then until every job has ended, with the limits still on."""
        consumer = self._loop.spawn(self._consume(self._clients[0]))
        await asyncio.gather(self._produce(), self._operate(), self._poll(self._clients[1]))
        # No poll comes now, so only the leader's own timer can end a wait for the rate.
        while True:
            ledger = await self._clients[1].ledger(STREAM, GROUP, timeout=_FOREVER_S)
            if not (ledger.ready or ledger.delayed or ledger.inflight):
                break
            await asyncio.sleep(0.3)
        await asyncio.gather(*self._started)
        consumer.cancel()
        self._counts["jobs that expired"] += ledger.expired

    async def stop_schedule(self) -> None:
        with suppress(NotFound):  # An earlier try did take effect.
            await self._change(self._clients[0].delete_schedule, TICKS)

    async def read_back(self) -> None:
        client, history = self._clients[0], self._history
        async for record in client.replay(STREAM):
            history.log[record.shard, record.offset] = self._jobs[record.payload]
        history.handed_on = [record.payload async for record in client.replay(HANDED_ON)]
        async for record in client.replay(TICKS):
            slot = datetime.fromisoformat(record.headers[SCHEDULED_FOR])
            history.ticks.append(round(slot.timestamp() * SECOND_MS))
        await asyncio.gather(*(self._read_result(client, place, 0) for place in history.log))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._started.append(self._loop.spawn(work))

    # The producer.

    async def _produce(self) -> None:
        rng = self._rng
        while not self.calm.is_set() and len(self._jobs) < _MOST_JOBS:
            client = rng.choice(self._clients)
            jobs = [self._new_job() for _ in range(rng.randint(1, 6))]
            with suppress(OutcomeUnknown):
                try:
                    await self._publish(client, jobs)
                except Unsupported as error:
                    refused = zip(jobs, error.results, strict=True)
                    plain = [
                        Job(job.payload, job.key) for job, result in refused if result is error
                    ]
                    await self._publish(client, plain[:1])
            await asyncio.sleep(rng.uniform(0, 1))

    def _new_job(self) -> Job:
        rng = self._rng
        unique_id = rng.choice(["x", "y"]) if rng.random() < 0.25 else None
        return Job(
            b"job %d" % next(self._serials),
            key=unique_id or rng.choice(_KEYS),
            priority=rng.choice([0, 0, 0, 5, -5]),
            delay_ms=rng.choice([0, 0, 0, 0, 400]),
            expires_ms=rng.choice([0, 0, 0, 0, 300, 1500]),
            unique_id=unique_id,
        )

    async def _publish(self, client: AsyncClient, jobs: list[Job]) -> None:
        self._jobs.update((job.payload, job) for job in jobs)
        call = partial(client.publish_many, STREAM, map(_outgoing, jobs), timeout=_FOREVER_S)
        is_new = any(job.priority or job.expires_ms or job.unique_id for job in jobs)
        receipts = await (self._gated("publishes", call) if is_new else call())
        for job, receipt in zip(jobs, receipts, strict=True):
            if receipt.duplicate:
                self._counts["unique jobs turned away"] += 1
            else:
                self._history.receipts.append(((receipt.shard, receipt.offset), job))
                self._start(self._follow_up(client, receipt))

    async def _follow_up(self, client: AsyncClient, receipt: Receipt) -> None:
        """Now and then cancel a new job, reschedule it, or wait for its result."""
        place = (receipt.shard, receipt.offset)
        # Few jobs get through among old nodes, so there each has one of these calls.
        draw = self._rng.uniform(0, 0.35 if self._witness.rules.old_nodes else 1)
        await asyncio.sleep(self._rng.uniform(0, 0.2))
        with suppress(Unsupported, OutcomeUnknown):
            if draw < 0.15:
                await self._cancel(client, receipt)
            elif draw < 0.2:
                self._history.rescheduled.add(place)
                call = partial(client.reschedule, STREAM, GROUP, receipt, 0.3, timeout=_FOREVER_S)
                self._counts["jobs rescheduled"] += await self._gated(_ON_ONE_JOB, call)
            elif draw < 0.35:
                elections = self._counts["elections"]
                await self._gated(_ON_ONE_JOB, partial(self._read_result, client, place))
                self._counts["results awaited through an election"] += (
                    self._counts["elections"] > elections
                )

    async def _cancel(self, client: AsyncClient, receipt: Receipt) -> None:
        self._history.cancels.append(cancel := Cancel((receipt.shard, receipt.offset)))
        call = partial(client.cancel, STREAM, GROUP, receipt, timeout=_FOREVER_S)
        is_cancelled = False
        with suppress(Unsupported):
            is_cancelled = await self._gated(_ON_ONE_JOB, call)
        cancel.outcome = Outcome.CONFIRMED if is_cancelled else Outcome.REFUSED
        cancel.returned = self._now()
        self._counts["jobs cancelled"] += is_cancelled

    async def _read_result(
        self, client: AsyncClient, place: Place, wait_s: float = _FOREVER_S
    ) -> None:
        try:
            ending = await client.result(STREAM, GROUP, Receipt(*place), wait_s)
        except JobFailed as error:
            ending = error.reason
        except NotFound as error:
            assert place in self._history.ended_under_rules_1, f"result lost: {place}: {error}"
            ending = None
        self._history.endings.append((place, ending))

    # The workers.

    async def _consume(self, client: AsyncClient) -> None:
        async with client.consume(STREAM, GROUP, prefetch=4, timeout=_FOREVER_S) as messages:
            async for message in messages:
                work_s = 0 if self.calm.is_set() else self._rng.choice([0, 0.1, 0.4])
                self._start(self._handle(message, work_s))

    async def _poll(self, client: AsyncClient) -> None:
        """Nothing renews these leases, and some are held until another worker has the job."""
        while not self.calm.is_set():
            for message in await client.poll(STREAM, GROUP, limit=3, wait=1, timeout=_FOREVER_S):
                work_s = self._rng.choice([0, 0.1, 1.2 * _LEASE_S, 2 * _LEASE_S])
                self._start(self._handle(message, work_s))
            await asyncio.sleep(self._rng.uniform(0, 0.5))

    async def _handle(self, message: Message, work_s: float) -> None:
        await asyncio.sleep(work_s)
        place, draw = (message.shard, message.offset), self._rng.random()
        name = f"try {next(self._serials)}"
        if draw < 0.1:
            with suppress(LeaseLost, OutcomeUnknown):
                await message.retry(timeout=_FOREVER_S)
        elif draw < 0.15:
            await self._settle(Settlement(place, name), partial(message.fail, name))
        elif draw < 0.25 or not await self._hand_on(message, name):
            await self._settle(Settlement(place, None), message.complete)

    async def _hand_on(self, message: Message, name: str) -> bool:
        """Return False if it is refused as a whole. The message is then still leased."""
        rng, result = self._rng, name.encode()
        payloads = tuple(b"%s, part %d" % (result, part) for part in range(rng.randint(0, 3)))
        records = [Outgoing(payload, key=rng.choice(_KEYS)) for payload in payloads]
        settlement = Settlement((message.shard, message.offset), result, payloads)

        def complete(timeout: float) -> Awaitable[None]:
            publish = {HANDED_ON: records} if records else None
            call = partial(message.complete, result=result, publish=publish, timeout=timeout)
            return self._gated("hand-ons", call)

        try:
            await self._settle(settlement, complete)
        except (Unsupported, StreamFull) as error:
            settlement.outcome = Outcome.REFUSED
            self._counts["hand-ons refused by a full stream"] += isinstance(error, StreamFull)
            return False
        if payloads and settlement.outcome is Outcome.REFUSED:
            self._counts["hand-ons of a lost lease"] += 1
        return True

    async def _settle(self, settlement: Settlement, settle: Callable[..., Awaitable[None]]) -> None:
        self._history.settlements.append(settlement)
        if_lost = Outcome.REFUSED
        while True:
            try:
                await settle(timeout=_FOREVER_S)
                settlement.outcome = Outcome.CONFIRMED
                return
            except LeaseLost:
                settlement.outcome = if_lost
                return
            except OutcomeUnknown:
                if_lost = Outcome.UNKNOWN

    # The operator.

    async def _operate(self) -> None:
        rng = self._rng
        for needed in (self._set_limits, self._declare_schedule):
            while not await self._try(needed):
                await self._try(rng.choice([self._declare_schedule, self._pause]))
                await asyncio.sleep(0.3)
        self.has_limits.set()
        changes = [self._set_limits, self._declare_schedule, self._pause, self._fill_a_target]
        while not self.calm.is_set():
            await asyncio.sleep(rng.uniform(0.1, 1))
            await self._try(rng.choice(changes))

    async def _try(self, change: Callable[[AsyncClient], Awaitable[None]]) -> bool:
        try:
            await change(self._rng.choice(self._clients))
        except Unsupported:
            return False
        return True

    async def _set_limits(self, client: AsyncClient) -> None:
        limits = {name: self._rng.choice(values) for name, values in _LIMITS.items()}
        fair = self._rng.choice([True, True, False])
        await self._change(client.update_group, STREAM, GROUP, fair=fair, **limits)

    async def _declare_schedule(self, client: AsyncClient) -> None:
        """Another key may be on another shard, and the first then hands the records on."""
        every_s, key = EVERY_MS / SECOND_MS, self._rng.choice(_KEYS)
        await self._change(client.declare_schedule, TICKS, TICKS, every=every_s, key=key)

    async def _pause(self, client: AsyncClient) -> None:
        await self._change(client.pause, STREAM, GROUP)
        self._history.pauses.append(pause := Pause(self._now()))
        await asyncio.sleep(self._rng.uniform(0.1, 0.8))
        pause.resumed = self._now()
        while not await self._try(lambda each: self._change(each.resume, STREAM, GROUP)):
            await asyncio.sleep(0.1)

    async def _fill_a_target(self, client: AsyncClient) -> None:
        stream = self._rng.choice([HANDED_ON, HANDED_ON, TICKS])
        await _until_known(partial(client.update_stream, stream, max_bytes=SHARDS))
        await asyncio.sleep(self._rng.uniform(0.3, 1))
        await _until_known(partial(client.update_stream, stream, max_bytes=MIB))

    async def _change(self, call: Callable[..., Awaitable[object]], *names: str, **given) -> None:
        change = partial(call, *names, **given)
        await self._gated("changes in the catalog", partial(_until_known, change))

    async def _gated(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call that needs rules 2. A node goes by its own catalog, which may be behind."""
        rules = self._witness.rules
        was_active = rules.is_active_everywhere
        falls = rules.falls
        try:
            result = await call()
        except Unsupported as error:
            assert not was_active or rules.falls > falls, f"still unsupported: {error}"
            self._counts[f"{what} refused among old nodes"] += bool(rules.old_nodes)
            raise
        assert not rules.old_nodes, f"supported early: one of the {what}"
        return result


async def _until_known(change: Callable[..., Awaitable[object]]) -> None:
    while True:
        with suppress(OutcomeUnknown):
            await change(timeout=_FOREVER_S)
            return


def _outgoing(job: Job) -> Outgoing:
    return Outgoing(
        job.payload,
        key=job.key,
        id=job.unique_id,
        unique=job.unique_id is not None,
        priority=job.priority,
        delay=job.delay_ms / SECOND_MS or None,
        expires=job.expires_ms / SECOND_MS or None,
    )
