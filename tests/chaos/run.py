"""One chaos run: real nodes behind relays, two workloads, faults, and a check of the history."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tenure import AsyncClient
from tenure_cluster.local import LocalCluster, free_ports
from tenure_proto.units import MIB
from tests.chaos import disks
from tests.chaos.nemesis import Nemesis
from tests.chaos.partitions import Partitions
from tests.cluster.pipeline import Pipeline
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
    """Each node advertises its relay's address, and listens on another port."""

    def __init__(self, directory: Path, nodes: int) -> None:
        ports = free_ports(2 * nodes)
        super().__init__(directory, nodes=nodes, ports=ports[:nodes], environment=disks.ENVIRONMENT)
        self.real_ports = dict(zip(self.names, ports[nodes:], strict=True))

    def start(self, name: str, *options: str) -> None:
        super().start(name, f"--listen=127.0.0.1:{self.real_ports[name]}", *options)


@contextmanager
def relayed_cluster(directory: Path, nodes: int = 3) -> Iterator[tuple[LocalCluster, Partitions]]:
    cluster = _RelayedCluster(directory, nodes)
    partitions = Partitions(cluster.addresses)
    with closing(partitions):
        for name, port in cluster.real_ports.items():
            partitions.relay(name, port)
        with cluster:
            yield cluster, partitions


async def run(directory: Path, seconds: float, nodes: int = 3) -> Verdict:
    verdict, rng = Verdict(), random.Random()
    async with AsyncExitStack() as stack:
        cluster, partitions = stack.enter_context(relayed_cluster(directory, nodes))
        clients = [
            await stack.enter_async_context(AsyncClient(cluster.address)) for _ in range(_CLIENTS)
        ]
        await declare(clients[0], _GROUPS, _SHARDS)
        workload = Workload(clients, _GROUPS, _PACE, rng)
        nemesis = Nemesis(cluster, partitions, clients[0], workload, rng)
        pipeline = Pipeline(await stack.enter_async_context(AsyncClient(cluster.address)))
        await pipeline.declare()
        try:
            async with pipeline.running():
                await workload.run(partial(nemesis.run, seconds), _PATIENCE_S)
            verdict.problems += await pipeline.problems()
        except* Exception as errors:
            verdict.problems += map(repr, errors.exceptions)
    if not verdict.problems:
        verdict.judge(workload.history)
    logs = "".join(cluster.log_file(name).read_text() for name in cluster.names)
    if "Traceback" in logs:
        verdict.problems.append("crashed: a node's log has a traceback")
    verdict.faults = nemesis.injected
    verdict.counts = workload.history.counts() | {
        "elections": logs.count("elected leader"),
        "transfers held up by a partition": partitions.held_back,
        "slow flushes": nemesis.disks.slow_flushes,
        "MiB of memory in a node at most": nemesis.peak_memory_bytes // MIB,
        **nemesis.surges.counts,
        **pipeline.counts,
    }
    return verdict
