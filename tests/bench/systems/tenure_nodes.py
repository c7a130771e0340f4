"""Tenure nodes: three, on their defaults, unless a row asks for others."""

import contextlib
import itertools
import signal
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import uvloop

import tenure
from tenure_cluster.local import LocalCluster
from tests.bench import slow_flush
from tests.bench.load import Load, wait_until
from tests.bench.systems.contract import CeleryQueue
from tests.bench.systems.streams import for_each
from tests.bench.systems.tenure_driver import GROUP, TenureDriver, count_unfinished

T = TypeVar("T")

_BALANCE_TIMEOUT_S = 30


@contextlib.contextmanager
def running(
    directory: Path, *, flush_ms: int = 0, size: int = 3, shards: int = 0
) -> Iterator["TenureCluster"]:
    environment = slow_flush.environment(directory, flush_ms) if flush_ms else {}
    options = [f"--shards={shards}"] if shards else []
    with LocalCluster(directory, nodes=size, options=options, environment=environment) as nodes:
        cluster = TenureCluster(nodes)
        try:
            cluster.await_balance()
            if flush_ms:
                slow_flush.verify(cluster.client, flush_ms)
            yield cluster
        finally:
            cluster.kill()


class TenureCluster:
    def __init__(self, nodes: LocalCluster) -> None:
        self.version = f"Tenure {version('tenure')}"
        self.nodes = nodes
        self.client = tenure.Client(nodes.address)
        self._names = (f"jobs-{number}" for number in itertools.count())

    @property
    def pids(self) -> dict[str, int]:
        return {name: process.pid for name, process in sorted(self.nodes.processes.items())}

    def new_queue(self, load: Load) -> TenureDriver:
        streams = list(itertools.islice(self._names, load.streams))
        group = {"group": GROUP, "ordered": bool(load.keys) and not load.fair}
        group |= {"fair": True} if load.fair else {}
        self.run(lambda client: for_each(streams, partial(client.declare_group, **group)))
        (shard_id,) = self.client.declare_stream(streams[0]).shard_ids
        leaders = {shard.id: shard.leader for shard in self.client.status().shards}
        driver = TenureDriver(load, leaders[shard_id], self.nodes.address, streams)
        while load.hand_on and not driver.next_stage:
            name = self.client.declare_group(next(self._names), GROUP).stream
            if self.client.declare_stream(name).shard_ids != (shard_id,):
                driver.next_stage = [name]
        return driver

    def new_celery_queue(self) -> CeleryQueue:
        name = next(self._names)
        settings = {
            "broker_url": ";".join(f"tenure://{each}" for each in self.nodes.addresses.values()),
            "broker_transport": "tenure.contrib.celery:Transport",
        }
        driver = TenureDriver(Load(), "", self.nodes.address, [f"celery.queue.{name}"])
        return CeleryQueue(name, {}, settings, driver)

    def unfinished(self, driver: TenureDriver) -> int:
        return self.run(lambda client: count_unfinished(client, driver.streams + driver.next_stage))

    def terms(self) -> int:
        return sum(shard.term for shard in _raft_groups(self.client.status()))

    def signal(self, node: str, number: signal.Signals) -> None:
        self.nodes.processes[node].send_signal(number)

    def run(self, work: Callable[[tenure.AsyncClient], Awaitable[T]]) -> T:
        """For untimed work that takes many calls at once."""

        async def connected() -> T:
            async with tenure.AsyncClient(self.nodes.address) as client:
                return await work(client)

        return uvloop.run(connected())

    def await_balance(self) -> None:
        """Wait until each shard has its preferred leader, or a handover would count against us."""
        wait_until(self._is_balanced, _BALANCE_TIMEOUT_S, "not all preferred leaders lead")

    def kill(self) -> None:
        self.client.close(timeout=0)
        for name in list(self.nodes.processes):
            self.nodes.kill(name)

    def _is_balanced(self) -> bool:
        status = self.client.status()
        groups = _raft_groups(status)
        return not status.moves and all(each.leader == each.preferred_leader for each in groups)


def _raft_groups(status: tenure.Status) -> list[tenure.ShardStatus]:
    return [status.catalog, *status.shards]
