"""Trials turned into figures: rate, latency, the gap after a fault, and idle CPU."""

import itertools
import signal
import statistics
import time
from collections.abc import Iterator

from tests.bench.load import Load, Pace, Sizes, TrialError
from tests.bench.meter import Meter
from tests.bench.results import Sample
from tests.bench.systems.contract import Cluster
from tests.bench.trial import Outcome, Trial

_LONGEST_GAP_S = 15.0
_AROUND_FAULT_S = 0.5


def rate(figure: str, load: Load, cluster: Cluster, sizes: Sizes) -> Iterator[Sample]:
    """Messages a second that were confirmed, delivered and acknowledged."""
    with Trial(cluster, load) as trial:
        trial.run_for(sizes.seconds / 2)
        trial.run_until(lambda: _projected_s(trial) >= sizes.seconds)
        outcome = trial.finish()
    per_second = (outcome.received.distinct - trial.warm_ups) / outcome.seconds
    yield Sample(figure, per_second, outcome.conditions, _repeats(outcome))


def latency(cluster: Cluster, sizes: Sizes, figure: str = "latency") -> Iterator[Sample]:
    """Milliseconds from the call of publish to the call of the handler."""
    with Trial(cluster, Load(Pace.SINGLE)) as trial:
        trial.run_for(sizes.seconds)
        outcome = trial.finish()
    arrived_at = outcome.received.times
    delays_ms = [(arrived_at[n] - at) * 1000 for n, at in outcome.produced.times.items()]
    warm = delays_ms[len(delays_ms) // 10 :]
    if len(warm) < 2:
        raise TrialError("too few messages for a percentile; give more --seconds")
    percentiles = statistics.quantiles(warm, n=100, method="inclusive")
    yield Sample(f"{figure}-p50", percentiles[49], outcome.conditions)
    yield Sample(f"{figure}-p99", percentiles[98], outcome.conditions)


def gap(figure: str, fault: signal.Signals, cluster: Cluster, sizes: Sizes) -> Iterator[Sample]:
    """The longest that the handler waits, from the fault on, for a message published after it."""
    with Trial(cluster, Load(Pace.STEADY)) as trial:
        progress, leader = trial.progress, trial.driver.leader
        trial.run_for(_AROUND_FAULT_S)
        if progress.arrived <= trial.warm_ups:
            raise TrialError("nothing arrived even before the fault")
        cluster.signal(leader, fault)
        struck_at, sent_before = time.monotonic(), progress.sent
        give_up_at = struck_at + _LONGEST_GAP_S
        trial.run_for(_AROUND_FAULT_S)
        sent_since = progress.sent
        trial.run_until(lambda: progress.arrived >= sent_since or time.monotonic() > give_up_at)
        if progress.arrived < sent_since:
            cluster.signal(leader, signal.SIGCONT)  # What is outstanding must still arrive.
        trial.run_for(_AROUND_FAULT_S)
        outcome = trial.finish(metered=False)
    arrivals = sorted(at for n, at in outcome.received.times.items() if n >= sent_before)
    gap_s = max(later - earlier for earlier, later in itertools.pairwise([struck_at, *arrivals]))
    note = f"cut off at {_LONGEST_GAP_S:g} s" if gap_s >= _LONGEST_GAP_S else ""
    yield Sample(figure, min(gap_s, _LONGEST_GAP_S) * 1000, outcome.conditions, note)


def idle(cluster: Cluster, sizes: Sizes, figure: str = "idle") -> Iterator[Sample]:
    """The percentage of a core that the busiest node uses while a consumer waits for work."""
    with Trial(cluster, Load(Pace.NONE)) as trial:
        trial.run_for(sizes.seconds / 3)  # What earlier trials left to write is not idling.
        meter = Meter(cluster)
        trial.run_for(sizes.seconds)
        conditions = meter.read()
    yield Sample(figure, 100 * max(conditions.cpu_s.values()) / conditions.seconds, conditions)


def _projected_s(trial: Trial) -> float:
    """How long the trial would last if publishing stopped now, for the consumer may lag."""
    sent, arrived = trial.progress.sent - trial.warm_ups, trial.progress.arrived - trial.warm_ups
    return trial.meter.elapsed_s() * max(sent / max(arrived, 1), 1)


def _repeats(outcome: Outcome) -> str:
    return "some messages came twice" if outcome.received.repeats else ""
