"""Producers, workers and an auditor that use the public client and write down what they see.

The simulation and the chaos run share them, each on its own kind of event loop.
"""

import asyncio
import itertools
import random
from bisect import insort
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tenure import AsyncClient, LeaseLost, Message, OutcomeUnknown, Outgoing, Receipt, Unavailable
from tests.sim.history import (
    Group,
    GroupHistory,
    History,
    Hold,
    Job,
    Outcome,
    Publish,
    Reading,
)

STREAM = "jobs"
_YEAR_S = 365 * 86_400
_VERBS = {"complete": 20, "retry": 2, "retry_after": 1, "release": 2, "fail": 1}
_CALLS_PER_PRODUCER = 3


class NoProgressError(AssertionError):
    pass


class Pace(NamedTuple):
    pause_s: float
    """The mean time between one producer's calls."""
    batch: int
    """The most records in a call, and in a worker's hands."""
    keys: int
    lapses: float
    """The share of polled messages that are held past their lease, where leases are short."""


async def declare(client: AsyncClient, groups: Sequence[Group], shards: int) -> None:
    """No id is forgotten and no record runs out of attempts, so that the checks can be exact."""
    await client.declare_stream(STREAM, shards=shards, dedupe_window=_YEAR_S)
    for name, ordered, lease_s in groups:
        await client.declare_group(STREAM, name, ordered=ordered, lease=lease_s, max_attempts=1000)


