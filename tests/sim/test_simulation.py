import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.sim.faults import KINDS
from tests.sim.knockouts import KNOCKOUTS
from tests.sim.simulation import simulate

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(900)
def test_eventful_seeds_break_no_promise():
    results = [simulate(seed) for seed in range(200)]

    failures = [result.describe_failure() for result in results if result.error]
    assert not failures, "\n".join(failures)
    assert set(sum((result.faults for result in results), Counter())) == set(KINDS)
    assert all(result.counts["confirmed records"] for result in results)
    assert set(sum((result.counts for result in results), Counter())) >= {
        *("runs on 3 nodes", "runs on 5 nodes", "saves", "snapshots installed", "replicas rebuilt"),
        *("publishes of unknown outcome", "repeats removed by id", "leases lost"),
        *("runs with a plain group", "runs with an ordered group", "torn frames dropped"),
    }


@pytest.mark.parametrize("seed", [3, 4])
def test_a_seed_replays_in_another_process_with_other_hashes(seed):
    other = simulate(seed + 100)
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
@pytest.mark.parametrize("safeguard", KNOCKOUTS)
def test_a_missing_safeguard_is_caught(safeguard, monkeypatch):
    knockout, check = KNOCKOUTS[safeguard]

    with monkeypatch.context() as patch:
        patch.setattr(*knockout)
        results = map(simulate, range(300))
        caught = next((each for each in results if str(each.error).startswith(check)), None)

    assert caught, "no seed noticed"
    assert f"--replay {caught.seed}" in caught.describe_failure()
    assert simulate(caught.seed).error is None
