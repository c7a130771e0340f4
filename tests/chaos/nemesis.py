"""The nemesis, as Jepsen calls it: injects one or two faults at a time, and then heals them."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tenure import AsyncClient, Unavailable
from tenure_proto.units import MIB
from tests.chaos.cluster import RelayedCluster
from tests.chaos.disks import Disks
from tests.chaos.partitions import CLIENTS
from tests.chaos.surges import Surges
from tests.sim.workload import Workload

KINDS = (
    "kill",
    "pause",
    "isolate",
    "cut_outward",
    "cut_inward",
    "reset",
    "kill_all",
    "slow_disk",
    "delay_links",
    "large_records",
    "burst_of_clients",
)
_MAX_MEMORY_BYTES = 512 * MIB
RECOVERY_S = 120.0


class Nemesis:
    def __init__(
        self, cluster: RelayedCluster, client: AsyncClient, workload: Workload, rng: random.Random
    ) -> None:
        self.injected: Counter[str] = Counter()
        self.disks = Disks(cluster)
        self.surges = Surges(cluster, client, rng)
        self._cluster, self._partitions, self._client = cluster, cluster.partitions, client
        self._workload, self._rng = workload, rng
        self._began = 0.0

    async def run(self, seconds: float) -> None:
        """Inject faults for `seconds`, and then until every kind has been used."""
        now, rng = asyncio.get_running_loop().time, self._rng
        await self.surges.declare()
        self._began, kinds = now(), self._kinds()
        longest_s = min(seconds / 12, 6.0)
        while now() < self._began + seconds or not self._has_done_enough():
            await self._next_confirmation()
            target = await self._begin_round()
            for node in [target, rng.choice(self._cluster.names)][: rng.choice([1, 1, 2])]:
                kind = next(kinds)
                self.injected[kind] += 1
                self._say(f"{kind.replace('_', ' ')}: {node}")
                getattr(self, f"_{kind}")(node)
            await asyncio.sleep(rng.uniform(0.3, 1) * longest_s)
            await self._heal()
            await asyncio.sleep(rng.uniform(0, longest_s / 2))

    def _say(self, text: str) -> None:
        print(f"{asyncio.get_running_loop().time() - self._began:7.1f} s  {text}", flush=True)

    def _has_done_enough(self) -> bool:
        return len(self.injected) == len(KINDS)

    def _kinds(self) -> Iterator[str]:
        return in_shuffled_rounds(KINDS, self._rng)

    async def _begin_round(self) -> str:
        """Return the node that the first fault is for: a leader."""
        leaders = []
        with suppress(Unavailable):
            status = await self._client.status()
            leaders = [shard.leader for shard in status.shards if shard.leader]
        return self._rng.choice(leaders or self._cluster.names)

    async def _next_confirmation(self) -> None:
        self._workload.confirmation.clear()
        try:
            await asyncio.wait_for(self._workload.confirmation.wait(), RECOVERY_S)
        except TimeoutError:
            raise AssertionError(f"no progress: nothing confirmed for {RECOVERY_S} s") from None

    async def _heal(self) -> None:
        cluster = self._cluster
        self._partitions.heal()
        self.disks.heal()
        for name in cluster.names:
            if name in cluster.processes:
                cluster.resume(name)
            else:
                cluster.start(name)
        await self._wait_until_ready()
        await self.surges.finish()
        self._check_memory()

    async def _wait_until_ready(self) -> None:
        self._cluster.check_running()
        await asyncio.to_thread(self._cluster.wait_until_ready)

    def _check_memory(self) -> None:
        self._cluster.read_peak_memory()
        peak_bytes = self._cluster.peak_memory_bytes
        assert peak_bytes < _MAX_MEMORY_BYTES, f"a node took {peak_bytes // MIB} MiB"

    def _kill(self, node: str) -> None:
        if node in self._cluster.processes:
            self._cluster.kill(node)

    def _kill_all(self, _: str) -> None:
        for node in self._cluster.names:
            self._kill(node)

    def _pause(self, node: str) -> None:
        if node in self._cluster.processes:
            self._cluster.pause(node)

    def _isolate(self, node: str) -> None:
        """Cut a node off from its peers. Clients still reach it, as they might a stale leader."""
        for peer in self._cluster.names:
            self._partitions.cut(node, peer)
            self._partitions.cut(peer, node)

    def _cut_outward(self, node: str) -> None:
        for other in [*self._cluster.names, CLIENTS]:
            self._partitions.cut(node, other)

    def _cut_inward(self, node: str) -> None:
        for peer in self._cluster.names:
            self._partitions.cut(peer, node)

    def _reset(self, node: str) -> None:
        self._partitions.reset(node)

    def _slow_disk(self, node: str) -> None:
        self.disks.slow_down(node, self._rng.choice([0.02, 0.1, 0.5]))

    def _delay_links(self, node: str) -> None:
        self._partitions.delay(node, self._rng.choice([0.02, 0.05, 0.15]))

    def _large_records(self, _: str) -> None:
        self.surges.start_large_records()

    def _burst_of_clients(self, _: str) -> None:
        self.surges.start_burst()


def in_shuffled_rounds(choices: Sequence[str], rng: random.Random) -> Iterator[str]:
    while True:
        yield from rng.sample(choices, len(choices))
