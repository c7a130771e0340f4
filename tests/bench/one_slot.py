"""How fast a worker with one slot runs jobs that do nothing, from a backlog."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

import tenure
from tests.bench.backlog import expect, fill
from tests.bench.child import Child, Parent
from tests.bench.load import Load, Sizes
from tests.bench.meter import Meter
from tests.bench.results import Sample
from tests.bench.systems.tenure_driver import GROUP
from tests.bench.systems.tenure_nodes import TenureCluster

_POLL_S = 0.05


class _Variant(NamedTuple):
    prefetch: int
    is_task: bool
    jobs_per_second: int
    """A guess, from which the backlog is sized."""


_VARIANTS = {
    "one-slot": _Variant(prefetch=0, is_task=False, jobs_per_second=400),
    "prefetch": _Variant(prefetch=100, is_task=False, jobs_per_second=20_000),
    "prefetch-task": _Variant(prefetch=100, is_task=True, jobs_per_second=10_000),
}
FIGURES = tuple(_VARIANTS)


def measure(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    for figure, variant in _VARIANTS.items():
        [stream] = cluster.new_queue(Load()).streams
        count = sizes.shrunk(round(variant.jobs_per_second * sizes.seconds))
        fill(cluster, stream, (tenure.Outgoing(json={"number": at}) for at in range(count)))
        with Child("worker", _work, cluster.nodes.address, stream, variant, count) as worker:
            worker.news()
            meter = Meter(cluster, worker)
            worker.cue()
            seconds, conditions = worker.news(), meter.read()
        expect(cluster, stream, completed=count)
        yield Sample(figure, count / seconds, conditions, sizes.shrink_note)


async def _work(parent: Parent, address: str, stream: str, variant: _Variant, count: int) -> None:
    """Tell how long it took from the worker's start until all were completed."""
    app = tenure.Worker(address)

    def double(number: int) -> int:
        return 2 * number

    if variant.is_task:
        app.task(stream=stream, prefetch=variant.prefetch)(double)
    else:
        app.handler(stream, GROUP, prefetch=variant.prefetch)(lambda message: None)
    parent.tell()
    await parent.cue()
    async with tenure.AsyncClient(address) as client, app.running():
        began_at = time.monotonic()
        while (await client.ledger(stream, GROUP)).completed < count:
            await asyncio.sleep(_POLL_S)
        parent.tell(time.monotonic() - began_at)
        await parent.cue()
