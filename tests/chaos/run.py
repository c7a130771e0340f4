"""One chaos run: node processes behind relays, the public client, a storm and a verdict."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tenure import AsyncClient
from tenure_cluster.local import LocalCluster, free_ports
from tests.chaos.relays import Relays
from tests.chaos.storm import Storm
from tests.sim.checks import violations
from tests.sim.history import Group, History
from tests.sim.workload import Pace, Workload, declare

_GROUPS = [Group("hasty", ordered=False, lease_s=2), Group("ordered", ordered=True, lease_s=43_200)]
_PACE = Pace(pause_s=0.2, batch=40, keys=200, lapses=0.005)
_CLIENTS = 2
_SHARDS = 2
_PATIENCE_S = 180.0


@dataclass
class Verdict:
    faults: Counter[str] = field(default_factory=Counter)
    counts: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def judge(self, history: History) -> None:
        self.problems += violations(history)
        if not history.counts()["confirmed records"]:
            self.problems.append("idle: no publish was confirmed, so the run shows nothing")


class _RelayedCluster(LocalCluster):
    """Each node gives its relay's address as its own, and listens on another port."""

    def __init__(self, directory: Path, nodes: int) -> None:
        ports = free_ports(2 * nodes)
        super().__init__(directory, nodes=nodes, ports=ports[:nodes])
        self.real_ports = dict(zip(self.names, ports[nodes:], strict=True))

    def start(self, name: str) -> None:
        self._options = ["--listen", f"127.0.0.1:{self.real_ports[name]}"]
        super().start(name)


@asynccontextmanager
async def relayed_cluster(
    directory: Path, nodes: int = 3
) -> AsyncIterator[tuple[LocalCluster, Relays]]:
    cluster = _RelayedCluster(directory, nodes)
    relays = Relays(cluster.addresses)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(relays.close)
        for name, port in cluster.real_ports.items():
            await relays.open(name, port)
        # Both wait for the nodes, which need this loop to run their relays.
        stack.push_async_callback(asyncio.to_thread, cluster.close)
        await asyncio.to_thread(cluster.__enter__)
        yield cluster, relays


async def run(directory: Path, seconds: float, nodes: int = 3) -> Verdict:
    verdict, rng = Verdict(), random.Random()
    async with AsyncExitStack() as stack:
        cluster, relays = await stack.enter_async_context(relayed_cluster(directory, nodes))
        clients = [
            await stack.enter_async_context(AsyncClient(cluster.address)) for _ in range(_CLIENTS)
        ]
        await declare(clients[0], _GROUPS, _SHARDS)
        workload = Workload(clients, _GROUPS, _PACE, rng)
        storm = Storm(cluster, relays, clients[0], workload, rng)
        try:
            await workload.run(partial(storm.blow, seconds), _PATIENCE_S)
        except* Exception as errors:
            verdict.problems += map(repr, errors.exceptions)
    if not verdict.problems:
        verdict.judge(workload.history)
    logs = "".join(cluster.log_file(name).read_text() for name in cluster.names)
    if "Traceback" in logs:
        verdict.problems.append("crashed: a node's log has a traceback")
    verdict.faults = storm.injected
    verdict.counts = workload.history.counts() | {
        "elections": logs.count("elected leader"),
        "transfers held up by a partition": relays.held_back,
    }
    return verdict
