"""What the figures must show, and whether they do."""

from dataclasses import dataclass
from typing import Literal

from tests.bench.results import Results, Series
from tests.bench.rows import ROWS, SHARD_COUNTS
from tests.bench.systems import TENURE

RATE = "messages/s"
_MOST_MIB = 256
_MOST_MIB_IN_A_MOVE = 512


@dataclass(frozen=True)
class Baseline:
    """What Tenure's figure is divided by: the best median among these figures and systems."""

    title: str
    figures: tuple[str, ...]
    systems: tuple[str, ...]


@dataclass(frozen=True)
class Claim:
    """Beside its bound, each claims that no election happened, wherever they were counted."""

    figure: str
    title: str
    unit: str
    relation: Literal["≥", "≤", "<"] | None = None
    bound: float = 0
    baseline: Baseline | None = None
    """With one, the bound is on the ratio. Without, it is on the figure."""


@dataclass(frozen=True)
class Verdict:
    ratio: float | None
    met: bool | None
    """None if a figure that it takes is lacking."""
    remarks: tuple[str, ...] = ()


def _best_peer(*figures: str) -> Baseline:
    peers = tuple(system for system in ROWS[figures[0]].systems if system != TENURE)
    return Baseline("best peer", figures, peers)


def _rabbitmq(figure: str) -> Baseline:
    return Baseline("RabbitMQ", (figure,), ("rabbitmq",))


def _keeps(figure: str, title: str, share: float) -> Claim:
    return Claim(figure, title, RATE, "≥", share, Baseline("plain", ("plain",), (TENURE,)))


def _restarts(kind: str, title: str) -> tuple[Claim, Claim]:
    few = Claim(f"restart-{kind}-100k", f"Restart of one node, 100,000 {title}", "s")
    baseline = Baseline("at 100,000", (f"restart-{kind}-100k",), (TENURE,))
    title = f"Restart of one node, 1 million {title}"
    return few, Claim(f"restart-{kind}-1m", title, "s", "<", 1.25, baseline)


def _memory(figure: str, title: str) -> Claim:
    return Claim(figure, f"Peak memory, {title}", "MiB", "<", _MOST_MIB)


def _at_a_million(figure: str) -> Baseline:
    return Baseline("at 1 million", (figure,), (TENURE,))


def _polls(row: str, title: str) -> tuple[Claim, ...]:
    return (
        Claim(f"{row}-memory", f"{title}: gateway's peak memory", "MiB"),
        Claim(f"{row}-cpu", f"{title}: idle gateway", "% of a core"),
        Claim(f"{row}-node-memory", f"{title}: a node's peak memory", "MiB"),
        Claim(f"{row}-node-cpu", f"{title}: busiest idle node", "% of a core"),
        Claim(f"{row}-publish", f"{title}: a publish meanwhile, p50", "ms"),
        Claim(f"{row}-served", f"{title}: serving each one job", "s"),
    )


def _by_shards(figure: str, title: str, unit: str) -> list[Claim]:
    return [Claim(f"shards-{n}-{figure}", f"{n} shards: {title}", unit) for n in SHARD_COUNTS]


def _move_memory(figure: str, title: str) -> Claim:
    return Claim(f"move-memory-{figure}", f"Peak memory, {title}", "MiB", "<", _MOST_MIB_IN_A_MOVE)


_BEFORE_THE_MOVE = Baseline("before", ("move-before",), (TENURE,))
_BARE_ROUTE = Baseline("the bare route", ("http-bare",), (TENURE,))
_ONE_SLOT = Baseline("no prefetch", ("one-slot",), (TENURE,))
_OUR_SIGKILL = Baseline("SIGKILL", ("kill",), (TENURE,))

