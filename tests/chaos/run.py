"""One chaos run: real nodes behind relays, two workloads, faults, and a check of the history."""

import random
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tenure import AsyncClient
from tenure_proto.units import MIB
from tests.chaos.cluster import RelayedCluster
from tests.chaos.nemesis import Nemesis
from tests.chaos.replacement import ReplacingNemesis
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


async def run(directory: Path, seconds: float, nodes: int = 3, *, replace: bool = False) -> Verdict:
    verdict, rng = Verdict(), random.Random()
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(RelayedCluster(directory, nodes))
        clients = [
            await stack.enter_async_context(AsyncClient(cluster.address)) for _ in range(_CLIENTS)
        ]
        await declare(clients[0], _GROUPS, _SHARDS)
        workload = Workload(clients, _GROUPS, _PACE, rng)
        nemesis = (ReplacingNemesis if replace else Nemesis)(cluster, clients[0], workload, rng)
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
    logs = "".join(log.read_text() for log in directory.glob("*.log"))
    if "Traceback" in logs:
        verdict.problems.append("crashed: a node's log has a traceback")
    verdict.faults = nemesis.injected
    verdict.counts = workload.history.counts() | {
        "elections": logs.count("elected leader"),
        "transfers held up by a partition": cluster.partitions.held_back,
        "slow flushes": nemesis.disks.slow_flushes,
        "MiB of memory in a node at most": cluster.peak_memory_bytes // MIB,
        "changes of a group's members": logs.count("changing members"),
        "snapshots sent": logs.count("sending snapshot"),
        **nemesis.surges.counts,
        **pipeline.counts,
    }
    return verdict
