"""The search for a seed that notices a missing safeguard."""

from collections.abc import Callable
from functools import cache
from itertools import islice

from tests.sim.knockouts import Knockout
from tests.sim.plan import Plan
from tests.sim.simulation import seeds_where, simulate

_MOST_SEEDS = 300

intact = cache(simulate)
"""The tests share their runs of the product as it is."""


def assert_caught(knockout: Knockout, among: Callable[[Plan], object]) -> None:
    """Some seed must fail in the expected way without the safeguard, and pass with it."""
    seeds = islice(seeds_where(lambda plan: among(plan) and knockout.matters_in(plan)), _MOST_SEEDS)
    results = (simulate(seed, patches=knockout.patches) for seed in seeds)
    caught = next(
        (each for each in results if str(each.error).startswith(knockout.caught_as)), None
    )

    assert caught, "no seed noticed"
    assert f"--replay {caught.seed}" in caught.describe_failure()
    assert intact(caught.seed).error is None, intact(caught.seed).describe_failure()