AGAINST_PEERS = (
    Claim(
        "connections",
        "64 connections, one publish in flight on each",
        RATE,
        "≥",
        1.2,
        _rabbitmq("connections"),
    ),
    Claim("plain", "Plain 256 B, a call for each", RATE, "≥", 4, _best_peer("plain")),
    # A peer that the wide window slows keeps its figure for the narrow one.
    Claim("batch", "publish_many, wide window", RATE, "≥", 6, _best_peer("batch", "plain")),
    Claim("worker", "Worker, async handler", RATE, "≥", 1.5, _best_peer("plain")),
    Claim("celery", "Celery, prefork, late acknowledgements", RATE, "≥", 1, _rabbitmq("celery")),
    Claim("large", "16 KiB", RATE, "≥", 1, _best_peer("large")),
    Claim("streams", "1,000 active streams", RATE, "≥", 1, _best_peer("streams")),
    Claim("latency-p50", "Publish to handler, p50", "ms", "≤", 1.25, _rabbitmq("latency-p50")),
    Claim("latency-p99", "Publish to handler, p99", "ms", "≤", 1.5, _rabbitmq("latency-p99")),
    Claim("kill", "Gap after SIGKILL of the leader", "ms", "≤", 1 / 2, _rabbitmq("kill")),
    Claim("stop", "Gap after SIGSTOP of the leader", "ms", "≤", 1 / 3, _best_peer("stop")),
)

AGAINST_ITSELF = (
    _keeps("drain", "Draining 10 million from disk", 0.7),
    _keeps("consumers", "100 consumers on a group", 0.7),
    _keeps("streams", "1,000 active streams", 0.7),
    _keeps("ordered", "10,000 keys, ordered group", 0.33),
    _keeps("fair", "10,000 keys, fair group", 0.33),
    _keeps("priorities", "Ten priorities", 0.33),
    _keeps("hand-on", "Handed on to another shard, and handled there", 0.33),
    _keeps("ids", "An id on every record", 0.33),
    _keeps("retries", "10% retried", 0.33),
    Claim("one-slot", "Worker with one slot, empty handler", RATE),
    Claim("prefetch", "One slot, prefetch=100", RATE, "≥", 20, _ONE_SLOT),
    Claim("prefetch-task", "One slot, prefetch=100, typed task with a result", RATE),
    _keeps("slow-flush", "Flushes of 10 ms, wide window", 0.5),
    _keeps("cloud-disk", "Flushes of 2 ms", 0.7),
    Claim("cloud-disk-p50", "Flushes of 2 ms, publish to handler, p50", "ms"),
    Claim("cloud-disk-p99", "Flushes of 2 ms, publish to handler, p99", "ms"),
    Claim("term", "Gap after SIGTERM of the leader", "ms", "≤", 1, _OUR_SIGKILL),
    Claim("idle", "Busiest idle node", "% of a core", "<", 3),
)

AT_SCALE = (
    _memory("memory-1m", "1 million waiting"),
    _memory("memory-10m", "10 million waiting"),
    Claim("memory-10m", "Growth of peak memory", "MiB", "<", 1.25, _at_a_million("memory-1m")),
    _memory("memory-drain", "restarting on 10 million and draining"),
    Claim("restart-1m", "Restart, 1 million waiting", "s"),
    # The claim is no growth. A quarter is allowed for noise, against a backlog ten times as long.
    Claim(
        "restart-10m", "Restart, 10 million waiting", "s", "<", 1.25, _at_a_million("restart-1m")
    ),
    *_restarts("ids", "random ids"),
    *_restarts("delays", "different delays"),
    _memory("memory-delayed", "1 million delayed, then purged"),
    _memory("memory-dead", "1 million dead letters, then redriven"),
    _memory("memory-ids", "1 million ids, then deleted"),
    _memory("memory-streams", "10,000 streams"),
    _memory("memory-held", "one held, 1 million completed"),
    _memory("memory-keys", "1 million keys in a fair group"),
    _memory("memory-results", "1 million results"),
    _memory("memory-expiring", "1 million records that expire, each at its own time"),
    _memory("memory-schedules", "10,000 schedules, fired"),
    Claim(
        "new-tenant", "Leased before a new tenant's job, 100,000 waiting from ten", "jobs", "≤", 10
    ),
    Claim("drain-fair", "Draining those by turns", RATE),
    Claim("id-writes-1m", "Written for a record with a random id, first million", "kB"),
    Claim("id-writes-5m", "Written for a record with a random id, fifth million", "kB", "<", 2),
    Claim("redrive", "Redriving 1 million", "s"),
    Claim("purge", "Purging 1 million", "s"),
    Claim("delete", "Deleting 1 million", "s"),
)

