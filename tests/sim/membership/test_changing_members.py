from collections import Counter
from itertools import islice

import pytest

from tests.sim.membership.faults import KINDS
from tests.sim.membership.knockouts import KNOCKOUTS
from tests.sim.search import assert_caught, intact
from tests.sim.simulation import seeds_where

SEEDS = list(islice(seeds_where(lambda plan: plan.story), 40))


@pytest.mark.timeout(900)
def test_seeds_that_change_members_break_no_promise():
    results = list(map(intact, SEEDS))

    failures = [result.describe_failure() for result in results if result.error]
    assert not failures, "\n".join(failures)
    assert all(result.counts["confirmed records"] for result in results)
    assert set(sum((result.faults for result in results), Counter())) >= set(KINDS)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("situation", "least_share"),
    [
        ("moves completed", 0.6),
        ("faults during a move", 0.6),
        ("removals completed", 0.2),
        ("wipes during a move", 0.2),
        ("lost nodes replaced", 0.1),
        ("new shards opened", 0.1),
        ("replicas deleted", 0.1),
        ("runs that replace every node", 0.05),
        ("configurations that were never committed", 0.05),
    ],
)
def test_a_fair_share_of_seeds_get_far(situation, least_share):
    reached = [seed for seed in SEEDS if intact(seed).counts[situation]]

    assert len(reached) >= least_share * len(SEEDS)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("safeguard", KNOCKOUTS)
def test_a_missing_safeguard_is_caught(safeguard):
    assert_caught(KNOCKOUTS[safeguard], among=lambda plan: plan.story)
