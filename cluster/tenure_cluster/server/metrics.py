"""Prometheus metrics. Label cardinality is bounded, for groups by `--metrics-max-groups`."""

import asyncio
import contextlib
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, islice

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from tenure_cluster.api.time_slices import TimeSlices
from tenure_cluster.node import status
from tenure_cluster.node.node import Node
from tenure_cluster.server.health import Health
from tenure_cluster.settings import Settings
from tenure_cluster.shard.meters import LATENCY_BOUNDS_S
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto._metrics_port import MetricsPort
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError, shard_name
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.admin_pb2 import Ledger, Move, NodeState

_SCRAPE_TIMEOUT_S = 10.0
_GROUPS_TIMEOUT_S = 5.0
"""Groups that are not read by then are omitted, so that the scrape still brings all the rest."""
_NAMES_PER_PAGE = 500
_STATES = ("ready", "delayed", "inflight", "completed", "dead", "discarded")
_COUNTERS = {
    "published": ("published_records", "Records offered to the log while this node led."),
    "delivered": ("delivered_records", "Records leased to consumers while this node led."),
    "settled": ("settled_records", "Settlements, extensions aside, while this node led."),
    "fired": ("fired_slots", "Slots of schedules that fired while this node led."),
    "relayed": ("relayed_records", "Handed-on records sent to other shards while this node led."),
    "elections_won": ("elections_won", "Elections that this node won."),
}
_HISTOGRAMS = {
    "commit_seconds": "From proposing an entry to having applied it.",
    "flush_seconds": "Writing and flushing the journal.",
}


@contextlib.contextmanager
def serve_metrics(
    node: Node,
    health: Health,
    settings: Settings,
    time_slices: TimeSlices,
    on_damage: Callable[[DamagedError], None],
) -> Iterator[None]:
    assert settings.metrics_listen is not None
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_NodeCollector(node, health, settings, time_slices, on_damage))
    with MetricsPort(settings.metrics_listen, make_wsgi_app(registry)):
        yield


