"""Loads that come on top of the steady one: large records, and bursts of new clients.

They use a stream of their own. After each round of faults it is read back, and must hold exactly
the records that were confirmed in that round.
"""

import asyncio
import random
from collections import Counter

from tenure import AsyncClient
from tenure_cluster.local import LocalCluster
from tenure_proto.limits import DEFAULT_PAYLOAD_BYTES
from tenure_proto.units import KIB, MIB

STREAM = "surges"
_LARGE_RECORDS, _READERS_OF_EACH = 2, 4
_BURST_CLIENTS = 60
_PATIENCE_S = 180.0


class Surges:
    def __init__(self, cluster: LocalCluster, client: AsyncClient, rng: random.Random) -> None:
        self.counts: Counter[str] = Counter()
        self._cluster, self._client, self._rng = cluster, client, rng
        self._running: list[asyncio.Task[None]] = []
        self._confirmed: dict[int, bytes] = {}
        self._shard = self._next_offset = 0

    async def declare(self) -> None:
        stream = await self._client.declare_stream(STREAM, max_bytes=128 * MIB)
        [self._shard] = stream.shard_ids

    def start_large_records(self) -> None:
        sizes = [DEFAULT_PAYLOAD_BYTES, *self._rng.sample(range(MIB, 8 * MIB), _LARGE_RECORDS - 1)]
        self._running += [asyncio.create_task(self._large_record(size)) for size in sizes]

    def start_burst(self) -> None:
        self._running += [asyncio.create_task(self._visit()) for _ in range(_BURST_CLIENTS)]

    async def finish(self) -> None:
        """Wait for the surges that were started, and check what they stored."""
        running, self._running = self._running, []
        if not running:
            return
        await asyncio.gather(*running)
        start = {self._shard: self._next_offset}
        records = self._client.replay(STREAM, start=start, timeout=_PATIENCE_S)
        check(self._confirmed, {record.offset: record.payload async for record in records})
        self._next_offset = max(self._confirmed) + 1
        self._confirmed.clear()

    async def _large_record(self, size_bytes: int) -> None:
        payload = self._rng.randbytes(size_bytes)
        offset = await self._publish(self._client, payload)

        async def read() -> None:
            async with AsyncClient(self._cluster.address) as client:
                record = await client.read(STREAM, self._shard, offset, timeout=_PATIENCE_S)
            check({offset: payload}, {record.offset: record.payload})

        await asyncio.gather(*(read() for _ in range(_READERS_OF_EACH)))
        self.counts["large records"] += 1

    async def _visit(self) -> None:
        async with AsyncClient(self._cluster.address) as client:
            await self._publish(client, self._rng.randbytes(self._rng.choice([16, 100 * KIB])))
        self.counts["clients in bursts"] += 1

    async def _publish(self, client: AsyncClient, payload: bytes) -> int:
        receipt = await client.publish(STREAM, payload, timeout=_PATIENCE_S)
        assert receipt.offset not in self._confirmed, f"lost: {receipt} was given out twice"
        self._confirmed[receipt.offset] = payload
        return receipt.offset


def check(confirmed: dict[int, bytes], stored: dict[int, bytes]) -> None:
    if wrong := [at for at in sorted(confirmed | stored) if confirmed.get(at) != stored.get(at)]:
        raise AssertionError(f"lost, changed or invented: offsets {wrong} of stream {STREAM}")
