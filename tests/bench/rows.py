"""What is run, in the order of a turn. `--only` takes these names."""

import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tests.bench import (
    celery_rate,
    gateway,
    growth,
    job_scale,
    languages,
    measures,
    one_slot,
    scale,
    slow_flush,
)
from tests.bench.backlog import backlog
from tests.bench.load import Load, Sizes
from tests.bench.results import Sample
from tests.bench.systems import SYSTEMS, TENURE
from tests.bench.systems.contract import Cluster

_EVERY_SYSTEM = tuple(SYSTEMS)
_WITHOUT_FLUSHING_NATS = (TENURE, "nats", "rabbitmq")
"""For rows that take NATS long, and in which flushing could only make it slower."""
_BACKLOG_FIGURES = ("memory-1m", "restart-1m", "memory-10m", "restart-10m")


@dataclass(frozen=True)
class Row:
    measure: Callable[[Cluster, Sizes], Iterator[Sample]]
    figures: tuple[str, ...]
    systems: tuple[str, ...] = (TENURE,)
    once: bool = False
    """Too long to repeat. It runs after the rounds, on a cluster of its own."""
    spoils: bool = False
    """The next row needs a new cluster."""
    options: Mapping[str, object] = field(default_factory=dict)
    """A row with options for the cluster gets one of its own."""
    missing: Callable[[], str | None] = lambda: None

    @property
    def alone(self) -> bool:
        return self.once or bool(self.options)


def _rate(figure: str, load: Load, *, wide: bool = False, **row: object) -> Row:
    def measure(cluster: Cluster, sizes: Sizes) -> Iterator[Sample]:
        sized = replace(load, window=sizes.wide_window) if wide else load
        return measures.rate(figure, sized, cluster, sizes)

    return Row(measure, (figure,), **row)


def _gap(
    figure: str, fault: signal.Signals, systems: tuple[str, ...] = _WITHOUT_FLUSHING_NATS
) -> Row:
    return Row(partial(measures.gap, figure, fault), (figure,), systems, spoils=True)


def _polls(row: str, groups: int) -> Row:
    figures = tuple(f"{row}-{name}" for name in gateway.POLL_FIGURES)
    return Row(partial(gateway.waiting_polls, row, groups), figures, once=True)


def _shards(count: int) -> Row:
    row = f"shards-{count}"
    figures = tuple(f"{row}-{name}" for name in growth.SHARD_FIGURES)
    return Row(partial(growth.shards, row), figures, options={"shards": count})


def _language(name: str) -> Row:
    return Row(partial(languages.rate, name), (name,), missing=partial(languages.missing, name))


def _on_cloud_disk(cluster: Cluster, sizes: Sizes) -> Iterator[Sample]:
    yield from measures.rate("cloud-disk", Load(), cluster, sizes)
    yield from measures.latency(cluster, sizes, "cloud-disk")


SPEED = {
    "plain": _rate("plain", Load(), systems=_EVERY_SYSTEM),
    "connections": _rate("connections", Load(connections=64), systems=_EVERY_SYSTEM),
    "batch": _rate("batch", Load(publish_many=True), wide=True, systems=_EVERY_SYSTEM),
    "worker": _rate("worker", Load(worker=True)),
    "latency": Row(measures.latency, ("latency-p50", "latency-p99"), _EVERY_SYSTEM),
    "idle": Row(measures.idle, ("idle",)),
    "large": _rate("large", Load(payload_bytes=16 * 1024), systems=_EVERY_SYSTEM),
    "one-slot": Row(one_slot.measure, one_slot.FIGURES),
    "consumers": _rate("consumers", Load(consumers=100)),
    "retries": _rate("retries", Load(retry_every=10)),
    "ordered": _rate("ordered", Load(keys=10_000)),
    "fair": _rate("fair", Load(keys=10_000, fair=True)),
    "priorities": _rate("priorities", Load(priorities=10)),
    "hand-on": _rate("hand-on", Load(hand_on=True)),
    "ids": _rate("ids", Load(ids=True)),
    "celery": Row(celery_rate.measure, ("celery",), (TENURE, "rabbitmq")),
    "http": Row(gateway.publishes, gateway.RATE_FIGURES),
    **{name: _language(name) for name in languages.TOOLCHAINS},
    "streams": _rate("streams", Load(streams=1000), systems=_WITHOUT_FLUSHING_NATS, spoils=True),
    "kill": _gap("kill", signal.SIGKILL),
    "stop": _gap("stop", signal.SIGSTOP),
    "term": _gap("term", signal.SIGTERM, (TENURE,)),
    "slow-flush": _rate(
        "slow-flush", Load(), wide=True, options={"flush_ms": 10}, missing=slow_flush.missing
    ),
    "cloud-disk": Row(
        _on_cloud_disk,
        ("cloud-disk", "cloud-disk-p50", "cloud-disk-p99"),
        options={"flush_ms": 2},
        missing=slow_flush.missing,
    ),
    "drain": Row(backlog, (*_BACKLOG_FIGURES, "drain", "memory-drain"), once=True),
}

SCALE = {
    "backlog": Row(partial(backlog, drain=False), _BACKLOG_FIGURES, once=True),
    "delayed": Row(scale.delayed, ("memory-delayed", "purge"), once=True),
    "dead": Row(scale.dead, ("memory-dead", "redrive"), once=True),
    "many-ids": Row(scale.ids, ("memory-ids", "delete"), once=True),
    "id-writes": Row(scale.id_writes, ("id-writes-1m", "id-writes-5m"), once=True),
    "restart-ids": Row(scale.restart_with_ids, ("restart-ids-100k", "restart-ids-1m"), once=True),
    "restart-delays": Row(
        scale.restart_with_delays, ("restart-delays-100k", "restart-delays-1m"), once=True
    ),
    "many-streams": Row(scale.streams, ("memory-streams",), once=True),
    "held": Row(scale.held, ("memory-held",), once=True),
    "many-keys": Row(job_scale.keys, ("memory-keys",), once=True),
    "results": Row(job_scale.results, ("memory-results",), once=True),
    "expiring": Row(job_scale.expiring, ("memory-expiring",), once=True),
    "schedules": Row(job_scale.schedules, ("memory-schedules",), once=True),
    "tenants": Row(job_scale.tenants, ("new-tenant", "drain-fair"), once=True),
    "polls": _polls("polls", groups=1),
    "spread-polls": _polls("spread-polls", groups=2000),
}

SHARD_COUNTS = (3, 12, 48)
GROWTH = {
    **{f"shards-{count}": _shards(count) for count in SHARD_COUNTS},
    "nine-nodes": Row(
        partial(measures.idle, figure="nine-nodes"),
        ("nine-nodes",),
        options={"size": 9, "shards": 48},
    ),
    "move": Row(growth.move, growth.MOVE_FIGURES, once=True, options={"shards": 1}),
}

ROWS = SPEED | SCALE | GROWTH
