"""The loads with control over jobs under which memory must stay bounded, and fairness must hold."""

from collections.abc import Iterator
from functools import partial

import tenure
from tests.bench.backlog import expect, fill
from tests.bench.load import Sizes, TrialError, wait_until
from tests.bench.meter import Meter
from tests.bench.results import Sample
from tests.bench.scale import LONGEST_STEP_S, begin, memory, payloads_of, settle_all
from tests.bench.systems.streams import for_each
from tests.bench.systems.tenure_driver import GROUP
from tests.bench.systems.tenure_nodes import TenureCluster

_TENANTS = 10


def keys(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """Each record has a key of its own. All wait at once, and are then run."""
    stream, count, meter = begin(cluster, sizes)
    cluster.client.update_group(stream, GROUP, fair=True, max_per_key=1)
    numbered = enumerate(payloads_of(count))
    fill(cluster, stream, (tenure.Outgoing(each, key=str(number)) for number, each in numbered))
    settle_all(cluster, stream, count, lambda message: message.complete(confirm=False))
    expect(cluster, stream, completed=count)
    yield memory("memory-keys", cluster, meter, sizes)


def results(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    stream, count, meter = begin(cluster, sizes)
    first = cluster.client.publish(stream, b"first")
    fill(cluster, stream, payloads_of(count - 1))
    settle_all(cluster, stream, count, lambda job: job.complete(result=job.payload, confirm=False))
    expect(cluster, stream, completed=count)
    if cluster.client.result(stream, GROUP, first) != b"first":
        raise TrialError("the first result was lost")
    yield memory("memory-results", cluster, meter, sizes)


def expiring(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """No two neighbours expire together, so each record is tracked by itself."""
    stream, count, meter = begin(cluster, sizes)
    wait_s, numbered = sizes.shrunk(30), enumerate(payloads_of(count))
    records = (tenure.Outgoing(each, expires=wait_s + at % 1000 / 1000) for at, each in numbered)
    fill(cluster, stream, records)
    ledger = partial(cluster.client.ledger, stream, GROUP)
    wait_until(lambda: ledger().expired == count, LONGEST_STEP_S, "not all have expired")
    yield memory("memory-expiring", cluster, meter, sizes)


def schedules(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    stream, _, meter = begin(cluster, sizes)
    names = [f"schedule-{number}" for number in range(sizes.shrunk(10_000))]
    options = {"stream": stream, "every": sizes.shrunk(10)}
    cluster.run(lambda client: for_each(names, partial(client.declare_schedule, **options)))
    listed = cluster.client.schedules
    wait_until(lambda: all(each.last_at for each in listed()), LONGEST_STEP_S, "not all have fired")
    yield memory("memory-schedules", cluster, meter, sizes)


def tenants(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """Ten tenants have each published a long run of jobs, when another publishes one."""
    stream, count, meter = begin(cluster, sizes)
    client, count = cluster.client, max(count // 10, 3 * _TENANTS)
    client.update_group(stream, GROUP, fair=True)
    numbered = enumerate(payloads_of(count))
    records = (tenure.Outgoing(each, key=str(at * _TENANTS // count)) for at, each in numbered)
    fill(cluster, stream, records)
    client.complete_many(client.poll(stream, GROUP, limit=_TENANTS + 3, wait=LONGEST_STEP_S))
    client.publish(stream, b"first", key="new")
    before = 0
    while (job := client.poll(stream, GROUP, wait=LONGEST_STEP_S)[0]).key != "new":
        job.complete()
        before += 1
    job.complete()
    yield Sample("new-tenant", before, meter.read(), sizes.shrink_note)

    left, meter = client.ledger(stream, GROUP).ready, Meter(cluster)
    settle_all(cluster, stream, left, lambda message: message.complete(confirm=False))
    expect(cluster, stream, completed=count + 1)
    conditions = meter.read()
    yield Sample("drain-fair", left / conditions.seconds, conditions, sizes.shrink_note)
