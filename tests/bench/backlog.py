"""One backlog of ten million, which serves for memory, for restarts and for the drain."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from multiprocessing.sharedctypes import RawValue

import tenure
from tests.bench import machine, roles
from tests.bench.child import Child
from tests.bench.load import Load, Sizes, TrialError
from tests.bench.meter import Meter
from tests.bench.payloads import Progress, numbered
from tests.bench.results import Conditions, Sample
from tests.bench.systems.tenure_driver import GROUP, TenureDriver
from tests.bench.systems.tenure_nodes import TenureCluster

MILLION = 1_000_000
_BATCH = 1000
_BATCHES_AT_ONCE = 8
_DRAIN_TRIALS = 10
"""The drain may last this many times as long as an ordinary trial."""


def backlog(cluster: TenureCluster, sizes: Sizes, *, drain: bool = True) -> Iterator[Sample]:
    driver = cluster.new_queue(Load())
    stream, progress, peak_mib = driver.streams[0], Progress(), 0.0
    payloads = numbered(driver.load.payload_bytes, progress)
    for label, count in (("1m", sizes.shrunk(MILLION)), ("10m", sizes.shrunk(10 * MILLION))):
        cluster.await_balance()
        meter = Meter(cluster)
        fill(cluster, stream, itertools.islice(payloads, count - progress.sent))
        expect(cluster, stream, ready=count)
        peak_mib = max(peak_mib, peak_memory_mib(cluster))  # A restart resets the kernel's mark.
        yield Sample(f"memory-{label}", peak_mib, meter.read(), sizes.shrink_note)
        for _ in range(sizes.rounds):
            seconds = _restart(cluster, stream, count)
            yield Sample(f"restart-{label}", seconds, Conditions(seconds), sizes.shrink_note)
    if drain:
        drained = _drain(cluster, driver, count, sizes)
        yield drained
        yield Sample(
            "memory-drain", peak_memory_mib(cluster), drained.conditions, sizes.shrink_note
        )


def fill(cluster: TenureCluster, stream: str, items: Iterator[bytes | tenure.Outgoing]) -> None:
    async def send(client: tenure.AsyncClient) -> None:
        while batch := list(itertools.islice(items, _BATCH)):
            await client.publish_many(stream, batch)

    cluster.run(lambda client: asyncio.gather(*(send(client) for _ in range(_BATCHES_AT_ONCE))))


def expect(cluster: TenureCluster, stream: str, **counts: int) -> None:
    """Check that the group's records are in these states, and in no other."""
    expected = tenure.Ledger(published=sum(counts.values()), **counts)
    if (ledger := cluster.client.ledger(stream, GROUP)) != expected:
        raise TrialError(f"expected {expected}, found {ledger}")


def peak_memory_mib(cluster: TenureCluster) -> float:
    return max(map(machine.peak_memory_mib, cluster.pids.values()))


def _restart(cluster: TenureCluster, stream: str, ready: int) -> float:
    """Kill every node, and time a cold start until all are ready and the backlog is counted."""
    cluster.kill()
    machine.evict_from_page_cache(cluster.nodes.directory)
    began = time.monotonic()
    for name in cluster.nodes.names:
        cluster.nodes.start(name)
    cluster.nodes.wait_until_ready()
    expect(cluster, stream, ready=ready)
    return time.monotonic() - began


def _drain(cluster: TenureCluster, driver: TenureDriver, count: int, sizes: Sizes) -> Sample:
    """It follows a cold start, so the records come from the disk."""
    progress, stream = RawValue(Progress), driver.streams[0]
    longest_s = _DRAIN_TRIALS * sizes.seconds
    cluster.await_balance()
    with Child("consumer", roles.consume, driver, progress) as consumer:
        consumer.news()
        meter = Meter(cluster, consumer)
        consumer.cue()
        consumer.news()
        while progress.arrived < count and meter.elapsed_s() < longest_s:
            consumer.check()
            time.sleep(0.02)
        completed = cluster.client.ledger(stream, GROUP).completed
        conditions = meter.read()
        consumer.cue()
        received = consumer.news()
    # Records go out lowest offset first, so those that arrived must have no hole among them.
    received.check(max(received.distinct, completed))
    cut = f"stopped after {longest_s:g} s, at {received.distinct:,} of {count:,}"
    notes = [sizes.shrink_note, cut if received.distinct < count else ""]
    return Sample(
        "drain", completed / conditions.seconds, conditions, "; ".join(filter(None, notes))
    )
