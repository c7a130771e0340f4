"""A pipeline of three stages across shards, and the check that each hand-on landed exactly once.

Each stage completes a job and hands its text on to the next stream. No record has an id, so
nothing but the hand-on itself keeps a job that runs twice from being published twice.
"""

import asyncio
import itertools
from collections import Counter
from contextlib import asynccontextmanager, suppress

from tenure import LeaseLost, Outgoing
from tests.waiting import eventually

STREAMS = ("ordered", "packed", "shipped", "delivered")
"""Each but the last has a stage that works on it."""
GROUP = "stage"
_LEASE_S = 2
_BATCH = 10
_PATIENCE_S = 180.0


class Pipeline:
    def __init__(self, client, pause_s=0.1, patience_s=_PATIENCE_S):
        self.confirmed = []
        self.counts = Counter()
        self._client, self._pause_s, self._patience_s = client, pause_s, patience_s

    async def declare(self):
        for stream in STREAMS:
            await self._client.declare_stream(stream, shards=3)
            await self._client.declare_group(stream, GROUP, lease=_LEASE_S, max_attempts=1000)

    @asynccontextmanager
    async def running(self, *, feeding=True):
        """Run the stages, and feed the first. At the end, wait until all work is done."""
        stop_feeding = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            stages = [tasks.create_task(self._work(*each)) for each in itertools.pairwise(STREAMS)]
            feeder = tasks.create_task(self._feed(stop_feeding)) if feeding else None
            yield
            stop_feeding.set()
            if feeder:
                await feeder
            with suppress(AssertionError):  # `problems` says what is missing.
                await eventually(self._is_finished, self._patience_s)
            for stage in stages:
                stage.cancel()

    async def problems(self):
        """Compare each stream with the one before it, and the first with what was confirmed."""
        found, sent = [], None
        for stream in STREAMS:
            records = [each async for each in self._client.replay(stream, timeout=_PATIENCE_S)]
            texts = [each.text for each in records]
            sent = (self.confirmed or texts) if sent is None else sent
            found += differences(stream, sent, texts)
            for each in records if stream != STREAMS[0] else ():
                is_local = each.headers["from"] == str(each.shard)
                self.counts[f"hand-ons to {'the same' if is_local else 'another'} shard"] += 1
            sent = texts
        return found if self.counts else ["idle: nothing was handed on"]

    async def _feed(self, stop):
        while not stop.is_set():
            texts = [str(len(self.confirmed) + n) for n in range(_BATCH)]
            records = [Outgoing(text, key=text) for text in texts]
            await self._client.publish_many(STREAMS[0], records, timeout=_PATIENCE_S)
            self.confirmed += texts
            await asyncio.sleep(self._pause_s)

    async def _work(self, stream, target):
        async def hand_on(job):
            record = Outgoing(
                job.text, key=f"{target} {job.text}", headers={"from": str(job.shard)}
            )
            with suppress(LeaseLost):
                await job.complete(publish={target: [record]}, timeout=_PATIENCE_S)

        async with self._client.consume(stream, GROUP) as jobs, asyncio.TaskGroup() as tasks:
            async for job in jobs:
                tasks.create_task(hand_on(job))

    async def _is_finished(self):
        """A lost record keeps this false, and a repeated one may still be in an outbox."""
        sent = 0
        for stream in STREAMS:
            ledger = await self._client.ledger(stream, GROUP, timeout=_PATIENCE_S)
            is_worked = ledger.completed == ledger.published or stream == STREAMS[-1]
            if ledger.published < sent or not is_worked:
                return False
            sent = ledger.published
        return not any(shard.outbox for shard in (await self._client.status()).shards)


def differences(stream, sent, arrived):
    counts, sent = Counter(arrived), set(sent)
    faults = {
        "lost": sent - counts.keys(),
        "repeated": {text for text, count in counts.items() if count > 1},
        "invented": counts.keys() - sent,
    }
    return [f"{fault}: {sorted(texts)[:9]} in {stream}" for fault, texts in faults.items() if texts]
