"""Times the planner, and compares its moves with a lower bound: `python -m tests.bench.planner`."""

import time
from collections import Counter
from dataclasses import dataclass

from tenure_cluster.catalog.planner import plan

_RUNS = 5


@dataclass(frozen=True)
class Shape:
    """A cluster whose nodes take turns among the zones, if it has any."""

    nodes: int
    shards: int
    replicas: int = 3
    zones: int = 0

    def zone_of_each(self) -> dict[str, str]:
        return {
            f"n{number:03}": f"z{number % self.zones}" if self.zones else ""
            for number in range(self.nodes)
        }


@dataclass(frozen=True)
class Change:
    """The planner's arguments."""

    zones: dict[str, str]
    replicas: int
    current: list[tuple[str, ...]]

    def plan(self) -> list[tuple[str, ...]]:
        return plan(self.zones, self.replicas, self.current)


def change(before: Shape, after: Shape | dict[str, str]) -> Change:
    """Take a planned cluster to another shape, or to other nodes and zones."""
    current = plan(before.zone_of_each(), before.replicas, [()] * before.shards)
    if isinstance(after, dict):
        return Change(after, before.replicas, current)
    added = [()] * (after.shards - before.shards)
    return Change(after.zone_of_each(), after.replicas, current + added)


def at_the_limits() -> dict[str, Change]:
    full = Shape(64, 256, 5, zones=3)
    return {
        "3 to 64 nodes": change(Shape(3, 256), Shape(64, 256)),
        "5 to 64 nodes in 3 zones, 5 replicas": change(Shape(5, 256, 5, zones=3), full),
        "63 to 64 nodes": change(Shape(63, 256), Shape(64, 256)),
        "64 to 3 nodes": change(Shape(64, 256), Shape(3, 256)),
        "3 to 256 shards": change(Shape(64, 3), Shape(64, 256)),
        "1 to 3 replicas": change(Shape(64, 256, 1), Shape(64, 256)),
        "5 to 3 replicas": change(Shape(64, 256, 5), Shape(64, 256)),
        "4 zones newly assigned": change(
            Shape(64, 256), {node: f"z{int(node[1:]) // 16}" for node in full.zone_of_each()}
        ),
        "1 node and 1 replica to 64 and 5": change(Shape(1, 256, 1), full),
    }


def beyond_the_limits() -> dict[str, Change]:
    large = Shape(100, 1000, zones=5)
    zones = large.zone_of_each()
    return {
        "add a node": change(large, zones | {"new": "z0"}),
        "remove a node": change(large, {node: zones[node] for node in zones if node != "n000"}),
        "lose a zone": change(large, {node: zones[node] for node in zones if zones[node] != "z0"}),
        "add a zone": change(large, zones | {f"new{number}": "z5" for number in range(20)}),
    }


def moves(current, planned) -> int:
    return sum(len(set(new) - set(old)) for old, new in zip(current, planned, strict=True))


def lower_bound(case: Change, planned) -> int:
    """Count the moves that any plan as even as this one needs, by each of two arguments."""
    had = Counter(node for nodes in case.current for node in nodes)
    holds = Counter(node for nodes in planned for node in nodes)
    # Nodes must gain what they lack, even if the fullest get the largest loads.
    before, after = (sorted(counts[node] for node in case.zones) for counts in (had, holds))
    for_evenness = sum(max(new - old, 0) for old, new in zip(before, after, strict=True))
    # With zones enough, a shard keeps at most one replica in each.
    zone_of = {node: zone or node for node, zone in case.zones.items()}
    if len(set(zone_of.values())) < case.replicas:
        return for_evenness
    kept = (len({zone_of[node] for node in nodes if node in zone_of}) for nodes in case.current)
    return max(for_evenness, sum(max(case.replicas - count, 0) for count in kept))


def extremes(zones, planned) -> tuple[int, int]:
    """Return the fewest and the most shards that name one node."""
    counts = Counter(node for nodes in planned for node in nodes)
    return min(counts[node] for node in zones), max(counts.values())


def leaders(planned):
    return [nodes[:1] for nodes in planned]


def _cpu_ms(case: Change) -> float:
    start = time.process_time()
    case.plan()
    return (time.process_time() - start) * 1000


def _row(name: str, case: Change) -> list[object]:
    planned = case.plan()
    return [
        name,
        moves(case.current, planned),
        lower_bound(case, planned),
        "{} to {}".format(*extremes(case.zones, planned)),
        "{} to {}".format(*extremes(case.zones, leaders(planned))),
        moves(leaders(case.current), leaders(planned)),
        f"{sorted(_cpu_ms(case) for _ in range(_RUNS))[_RUNS // 2]:.0f}",
    ]


def main() -> None:
    columns = ["moves", "lower bound", "replicas a node", "leaders a node", "new leaders", "CPU ms"]
    for title, cases in {
        "up to 64 nodes, 256 shards": at_the_limits(),
        "100 nodes in 5 zones, 1,000 shards": beyond_the_limits(),
    }.items():
        rows = [[title, *columns], ["---"] * (len(columns) + 1)]
        for row in rows + [_row(name, case) for name, case in cases.items()]:
            print("|", " | ".join(map(str, row)), "|")
        print()


if __name__ == "__main__":
    main()
