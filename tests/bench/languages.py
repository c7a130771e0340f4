"""The clients of other languages, through the drivers of the conformance suite."""

import atexit
import contextlib
import functools
import shutil
import tempfile
import time
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path

from tests.bench.gateway import running_gateway
from tests.bench.load import Load, Sizes, TrialError
from tests.bench.meter import Meter, Process
from tests.bench.payloads import filler
from tests.bench.results import Conditions, Sample
from tests.bench.systems.tenure_driver import BATCHES_PER_WINDOW, GROUP
from tests.bench.systems.tenure_nodes import TenureCluster
from tests.bench.trial import PATIENCE_S
from tests.conformance import languages
from tests.conformance.driver import Driver

TOOLCHAINS = {"rust": "cargo", "go": "go", "typescript": "tsc", "csharp": "dotnet"}
_WARM_UP_S = 1.0
"""For the sake of compilers that work at run time."""
_POLL_S = 0.002


def missing(name: str) -> str | None:
    return None if shutil.which(TOOLCHAINS[name]) else f"{TOOLCHAINS[name]} is not on the PATH"


def rate(name: str, cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """A gRPC client has the load of the plain row, and an HTTP client that of the batch row."""
    with contextlib.ExitStack() as running:
        window, batch = Load().window, 1
        environment, metered = {"TENURE_ADDRESS": cluster.nodes.address}, []
        if languages.load(name).over_http:
            window, batch = sizes.wide_window, sizes.wide_window // BATCHES_PER_WINDOW
            gateway = running.enter_context(running_gateway(cluster))
            environment, metered = {"TENURE_URL": f"http://127.0.0.1:{gateway.port}"}, [gateway]
        producer = running.enter_context(Driver(_build(name), environment))
        consumer = running.enter_context(Driver(_build(name), environment))
        metered += [Process("producer", producer.process.pid)]
        metered += [Process("consumer", consumer.process.pid)]
        trial = functools.partial(_trial, cluster, producer, consumer, metered, window, batch)
        trial(min(_WARM_UP_S, sizes.seconds))
        count, conditions = trial(sizes.seconds)
    yield Sample(name, count / conditions.seconds, conditions)


def _trial(
    cluster: TenureCluster,
    producer: Driver,
    consumer: Driver,
    metered: list[Process],
    window: int,
    batch: int,
    seconds: float,
) -> tuple[int, Conditions]:
    (stream,) = cluster.new_queue(Load()).streams
    payloads = {"filler": b64encode(filler(Load().payload_bytes)).decode(), "batch": batch}
    messages = consumer.consume(stream, GROUP, prefetch=window)
    draining = consumer.start("drain", source=messages.handle, **payloads)
    meter = Meter(cluster, *metered)
    pace = {"duration_ms": round(seconds * 1000), "senders": window // batch}
    sent = producer.start("flood", stream=stream, **pace, **payloads).wait()
    give_up_at = time.monotonic() + PATIENCE_S
    while (completed := cluster.client.ledger(stream, GROUP).completed) < sent:
        if time.monotonic() > give_up_at:
            raise TrialError(f"only {completed:,} of {sent:,} messages were completed")
        # Each look at the ledger costs the nodes CPU, so they are few until the end is near.
        left_s = meter.elapsed_s() * (sent - completed) / sent
        time.sleep(max(left_s / 4, _POLL_S))
    conditions = meter.read()
    messages.close()
    if (arrived := draining.wait()) != {"distinct": sent, "damaged": 0}:
        raise TrialError(f"{sent:,} messages were sent, but these arrived: {arrived}")
    return sent, conditions


@functools.cache
def _build(name: str) -> list[str]:
    language = languages.load(name)
    out = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, out)
    return language.build_driver(language.source, out, optimized=True)