WITH_MORE_SHARDS = (
    *_by_shards("idle", "busiest idle node", "% of a core"),
    Claim("nine-nodes", "48 shards on nine nodes: busiest idle node", "% of a core"),
    *_by_shards("one", "one busy stream", RATE),
    *_by_shards("spread", "48 busy streams", RATE),
    *_by_shards("memory", "peak memory", "MiB"),
)

DURING_A_MOVE = (
    Claim("move-before", "Traffic before the move", RATE),
    Claim("move-during", "Traffic during the move", RATE, "≥", 0.5, _BEFORE_THE_MOVE),
    Claim("move-slowest", "Its slowest second", RATE),
    Claim("move-call", "Longest call", "ms", "≤", 1000),
    Claim("move-seconds", "Length of the move", "s"),
    _move_memory("source", "the node that leaves"),
    _move_memory("target", "the node that arrives"),
    _move_memory("others", "the other two"),
)

THROUGH_THE_GATEWAY = (
    Claim("http", "Single publishes over 64 connections", "requests/s", "≥", 0.5, _BARE_ROUTE),
    Claim("http-bare", "A bare FastAPI route", "requests/s"),
    Claim("http-unread", "A bare route that reads no body", "requests/s"),
    *_polls("polls", "2,000 polls of one group"),
    *_polls("spread-polls", "2,000 polls of 2,000 groups"),
)

IN_OTHER_LANGUAGES = (
    _keeps("rust", "Rust, a call for each", 1),
    _keeps("go", "Go, a call for each", 1),
    _keeps("typescript", "TypeScript, in batches through a gateway", 0.5),
    _keeps("csharp", "C#, in batches through a gateway", 0.5),
)

SECTIONS = {
    "Against the peers": AGAINST_PEERS,
    "Against Tenure's own figures": AGAINST_ITSELF,
    "At scale": AT_SCALE,
    "With more shards": WITH_MORE_SHARDS,
    "Moving a shard of 2 GiB": DURING_A_MOVE,
    "Through the gateway": THROUGH_THE_GATEWAY,
    "In other languages": IN_OTHER_LANGUAGES,
}


def judge(claim: Claim, results: Results) -> Verdict:
    ours = results.get(claim.figure, TENURE)
    if ours is None:
        return Verdict(None, None)
    if ours.failures:
        return Verdict(None, False, ("a trial failed",))
    remarks = [f"elections: {ours.elections}"] if ours.elections else []
    value, ratio = ours.median, None
    if claim.baseline:
        rivals = _measured(claim.baseline, results)
        if not rivals:
            return Verdict(None, False if ours.elections else None, (*remarks, "no baseline"))
        best = (max if claim.relation == "≥" else min)(rivals, key=lambda series: series.median)
        value = ratio = ours.median / best.median
        remarks += _doubts(claim.baseline, results, ours, best)
    if claim.relation is None and ours.elections is None:
        return Verdict(None, None)
    return Verdict(ratio, _within(claim, value) and not ours.elections, tuple(remarks))


def _within(claim: Claim, value: float) -> bool:
    bound = claim.bound
    return {"≥": value >= bound, "≤": value <= bound, "<": value < bound, None: True}[
        claim.relation
    ]


def _measured(baseline: Baseline, results: Results) -> list[Series]:
    found = (results.get(f, system) for f in baseline.figures for system in baseline.systems)
    return [series for series in found if series and series.samples]


def _doubts(baseline: Baseline, results: Results, ours: Series, best: Series) -> list[str]:
    """Why a ratio may say less than it seems to."""
    absent = [
        system
        for system in baseline.systems
        if not ((series := results.get(baseline.figures[0], system)) and series.samples)
    ]
    doubts = [f"without {', '.join(absent)}"] if absent else []
    return doubts + (["across runs"] if best.run != ours.run else [])
