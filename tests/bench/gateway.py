"""One gateway in front of the three nodes: its rate of publishes, and the cost of waiting polls."""

import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import uvloop

import tenure
from tests.bench import http_load, machine
from tests.bench.backlog import expect, peak_memory_mib
from tests.bench.child import Child
from tests.bench.load import Load, Sizes, TrialError, wait_until
from tests.bench.meter import Meter
from tests.bench.results import Conditions, Sample
from tests.bench.scale import LONGEST_STEP_S
from tests.bench.systems.tenure_nodes import TenureCluster

RATE_FIGURES = ("http-bare", "http-unread", "http")
POLL_FIGURES = ("memory", "cpu", "node-memory", "node-cpu", "publish", "served")
_CONNECTIONS = 64
_POLLS = 2000


class _Server(NamedTuple):
    name: str
    pid: int
    port: int


def publishes(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """Single publishes a second. The bare routes are measured just before, in every round."""
    (stream,) = cluster.new_queue(Load()).streams
    with _serving("bare", "tests.bench.bare_route") as bare:
        yield _flood("http-bare", bare, stream, cluster, sizes)[0]
        yield _flood("http-unread", bare, "unread", cluster, sizes)[0]
    with running_gateway(cluster) as gateway:
        sample, confirmed = _flood("http", gateway, stream, cluster, sizes)
    expect(cluster, stream, ready=confirmed)
    yield sample


def waiting_polls(row: str, groups: int, cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """The polls are shared out among `groups`, each on a stream of its own."""
    streams = cluster.new_queue(Load(streams=sizes.shrunk(groups))).streams
    polled = streams * (sizes.shrunk(_POLLS) // len(streams))
    for _ in range(sizes.rounds):
        with running_gateway(cluster) as gateway:
            figures = list(_hold_polls(gateway, polled, cluster, sizes))
        for name, (value, conditions) in zip(POLL_FIGURES, figures, strict=True):
            yield Sample(f"{row}-{name}", value, conditions, sizes.shrink_note)


def _flood(
    figure: str, server: _Server, stream: str, cluster: TenureCluster, sizes: Sizes
) -> tuple[Sample, int]:
    load = server.port, http_load.one_record(stream), _CONNECTIONS, sizes.seconds
    with Child("callers", http_load.flood, *load) as callers:
        warm_ups = callers.news()
        meter = Meter(cluster, server, callers)
        callers.cue()
        count = callers.news()
        conditions = meter.read()
    return Sample(figure, count / conditions.seconds, conditions), warm_ups + count


def _hold_polls(
    gateway: _Server, polled: list[str], cluster: TenureCluster, sizes: Sizes
) -> Iterator[tuple[float, Conditions]]:
    """Yield the `POLL_FIGURES`."""
    with Child("pollers", http_load.poll_each, gateway.port, polled) as pollers:
        pollers.news()
        _await_consumers(cluster, len(polled))
        time.sleep(sizes.seconds / 3)  # What the set-up left to write is not idling.
        meter = Meter(cluster, gateway)
        time.sleep(sizes.seconds)
        idle = meter.read()

        meter, request = Meter(cluster, gateway), http_load.one_record("unpolled")
        times_s = uvloop.run(http_load.time_each(gateway.port, request, sizes.seconds / 3))
        publishing = meter.read()

        meter = Meter(cluster, gateway)
        cluster.run(lambda client: _publish_one_each(client, polled))
        given = pollers.news()
        serving = meter.read()
    if sorted(given) != sorted([str(number)] for number in range(len(polled))):
        raise TrialError("the polls did not get one job each, every job once")
    yield machine.peak_memory_mib(gateway.pid), idle
    yield 100 * idle.cpu_s[gateway.name] / idle.seconds, idle
    yield peak_memory_mib(cluster), idle
    yield 100 * max(idle.cpu_s[node] for node in cluster.pids) / idle.seconds, idle
    yield 1000 * statistics.median(times_s), publishing
    yield serving.seconds, serving


def _await_consumers(cluster: TenureCluster, count: int) -> None:
    def all_wait() -> bool:
        return sum(each.consumers for each in cluster.client.ledgers().values()) == count

    wait_until(all_wait, LONGEST_STEP_S, f"not all {count:,} polls wait at the nodes", pause_s=0.5)


async def _publish_one_each(client: tenure.AsyncClient, polled: list[str]) -> None:
    await asyncio.gather(*map(client.publish, polled, map(str, range(len(polled)))))


def running_gateway(cluster: TenureCluster) -> contextlib.AbstractContextManager[_Server]:
    options = f"--address={cluster.nodes.address}", "--listen=127.0.0.1:0", "--stop-with-parent"
    return _serving("gateway", "tenure._cli", "web", *options)


@contextlib.contextmanager
def _serving(name: str, *module_and_arguments: str) -> Iterator[_Server]:
    with subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            if not (announced := process.stdout.readline()):
                raise TrialError(f"the {name} server did not start")
            yield _Server(name, process.pid, int(announced.rpartition(":")[2]))
        finally:
            process.kill()
