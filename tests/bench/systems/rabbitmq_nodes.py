"""Three RabbitMQ nodes, and quorum queues on them."""

import contextlib
import itertools
import os
import secrets
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

from tenure_cluster.local import free_ports
from tests.bench.load import Load, Pace, TrialError
from tests.bench.systems import RABBITMQ_SERVER
from tests.bench.systems.contract import CeleryQueue
from tests.bench.systems.rabbitmq_driver import RabbitDriver, connected, ready_messages
from tests.bench.systems.servers import NODES, Servers

_LEADER, _FOLLOWER = NODES[:2]
_QUORUM_QUEUE = {
    "x-queue-type": "quorum",
    "x-quorum-initial-group-size": len(NODES),
    "x-queue-leader-locator": "client-local",
}


@contextlib.contextmanager
def running(directory: Path) -> Iterator["RabbitCluster"]:
    with RabbitCluster(directory) as cluster:
        cluster.start()
        yield cluster


class RabbitCluster(Servers):
    def start(self) -> None:
        epmd_port, *ports = free_ports(1 + 2 * len(NODES))
        self._urls: dict[str, str] = {}
        self._names = (f"jobs-{number}" for number in itertools.count())
        cookie = self.directory / ".erlang.cookie"
        cookie.touch(0o600)
        cookie.write_text(secrets.token_hex())
        (self.directory / "plugins").write_text("[].")
        # Left to itself, Erlang would start a port mapper that listens everywhere and never ends.
        mapper = {"ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": epmd_port}
        self._start("epmd", [RABBITMQ_SERVER.with_name("epmd")], mapper)
        for node, port, peer_port in zip(NODES, ports[::2], ports[1::2], strict=True):
            self._urls[node] = f"amqp://127.0.0.1:{port}"
            self._start(node, [RABBITMQ_SERVER], mapper | self._configure(node, port, peer_port))
        found = [self._once_ready(partial(_server_version, url)) for url in self._urls.values()]
        self.version = f"RabbitMQ {found[0]} with aio-pika {version('aio-pika')}"

    def new_queue(self, load: Load) -> RabbitDriver:
        queues = list(itertools.islice(self._names, load.streams))
        for queue in queues:
            self._once_ready(partial(self._declare, queue))
        # When the leader is about to fail, the kindest place for a client is elsewhere.
        node = _FOLLOWER if load.pace is Pace.STEADY else _LEADER
        return RabbitDriver(load, _LEADER, queues, self._urls[node])

    def new_celery_queue(self) -> CeleryQueue:
        driver = self.new_queue(Load())
        settings = {"broker_url": driver.url, "broker_transport_options": {"confirm_publish": True}}
        return CeleryQueue(driver.queues[0], _QUORUM_QUEUE, settings, driver)

    def unfinished(self, driver: RabbitDriver) -> int:
        """What a consumer leaves unacknowledged is ready again, so this counts it too."""

        async def count() -> int:
            async with connected(driver.url) as channel:
                return await ready_messages(channel, driver.queues)

        return self._once_ready(count)

    async def _declare(self, queue: str) -> None:
        async with connected(self._urls[_LEADER]) as channel:
            await channel.queue_declare(queue, durable=True, arguments=_QUORUM_QUEUE)
        # Nodes that had not joined up would run a queue of one replica, and say nothing.
        for node in NODES:
            if not self._holds_replica(node, queue):
                raise TrialError(f"node {node} has no replica of {queue}")

    def _holds_replica(self, node: str, queue: str) -> bool:
        configs = (self.directory / node).glob("*/quorum/*/*/config")
        newest_first = sorted(configs, key=os.path.getmtime, reverse=True)
        return any(f'<<"{queue}">>' in config.read_text() for config in newest_first)

    def _configure(self, node: str, port: int, peer_port: int) -> dict[str, object]:
        """Write a node's settings, and return its environment."""
        settings = {
            "listeners.tcp.default": f"127.0.0.1:{port}",
            "distribution.listener.interface": "127.0.0.1",
            "cluster_formation.peer_discovery_backend": "classic_config",
            **{
                f"cluster_formation.classic_config.nodes.{number}": f"{name}@localhost"
                for number, name in enumerate(NODES, 1)
            },
        }
        config = self.directory / f"{node}.conf"
        config.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        return {
            "HOME": self.directory,
            "PATH": f"{RABBITMQ_SERVER.parent}{os.pathsep}{os.environ['PATH']}",
            "RABBITMQ_NODENAME": f"{node}@localhost",
            "RABBITMQ_CONFIG_FILE": config,
            "RABBITMQ_DIST_PORT": peer_port,
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "RABBITMQ_MNESIA_BASE": self.directory / node,
            "RABBITMQ_LOG_BASE": self.directory / node,
            "RABBITMQ_LOGS": "-",
            "ERL_CRASH_DUMP": self.directory / f"{node}.dump",
            # By default each node pins its schedulers, and all three would pick the same cores.
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            # A scheduler that spins for work takes a shared core from the nodes that have some.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            # The start script then becomes the node, so that a signal reaches the node itself.
            "RUNNING_UNDER_SYSTEMD": "true",
        }


async def _server_version(url: str) -> str:
    async with connected(url) as channel:
        return str(channel.connection.server_properties["version"])