class _NodeCollector(Collector):
    def __init__(
        self,
        node: Node,
        health: Health,
        settings: Settings,
        time_slices: TimeSlices,
        on_damage: Callable[[DamagedError], None],
    ) -> None:
        self._node = node
        self._health = health
        self._settings = settings
        self._time_slices = time_slices
        self._on_damage = on_damage
        self._loop = asyncio.get_running_loop()

    def collect(self) -> list[Metric]:
        """Called on the HTTP server's thread. The node may be read only on its event loop."""
        metrics = asyncio.run_coroutine_threadsafe(self._collect(), self._loop)
        return metrics.result(_SCRAPE_TIMEOUT_S)

    async def _collect(self) -> list[Metric]:
        metrics = [*self._overview(), *self._placement(), *self._replicas()]
        metrics += [*self._meters(), *self._led_shards()]
        try:
            metrics += await self._groups()
        except DamagedError as error:
            self._on_damage(error)
        return metrics

    def _overview(self) -> Iterator[Metric]:
        node = self._node
        yield _gauge("ready", "1 if this node is ready to serve.", self._health.ready)
        yield _gauge("rules", "The version of the rules that the cluster runs.", node.gate.active)
        yield _gauge(
            "disk_nearly_full", "1 if it refuses publishes.", node.reports.disk_nearly_full
        )
        if self._settings.directory is not None:
            usage = shutil.disk_usage(self._settings.directory)
            yield _gauge("disk_free_bytes", "Free space on the data directory's disk.", usage.free)
            yield _gauge("disk_size_bytes", "The size of that disk.", usage.total)
        up = _family("peer_up", "1 if this node has heard from the peer lately.", "peer")
        for peer in node.placement.others:
            up.add_metric([peer], node.peers.is_up(peer))
        yield up

    def _placement(self) -> Iterator[Metric]:
        placement = self._node.placement.current
        yield _gauge("placement_version", "Grows as nodes and replicas change.", placement.version)
        yield _gauge("shards", "The shards that take streams.", placement.open_shards)
        nodes = _family("nodes", "The cluster's nodes by state.", "state")
        states = Counter(NodeState.Name(member.state) for member in placement.members.values())
        for state in ("active", "retiring", "lost"):
            nodes.add_metric([state], states[f"NODE_STATE_{state.upper()}"])
        yield nodes
        counts = Counter(map(_move_state, status.moves(self._node)))
        moves = _family("moves", "Moves of replicas by state.", "state")
        for state in ("running", "queued", "blocked"):
            moves.add_metric([state], counts[state])
        yield moves

    def _replicas(self) -> list[Metric]:
        leading = _family("shard_leader", "1 if this node leads the shard.", "shard")
        term = _family("shard_term", "The Raft term. It grows with each election.", "shard")
        applied = _family("shard_applied_index", "The last entry applied here.", "shard")
        lag = _family("replica_lag_entries", "Entries that a follower lacks.", "shard", "peer")
        copied = _family("snapshot_received_bytes", "Of a snapshot that is arriving.", "shard")
        for shard, host in self._node.hosts.all.items():
            replica, label = host.replica, shard_name(shard)
            leading.add_metric([label], replica.is_leader)
            term.add_metric([label], replica.term)
            copied.add_metric([label], replica.copied_bytes)
            applied.add_metric([label], host.applied_index)
            for peer in sorted(replica.configuration.members):
                if replica.is_leader and peer != self._node.name:
                    lag.add_metric([label, peer], replica.last_index - replica.match_index(peer))
        return [leading, term, applied, lag, copied]

    def _meters(self) -> Iterator[Metric]:
        hosts = self._node.hosts.all.values()
        for field, (name, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"tenure_{name}", meaning, labels=["shard"])
            for host in hosts:
                counter.add_metric([shard_name(host.shard)], getattr(host.meters, field))
            yield counter
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        for field, meaning in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"tenure_{field}", meaning, labels=["shard"])
            for host in hosts:
                latencies = getattr(host.meters, field)
                buckets = list(zip(bounds, accumulate(latencies.counts), strict=True))
                histogram.add_metric([shard_name(host.shard)], buckets, latencies.total_seconds)
            yield histogram

    def _led_shards(self) -> list[Metric]:
        records = _family(
            "outbox_records", "Handed-on records that wait for other shards.", "shard"
        )
        size = _family("outbox_bytes", "The size of those records.", "shard")
        stalled = _family("outbox_stalled_targets", "Targets that refuse them for now.", "shard")
        dropped = _family(
            "outbox_dropped_records", "Hand-ons that found their stream deleted, ever.", "shard"
        )
        schedules = _family("schedules", "The schedules that the shard fires.", "shard")
        for leader in self._leaders():
            labels, outbox = [str(leader.shard_id)], leader.shard.outbox
            records.add_metric(labels, outbox.records)
            size.add_metric(labels, outbox.size_bytes)
            stalled.add_metric(labels, len(leader.stalled_targets))
            dropped.add_metric(labels, outbox.dropped)
            schedules.add_metric(labels, len(leader.shard.schedules))
        return [records, size, stalled, dropped, schedules]

    async def _groups(self) -> list[Metric]:
        """Each node reports the shards that it leads, so a sum counts each record once."""
        labels = ("stream", "group", "shard")
        published = _family("group_published", "Records since the group's start.", *labels)
        records = _family("group_records", "The group's records by state.", *labels, "state")
        oldest = _family(
            "group_oldest_ready_age_seconds", "The longest that a record has been Ready.", *labels
        )
        expired = _family("group_expired", "How many of the discarded had expired.", *labels)
        consumers = _family("group_consumers", "The consumers that are attached.", *labels)
        paused = _family("group_paused", "1 if the group is paused.", *labels)
        omitted = self._node.router.catalog.state.groups
        give_up_at = time.monotonic() + _GROUPS_TIMEOUT_S
        for stream, group in islice(self._group_names(), self._settings.metrics_max_groups):
            await self._time_slices.wait(self, mid_work=True)
            if time.monotonic() > give_up_at:
                break
            omitted = max(0, omitted - 1)  # Groups may be added during the scrape.
            for leader, ledger in self._ledgers(stream, group):
                values = [stream, group, str(leader.shard_id)]
                expired.add_metric(values, ledger.expired)
                consumers.add_metric(values, ledger.consumers)
                paused.add_metric(values, leader.shard.group(stream, group).settings.paused)
                published.add_metric(values, ledger.published)
                for state in _STATES:
                    records.add_metric([*values, state], getattr(ledger, state))
                has_age = ledger.HasField("oldest_ready_at_ms")
                oldest.add_metric(values, self._age_s(ledger.oldest_ready_at_ms) if has_age else 0)
        left_out = _gauge("groups_omitted", "Groups that have no metrics of their own.", omitted)
        return [published, records, oldest, expired, consumers, paused, left_out]

    def _group_names(self) -> Iterator[tuple[str, str]]:
        after = ("", "")
        while page := self._node.router.catalog.group_names(_NAMES_PER_PAGE, after):
            yield from page
            after = page[-1]

    def _age_s(self, wall_ms: int) -> float:
        return max(0, self._node.clocks.wall_ms() - wall_ms) / SECOND_MS

    def _leaders(self) -> Iterator[ShardLeader]:
        leaders = (host.leader for host in self._node.hosts.shards.values())
        return (leader for leader in leaders if leader is not None and leader.serving)

    def _ledgers(self, stream: str, group: str) -> Iterator[tuple[ShardLeader, Ledger]]:
        for leader in self._leaders():
            with contextlib.suppress(RefusedError):
                yield leader, leader.ledger(stream, group, with_oldest=True)


def _move_state(move: Move) -> str:
    return "blocked" if move.waiting_for else "running" if move.started else "queued"


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tenure_{name}", meaning, float(value))


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tenure_{name}", meaning, labels=labels)
