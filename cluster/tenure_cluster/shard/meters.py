"""Running totals of one replica's work. They are plain numbers until a scrape reads them."""

from bisect import bisect_left
from dataclasses import dataclass, field

LATENCY_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)


class Latencies:
    """A histogram."""

    def __init__(self) -> None:
        self.counts = [0] * (len(LATENCY_BOUNDS_S) + 1)
        """One bucket for each upper bound, and one for the rest. They are not cumulative."""
        self.total_seconds = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
        self.total_seconds += seconds


@dataclass(slots=True)
class ShardMeters:
    published: int = 0
    delivered: int = 0
    settled: int = 0
    fired: int = 0
    relayed: int = 0
    elections_won: int = 0
    commit_seconds: Latencies = field(default_factory=Latencies)
    flush_seconds: Latencies = field(default_factory=Latencies)
