import os
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

from tests.sim.faults import KINDS
from tests.sim.jobs.knockouts import KNOCKOUTS as JOB_KNOCKOUTS
from tests.sim.knockouts import KNOCKOUTS
from tests.sim.search import assert_caught, intact
from tests.sim.simulation import seeds_where, simulate

ROOT = Path(__file__).parents[2]
JOB_CONTROL_SITUATIONS = {
    *("rows relayed twice", "failovers with records in the outbox", "hand-ons of a lost lease"),
    *("relays to a full stream", "hand-ons refused by a full stream", "slots that waited for room"),
    *("slots fired on time", "slots fired late", "schedules declared again"),
    *("slots passed over after a long delay", "slots passed over after a restart"),
    *(
        f"entries that left jobs waiting only for {limit}"
        for limit in ("max_inflight", "rate", "max_per_key", "pause")
    ),
    *("leases moved ahead by priority", "leases moved ahead by fairness"),
    *("jobs cancelled", "jobs rescheduled", "jobs that expired"),
    *("unique jobs turned away", "unique ids used again", "results awaited through an election"),
    *(
        f"{calls} refused among old nodes"
        for calls in ("publishes", "hand-ons", "changes in the catalog", "calls on one job")
    ),
}


@pytest.mark.timeout(900)
def test_eventful_seeds_break_no_promise():
    results = list(map(intact, islice(seeds_where(lambda plan: not plan.story), 150)))

    failures = [result.describe_failure() for result in results if result.error]
    assert not failures, "\n".join(failures)
    assert set(sum((result.faults for result in results), Counter())) == set(KINDS)
    assert all(result.counts["confirmed records"] for result in results)
    assert set(sum((result.counts for result in results), Counter())) >= {
        *("runs on 3 nodes", "runs on 5 nodes", "saves", "snapshots installed", "replicas rebuilt"),
        *("publishes of unknown outcome", "repeats removed by id", "leases lost"),
        *("runs with a plain group", "runs with an ordered group", "torn frames dropped"),
        *("late flushes", "commits without the leader's disk"),
        *("entries applied during a checkpoint", "runs that worked with a minority down"),
        *("runs that upgrade", "runs that lift a hold", "shutdowns with a handover"),
        *("steps back after a kill", "steps back after a power cut"),
        *("faults among old nodes", "faults during an activation"),
        *("activations applied", "activations by a snapshot"),
        "entries from a new leader for old followers",
        "entries from an old leader for new followers",
        "snapshots from a new node to an old one",
        *("delayed jobs that ran under rules 1", "delayed jobs that ran from aside"),
        "delayed jobs that waited through the activation, and ran",
        "delayed jobs kept to the end, from rules 1",
        "delayed jobs kept to the end, from rules 2",
        "suspects skipped and then run, from rules 1",
        "suspects skipped and then run, from rules 2",
        *JOB_CONTROL_SITUATIONS,
    }


@pytest.mark.parametrize(
    "wanted",
    [
        lambda plan: not (plan.old_nodes or plan.controls_jobs or plan.story),
        lambda plan: plan.step_back and not plan.controls_jobs,
        lambda plan: plan.old_nodes and plan.controls_jobs,
        lambda plan: plan.story == "wander" and "wipe" in plan.faults,
    ],
    ids=["new cluster", "upgrade with a step back", "job control", "changes of members"],
)
def test_a_seed_replays_in_another_process_with_other_hashes(wanted):
    seed = next(seeds_where(wanted, 1))
    other = intact(0)
    here = simulate(seed)

    there = subprocess.run(
        [sys.executable, "-m", "tests.sim", "--replay", str(seed)],
        cwd=ROOT,
        env={**os.environ, "PYTHONHASHSEED": str(seed)},
        capture_output=True,
        text=True,
        check=True,
    )

    assert there.stdout.endswith(f"digest {here.digest}\n")
    assert here.digest != other.digest


@pytest.mark.timeout(900)
@pytest.mark.parametrize("safeguard", [*KNOCKOUTS, *JOB_KNOCKOUTS])
def test_a_missing_safeguard_is_caught(safeguard):
    is_of_jobs = safeguard in JOB_KNOCKOUTS

    assert_caught(
        (KNOCKOUTS | JOB_KNOCKOUTS)[safeguard],
        among=lambda plan: plan.controls_jobs == is_of_jobs and not plan.story,
    )
