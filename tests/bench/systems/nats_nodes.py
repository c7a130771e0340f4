"""Three NATS servers with JetStream."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

from nats.js.api import AckPolicy, ConsumerConfig, RetentionPolicy, StorageType

from tenure_cluster.local import free_ports
from tests.bench.load import Load, Pace, TrialError
from tests.bench.systems import NATS_SERVER
from tests.bench.systems.nats_driver import CONSUMER, NatsDriver, connected, count_messages, pulls
from tests.bench.systems.servers import NODES, Servers
from tests.bench.systems.streams import for_each

_FORMING_TIMEOUT_S = 0.5
_DECLARED_AT_ONCE = 50
_REDELIVER_AFTER_FAULT_S = 2


@contextlib.contextmanager
def running(directory: Path, *, flush: bool = False) -> Iterator["NatsCluster"]:
    with NatsCluster(directory) as cluster:
        cluster.start(flush)
        yield cluster


class NatsCluster(Servers):
    def start(self, flush: bool) -> None:
        addresses = [f"127.0.0.1:{port}" for port in free_ports(2 * len(NODES))]
        listens, routes = addresses[::2], addresses[1::2]
        self._urls = {node: f"nats://{at}" for node, at in zip(NODES, listens, strict=True)}
        self._names = (f"jobs-{number}" for number in itertools.count())
        for node, listen, route in zip(NODES, listens, routes, strict=True):
            storage = {"store_dir": str(self.directory / node)}
            others = [f"nats://{other}" for other in routes if other != route]
            settings = {
                "server_name": node,
                "listen": listen,
                "jetstream": storage | ({"sync_interval": "always"} if flush else {}),
                "cluster": {"name": "bench", "listen": route, "routes": others},
            }
            config = self.directory / f"{node}.conf"
            config.write_text(json.dumps(settings, indent=1))
            self._start(node, [NATS_SERVER, "--config", config])
        self.version = f"NATS {self._once_ready(self._formed)} with nats-py {version('nats-py')}"

    def new_queue(self, load: Load) -> NatsDriver:
        streams = list(itertools.islice(self._names, load.streams))
        declare = partial(self._declare, load=load)
        for start in range(0, len(streams), _DECLARED_AT_ONCE):
            some = streams[start : start + _DECLARED_AT_ONCE]
            (leader, dispenser), *_ = self._once_ready(partial(for_each, some, declare))
        if load.pace is Pace.STEADY:
            # The leader is about to fail, and the kindest place for a client is elsewhere.
            survivor = self._urls[next(node for node in NODES if node != leader)]
            return NatsDriver(load, leader, streams, survivor, survivor)
        return NatsDriver(load, leader, streams, self._urls[leader], self._urls[dispenser])

    def unfinished(self, driver: NatsDriver) -> int:
        async def count() -> int:
            async with connected(driver.producer_url) as connection:
                return await count_messages(connection.jetstream(), driver.streams)

        return self._once_ready(count)

    async def _formed(self) -> str:
        for url in self._urls.values():
            async with connected(url) as connection:
                await connection.jetstream(timeout=_FORMING_TIMEOUT_S).streams_info()
                found = connection.connected_server_version
        return f"{found.major}.{found.minor}.{found.patch}"

    async def _declare(self, stream: str, load: Load) -> tuple[str, str]:
        """Returns the leaders of the stream and of its consumer, which elect apart."""
        consumer = ConsumerConfig(
            durable_name=CONSUMER,
            ack_policy=AckPolicy.EXPLICIT,
            # The fetches bound the window. A limit here would make them wait for replicated acks.
            max_ack_pending=-1,
            ack_wait=_REDELIVER_AFTER_FAULT_S if load.pace is Pace.STEADY else None,
            deliver_subject=None if pulls(load) else f"deliver.{stream}",
        )
        async with connected(self._urls[NODES[0]]) as connection:
            jetstream = connection.jetstream()
            await jetstream.add_stream(
                name=stream,
                num_replicas=len(NODES),
                storage=StorageType.FILE,
                retention=RetentionPolicy.WORK_QUEUE,
            )
            dispensers = (await jetstream.add_consumer(stream, consumer)).cluster
            holders = (await jetstream.stream_info(stream)).cluster
        if not (holders.leader and dispensers.leader and all(r.current for r in holders.replicas)):
            raise TrialError(f"the replicas of {stream} are not all current")
        return holders.leader, dispensers.leader