class Workload:
    def __init__(
        self,
        clients: Sequence[AsyncClient],
        groups: Sequence[Group],
        pace: Pace,
        rng: random.Random,
    ) -> None:
        self.history = History([GroupHistory(group) for group in groups])
        self.confirmation = asyncio.Event()
        """Set whenever a publish is confirmed."""
        self._clients = clients
        self._names = [f"producer{number}" for number in range(len(clients))]
        self._pace = pace
        self._rng = rng
        self._now = asyncio.get_running_loop().time
        self._serials = itertools.count()
        self._calm = asyncio.Event()

    async def run(self, storm: Callable[[], Coroutine[Any, Any, None]], patience_s: float) -> None:
        """Work through a storm that heals what it broke, then drain the groups and read the log."""
        async with asyncio.TaskGroup() as tasks:
            producers = [
                tasks.create_task(self._produce(client, name))
                for client, name in zip(self._clients, self._names, strict=True)
            ]
            others = [
                tasks.create_task(work(client, seen))
                for seen in self.history.groups
                for work, client in zip(
                    (self._poll, self._consume, self._audit), itertools.cycle(self._clients)
                )
            ]
            await storm()
            self._calm.set()
            await self._finish(producers, patience_s)
            for task in others:
                task.cancel()

    async def require_progress(self, patience_s: float, failure: str) -> None:
        """Wait until a publish and a settlement that both begin after now are confirmed."""
        history, deadline = self.history, self._now() + patience_s
        publishes, holds = history.publishes, history.groups[0].holds
        first_publish, first_hold = len(publishes), len(holds)
        while not all(
            any(each.outcome is Outcome.CONFIRMED for each in calls)
            for calls in (publishes[first_publish:], holds[first_hold:])
        ):
            if self._now() > deadline:
                raise NoProgressError(failure)
            await asyncio.sleep(0.1)

    async def _finish(self, producers: list[asyncio.Task[None]], patience_s: float) -> None:
        client = self._clients[0]
        try:
            async with asyncio.timeout(patience_s):
                await asyncio.gather(*producers)
                await asyncio.gather(*map(self._publish_last, self._clients, self._names))
                for seen in self.history.groups:
                    await self._drain(client, seen)
                async for record in client.replay(STREAM, timeout=patience_s):
                    job = Job(record.payload, record.key)
                    self.history.log.append(((record.shard, record.offset), job))
        except TimeoutError:
            ledgers = [seen.readings[-1:] for seen in self.history.groups]
            raise NoProgressError(f"no progress: {patience_s} s after healing, {ledgers}") from None

    # Producers.

    async def _produce(self, client: AsyncClient, name: str) -> None:
        rng, slots = self._rng, asyncio.Semaphore(_CALLS_PER_PRODUCER)
        async with asyncio.TaskGroup() as calls:
            while await slots.acquire() and self._stormy:
                records = [self._new_record() for _ in range(rng.randint(1, self._pace.batch))]
                call = calls.create_task(self._publish_and_repeat(client, name, records))
                call.add_done_callback(lambda _: slots.release())
                await self._rest(rng.uniform(0, 2 * self._pace.pause_s))

    def _new_record(self) -> Outgoing:
        rng, serial = self._rng, next(self._serials)
        return Outgoing(
            (b"%d" % serial).ljust(rng.choice([8, 8, 200]), b"."),
            key=rng.choice([None, f"k{rng.randrange(self._pace.keys)}"]),
            id=rng.choice([None, str(serial)]),
            delay=0.1 if rng.random() < 0.05 else None,
        )

    async def _publish_and_repeat(
        self, client: AsyncClient, name: str, records: list[Outgoing]
    ) -> None:
        confirmed = await self._publish(client, name, records, self._rng.choice([0.3, 10, 10]))
        repeatable = [record for record in records if record.id]
        if repeatable and (not confirmed or self._rng.random() < 0.1):
            await self._publish(client, name, repeatable, 10)

    async def _publish_last(self, client: AsyncClient, name: str) -> None:
        """A write whose caller gave up may still be stored, but not after a later one.

        Records without a key or an id go to the shards in turn, so a batch reaches them all.
        """
        own = [each for each in self.history.publishes if each.producer == name]
        settled = all(each.outcome is not Outcome.UNKNOWN for each in own)
        while not settled:
            records = [Outgoing(b"%d" % next(self._serials)) for _ in range(self._pace.batch)]
            settled = await self._publish(client, name, records, 10)

    async def _publish(
        self, client: AsyncClient, name: str, records: list[Outgoing], timeout_s: float
    ) -> bool:
        publishes = [Publish(name, Job(record.payload, record.key)) for record in records]
        self.history.publishes += publishes
        try:
            results = await client.publish_many(STREAM, records, timeout=timeout_s)
        except (Unavailable, OutcomeUnknown) as error:
            results = error.results
        for publish, result in zip(publishes, results, strict=True):
            publish.ended = self._now()
            if isinstance(result, Receipt):
                publish.outcome, publish.duplicate = Outcome.CONFIRMED, result.duplicate
                publish.place = (result.shard, result.offset)
                self.confirmation.set()
            elif isinstance(result, Unavailable):
                publish.outcome = Outcome.REFUSED
        return all(publish.place for publish in publishes)

    # Workers.

    async def _poll(self, client: AsyncClient, seen: GroupHistory) -> None:
        group = seen.group
        async with asyncio.TaskGroup() as handlers:
            while True:
                asked, messages = self._now(), []
                with suppress(Unavailable):
                    messages = await client.poll(STREAM, group.name, limit=self._pace.batch, wait=2)
                prompt = []
                for message in messages:
                    hold = self._receive(seen, message, asked)
                    if group.is_patient or not self._by_chance(self._pace.lapses):
                        prompt.append(handlers.create_task(self._handle(message, hold)))
                    elif self._by_chance(0.5):
                        handlers.create_task(self._handle(message, hold, 1.2 * group.lease_s))
                await asyncio.gather(*prompt)

    async def _consume(self, client: AsyncClient, seen: GroupHistory) -> None:
        asked = self._now()
        consumer = client.consume(STREAM, seen.group.name, prefetch=self._pace.batch, timeout=3600)
        async with consumer as messages, asyncio.TaskGroup() as handlers:
            async for message in messages:
                handlers.create_task(self._handle(message, self._receive(seen, message, asked)))

    def _receive(self, seen: GroupHistory, message: Message, asked: float) -> Hold:
        place, job = (message.shard, message.offset), Job(message.payload, message.key)
        seen.holds.append(Hold(place, job, message.attempts, asked, self._now()))
        return seen.holds[-1]

    async def _handle(self, message: Message, hold: Hold, work_s: float = 0.0) -> None:
        await asyncio.sleep(work_s or (0.1 if self._by_chance(0.1) else 0))
        [verb] = self._rng.choices([*_VERBS], [*_VERBS.values()]) if self._stormy else ["complete"]
        hold.verb, hold.settling = verb, self._now()
        arguments = [0.1] if verb == "retry_after" else []
        if_lost = Outcome.REFUSED
        while hold.ended > self._now():
            try:
                await getattr(message, verb)(*arguments, timeout=60)
                hold.outcome, hold.ended = Outcome.CONFIRMED, self._now()
            except LeaseLost:
                hold.outcome, hold.ended = if_lost, self._now()
            except (Unavailable, OutcomeUnknown):
                if_lost = Outcome.UNKNOWN

    async def _rest(self, seconds: float) -> bool:
        """Sleep, but not past the storm. Return whether it goes on."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._calm.wait()
        return self._stormy

    @property
    def _stormy(self) -> bool:
        return not self._calm.is_set()

    def _by_chance(self, share: float) -> bool:
        return self._stormy and self._rng.random() < share

    # The auditor.

    async def _audit(self, client: AsyncClient, seen: GroupHistory) -> None:
        while await self._rest(self._rng.uniform(0.5, 3)):
            await self._read_and_redrive(client, seen)

    async def _drain(self, client: AsyncClient, seen: GroupHistory) -> None:
        pause_s = 0.2
        while not await self._read_and_redrive(client, seen):
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.5)

    async def _read_and_redrive(self, client: AsyncClient, seen: GroupHistory) -> bool:
        """Return whether every record is completed."""
        with suppress(Unavailable, OutcomeUnknown):
            began = self._now()
            ledger = await client.ledger(STREAM, seen.group.name)
            insort(seen.readings, Reading(began, ledger), key=lambda reading: reading.began)
            if ledger.dead:
                await client.redrive_dead(STREAM, seen.group.name, all=True)
            return ledger.completed == ledger.published
        return False
