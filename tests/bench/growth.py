"""What a cluster pays to grow: the move of a large shard under traffic, and more shards."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from tenure_proto.units import GIB
from tests.bench import machine, measures
from tests.bench.backlog import expect, fill
from tests.bench.load import Load, Pace, Sizes, TrialError
from tests.bench.meter import Meter
from tests.bench.results import Conditions, Sample
from tests.bench.scale import memory, payloads_of
from tests.bench.systems.tenure_driver import GROUP
from tests.bench.systems.tenure_nodes import TenureCluster
from tests.bench.trial import Trial

T = TypeVar("T")

MOVE_FIGURES = (
    "move-before",
    "move-during",
    "move-slowest",
    "move-call",
    "move-seconds",
    "move-memory-source",
    "move-memory-target",
    "move-memory-others",
)
SHARD_FIGURES = ("idle", "one", "spread", "memory")
_SHARD_BYTES = 2 * GIB
_SPREAD_STREAMS = 48
_NEW_NODE = "d"
_LONGEST_MOVE_S = 600
_POLL_S = 0.1
_BEFORE_TRIALS = 3
"""The rate before the move is taken over this many times the length of an ordinary trial."""


def move(cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """Replace the leader of the only shard, which therefore sends the copy and then hands over."""
    client, nodes = cluster.client, cluster.nodes
    backlog = cluster.new_queue(Load())
    [stream], source = backlog.streams, backlog.leader
    count = sizes.shrunk(_SHARD_BYTES // backlog.load.payload_bytes)
    fill(cluster, stream, payloads_of(count))
    client.add_node(_NEW_NODE, nodes.reserve(_NEW_NODE))
    nodes.join(_NEW_NODE)
    nodes.wait_until_ready(_NEW_NODE)
    cluster.await_balance()
    machine.evict_from_page_cache(nodes.data_dir(source))

    def has_moved() -> bool:
        if time.monotonic() > meter.started_at + _LONGEST_MOVE_S:
            raise TrialError(f"the shard has not moved in {_LONGEST_MOVE_S} s")
        return source not in {node.name for node in client.status().nodes}

    with Trial(cluster, Load(Pace.TIMED_FLOOD)) as trial:
        trial.run_for(sizes.seconds)
        before, end = _Watch(cluster, trial, stream), time.monotonic()
        before.run_until(lambda: time.monotonic() > end + _BEFORE_TRIALS * sizes.seconds)

        during, meter = _Watch(cluster, trial, stream), Meter(cluster)
        client.remove_node(source)
        during.run_until(has_moved)
        conditions = replace(meter.read(), elections=None)  # The handover is one.
        trial.run_for(sizes.seconds)  # Calls that were held up end now.
        longest_s = max(during.longest_call_s, trial.progress.longest_call_s)
        trial.finish(metered=False)

    completed = before.completed + during.completed
    expect(cluster, stream, ready=count - completed, completed=completed)
    peaks = {name: machine.peak_memory_mib(pid) for name, pid in cluster.pids.items()}
    yield Sample("move-before", before.rate, Conditions(before.seconds), sizes.shrink_note)
    for figure, value in (
        ("move-during", during.rate),
        ("move-slowest", during.slowest_rate),
        ("move-call", longest_s * 1000),
        ("move-seconds", during.seconds),
        ("move-memory-source", peaks.pop(source)),
        ("move-memory-target", peaks.pop(_NEW_NODE)),
        ("move-memory-others", max(peaks.values())),
    ):
        yield Sample(figure, value, conditions, sizes.shrink_note)


class _Watch:
    """Follows a trial's deliveries, and meanwhile times polls and completions of another stream."""

    def __init__(self, cluster: TenureCluster, trial: Trial, stream: str) -> None:
        self.completed = 0
        self.longest_call_s = 0.0
        self._client, self._trial, self._stream = cluster.client, trial, stream
        self._arrived = {time.monotonic(): trial.progress.arrived}

    @property
    def seconds(self) -> float:
        return max(self._arrived) - min(self._arrived)

    @property
    def rate(self) -> float:
        return self._rate(min(self._arrived), max(self._arrived))

    @property
    def slowest_rate(self) -> float:
        """Over any second."""
        times = list(self._arrived)
        ends = ((at, next((end for end in times if end >= at + 1), None)) for at in times)
        return min((self._rate(at, end) for at, end in ends if end), default=self.rate)

    def run_until(self, condition: Callable[[], bool]) -> None:
        while True:
            for job in self._timed(lambda: self._client.poll(self._stream, GROUP, limit=1)):
                self._timed(lambda job=job: self._client.complete_many([job]))
                self.completed += 1
            self._trial.run_for(_POLL_S)
            self._arrived[time.monotonic()] = self._trial.progress.arrived
            if condition():
                return

    def _rate(self, start: float, end: float) -> float:
        return (self._arrived[end] - self._arrived[start]) / (end - start)

    def _timed(self, call: Callable[[], T]) -> T:
        began = time.monotonic()
        result = call()
        self.longest_call_s = max(self.longest_call_s, time.monotonic() - began)
        return result


def shards(row: str, cluster: TenureCluster, sizes: Sizes) -> Iterator[Sample]:
    """The loads are the same however many shards there are. New streams take the shards in turn."""
    meter = Meter(cluster)
    yield from measures.idle(cluster, sizes, f"{row}-idle")
    yield from measures.rate(f"{row}-one", Load(), cluster, sizes)
    yield from measures.rate(f"{row}-spread", Load(streams=_SPREAD_STREAMS), cluster, sizes)
    yield memory(f"{row}-memory", cluster, meter, sizes)
