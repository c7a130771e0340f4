"""The other loads under which memory must stay bounded, and the bulk work that follows them."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import tenure
from tests.bench import machine
from tests.bench.backlog import MILLION, expect, fill, peak_memory_mib
from tests.bench.load import Load, Sizes, TrialError
from tests.bench.meter import Meter
from tests.bench.payloads import Progress, number_of, numbered
from tests.bench.results import Conditions, Sample
from tests.bench.systems.streams import for_each
from tests.bench.systems.tenure_driver import GROUP, scattered_id
from tests.bench.systems.tenure_nodes import TenureCluster

_HOUR_S = 3600
LONGEST_STEP_S = 180
_PREFETCH = 4000
_SMALL_BYTES = 32
_QUIET_CORES = 0.1
_QUIET_S = 0.25
"""How long the nodes must be quiet. The figure includes it."""
_LONGEST_CLEAN_UP_S = 30


def delayed(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    stream, count, meter = begin(cluster, sizes)
    fill(cluster, stream, (tenure.Outgoing(each, delay=_HOUR_S) for each in payloads_of(count)))
    # To reach a record behind them, the group has to deal with every one.
    cluster.client.publish(stream, b"due")
    due = cluster.client.poll(stream, GROUP, wait=LONGEST_STEP_S)
    cluster.client.complete_many(due)
    expect(cluster, stream, delayed=count, completed=1)

    bulk = Meter(cluster)
    cluster.client.purge(stream, GROUP, timeout=LONGEST_STEP_S)
    expect(cluster, stream, discarded=count, completed=1)
    yield _duration("purge", bulk, sizes.shrink_note)
    yield memory("memory-delayed", cluster, meter, sizes)


def dead(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    stream, count, meter = begin(cluster, sizes)
    fill(cluster, stream, payloads_of(count))
    settle_all(
        cluster, stream, count, lambda message: message.fail("it cannot be done", confirm=False)
    )
    expect(cluster, stream, dead=count)

    bulk = Meter(cluster)
    cluster.client.redrive_dead(stream, GROUP, all=True, timeout=LONGEST_STEP_S)
    expect(cluster, stream, ready=count)
    yield _duration("redrive", bulk, sizes.shrink_note)
    yield memory("memory-dead", cluster, meter, sizes)


def ids(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    stream, count, meter = begin(cluster, sizes)
    fill(cluster, stream, map(_with_id, payloads_of(count)))
    _check_first_id_is_known(cluster, stream)
    expect(cluster, stream, ready=count)

    bulk = Meter(cluster)
    cluster.client.delete_stream(stream, timeout=LONGEST_STEP_S)
    cut = "" if _falls_quiet(cluster) else f"still busy after {_LONGEST_CLEAN_UP_S} s"
    yield _duration("delete", bulk, "; ".join(filter(None, [sizes.shrink_note, cut])))
    yield memory("memory-ids", cluster, meter, sizes)


def id_writes(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """What a node writes for a small record, journal and all, in the first and fifth million."""
    stream, count, _ = begin(cluster, sizes)
    cluster.client.update_stream(stream, dedupe_window=_HOUR_S)
    items = map(_with_id, numbered(_SMALL_BYTES, Progress()))

    def publish(figure: str) -> Sample:
        meter, before = Meter(cluster), _written_bytes(cluster)
        fill(cluster, stream, itertools.islice(items, count))
        each_kb = (_written_bytes(cluster) - before) / count / 1000
        if not each_kb:
            raise TrialError("the file system does not count the bytes written")
        return Sample(figure, each_kb, meter.read(), sizes.shrink_note)

    yield publish("id-writes-1m")
    fill(cluster, stream, itertools.islice(items, 3 * count))
    yield publish("id-writes-5m")
    _check_first_id_is_known(cluster, stream)


def restart_with_ids(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    return _restart_one(cluster, sizes, "ids", lambda number: {"id": scattered_id(number)})


def restart_with_delays(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    return _restart_one(cluster, sizes, "delays", lambda number: {"delay": _HOUR_S + number / 100})


def _restart_one(
    cluster: TenureCluster, sizes: Sizes, kind: str, options: Callable[[int], dict[str, Any]]
) -> Iterator[Sample]:
    """One node's cold start, when each waiting record has the `options` for its number."""
    stream, count, _ = begin(cluster, sizes)
    cluster.client.update_stream(stream, dedupe_window=_HOUR_S)
    items = (
        tenure.Outgoing(payload, **options(number))
        for number, payload in enumerate(numbered(_SMALL_BYTES, Progress()))
    )
    nodes, name, filled = cluster.nodes, cluster.nodes.names[-1], 0
    for size, total in (("100k", count // 10), ("1m", count)):
        fill(cluster, stream, itertools.islice(items, total - filled))
        filled = total
        _falls_quiet(cluster)
        expect(cluster, stream, **{"delayed" if "delay" in options(0) else "ready": total})
        for _ in range(sizes.rounds):
            nodes.stop(name)
            machine.evict_from_page_cache(nodes.data_dir(name))
            began = time.monotonic()
            nodes.start(name)
            nodes.wait_until_ready(name)
            seconds = time.monotonic() - began
            yield Sample(f"restart-{kind}-{size}", seconds, Conditions(seconds), sizes.shrink_note)
            cluster.await_balance()


def streams(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """Each has a group and a waiting record."""
    meter = Meter(cluster)
    driver = cluster.new_queue(Load(streams=sizes.shrunk(10_000)))
    payload = bytes(driver.load.payload_bytes)
    cluster.run(lambda client: for_each(driver.streams, partial(client.publish, payload=payload)))
    if (waiting := cluster.unfinished(driver)) != len(driver.streams):
        raise TrialError(f"{len(driver.streams):,} streams hold {waiting:,} records")
    yield memory("memory-streams", cluster, meter, sizes)


def held(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    stream, count, meter = begin(cluster, sizes)
    cluster.client.publish(stream, b"held")
    cluster.client.poll(stream, GROUP, wait=LONGEST_STEP_S, lease=_HOUR_S)
    fill(cluster, stream, payloads_of(count))
    settle_all(cluster, stream, count, lambda message: message.complete(confirm=False))
    expect(cluster, stream, inflight=1, completed=count)
    yield memory("memory-held", cluster, meter, sizes)


def begin(cluster: TenureCluster, sizes: Sizes) -> tuple[str, int, Meter]:
    return cluster.new_queue(Load()).streams[0], sizes.shrunk(MILLION), Meter(cluster)


def payloads_of(count: int) -> Iterator[bytes]:
    return itertools.islice(numbered(Load().payload_bytes, Progress()), count)


def _with_id(payload: bytes) -> tenure.Outgoing:
    return tenure.Outgoing(payload, id=scattered_id(number_of(payload)))


def _check_first_id_is_known(cluster: TenureCluster, stream: str) -> None:
    if not cluster.client.publish(stream, b"again", id=scattered_id(0)).duplicate:
        raise TrialError("the first id was forgotten")


def _written_bytes(cluster: TenureCluster) -> float:
    return statistics.mean(map(machine.written_bytes, cluster.pids.values()))


def settle_all(
    cluster: TenureCluster,
    stream: str,
    count: int,
    settle: Callable[[tenure.Message], Awaitable[None]],
) -> None:
    async def consume(client: tenure.AsyncClient) -> None:
        async with (
            asyncio.timeout(LONGEST_STEP_S),
            client.consume(stream, GROUP, prefetch=_PREFETCH) as messages,
        ):
            for _ in range(count):
                await settle(await anext(messages))

    cluster.run(consume)


def _falls_quiet(cluster: TenureCluster) -> bool:
    """A deletion is answered at once and carried out later. Only CPU time shows when it ends."""
    deadline = time.monotonic() + _LONGEST_CLEAN_UP_S
    while time.monotonic() < deadline:
        meter = Meter(cluster)
        time.sleep(_QUIET_S)
        if max(meter.read().cpu_s.values()) < _QUIET_CORES * _QUIET_S:
            return True
    return False


def memory(figure: str, cluster: TenureCluster, meter: Meter, sizes: Sizes) -> Sample:
    return Sample(figure, peak_memory_mib(cluster), meter.read(), sizes.shrink_note)


def _duration(figure: str, meter: Meter, note: str) -> Sample:
    conditions = meter.read()
    return Sample(figure, conditions.seconds, conditions, note)
