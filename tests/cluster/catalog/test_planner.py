"""The planner, against brute force on small clusters and against its promises on larger ones."""

import random
from collections import Counter
from itertools import combinations
from operator import add

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tenure_cluster.catalog.planner import plan
from tests.bench.planner import (
    Change,
    at_the_limits,
    beyond_the_limits,
    extremes,
    leaders,
    lower_bound,
    moves,
)

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)


@st.composite
def changes(draw, most_nodes, most_shards):
    """Any zones and any placement. Some nodes hold far more than others, and two are leaving."""
    # Hypothesis's own lists lean to the short and uniform, which need no path of several passes.
    chance = random.Random(draw(st.integers(0, 2**32)))
    nodes = [f"n{number}" for number in range(chance.randint(1, most_nodes))]
    labels = chance.choice([[""], ["x", "y"], ["x", "x", "y", "z"], ["x", "y", "z", "", ""]])
    holders = [*nodes, "leaving", "lost"]
    weights = [chance.random() ** 3 for _ in holders]
    current = [
        tuple(dict.fromkeys(chance.choices(holders, weights, k=chance.randint(0, 7))))
        for _ in range(chance.randint(1, most_shards))
    ]
    zones = {node: chance.choice(labels) for node in nodes}
    return Change(zones, chance.randint(1, min(5, len(nodes))), current)


larger = changes(most_nodes=16, most_shards=40)


def written(zones, replicas, current):
    """Read nodes as in "a:x b", with their zones, and shards as in "ab ba", a letter a node."""
    zones = {word[0]: word[2:] for word in zones.split()}
    return Change(zones, replicas, list(map(tuple, current.split())))


def unevenness(counts):
    return sorted(counts, reverse=True)


def crowding(zones, nodes):
    return unevenness(Counter(zones[node] or (node,) for node in nodes).values())


def best_spread_sets(zones, replicas):
    sets = list(combinations(zones, replicas))
    least = min(crowding(zones, nodes) for nodes in sets)
    return [nodes for nodes in sets if crowding(zones, nodes) == least]


def score(zones, current, planned):
    counts = Counter(node for nodes in planned for node in nodes)
    return unevenness(counts[node] for node in zones), moves(current, planned)


def best_score(zones, current, choices):
    """Try every choice for every shard, keeping the fewest moves that reach each set of loads."""
    fewest = {(0,) * len(zones): 0}
    for before, sets in zip(current, choices, strict=True):
        earlier, fewest = fewest, {}
        for nodes in sets:
            gains, cost = [node in nodes for node in zones], len(set(nodes) - set(before))
            for loads, moved in earlier.items():
                after = tuple(map(add, loads, gains))
                fewest[after] = min(moved + cost, fewest.get(after, moved + cost))
    return min((unevenness(loads), moved) for loads, moved in fewest.items())


def spread(zones, planned):
    fewest, most = extremes(zones, planned)
    return most - fewest


def assert_well_placed(case, planned):
    """Each shard has its number of nodes, and no zone with a free node is two behind another."""
    zone_of = {node: zone or (node,) for node, zone in case.zones.items()}
    sizes = Counter(zone_of.values())
    assert len(planned) == len(case.current)
    for nodes in planned:
        assert len(nodes) == len(set(nodes)) == case.replicas
        counts = Counter(zone_of[node] for node in nodes)
        most = max(counts.values())
        assert all(counts[zone] >= min(most - 1, size) for zone, size in sizes.items())


@seeded
@given(changes(most_nodes=6, most_shards=6))
@example(written("a b c d", 2, "bc ba a b ba"))  # A path undoes an earlier move.
@example(written("a:x b:y c:z d:z e:y f:y", 2, "cf cd b"))  # A path passes one shard twice.
def test_no_placement_is_more_even_or_as_even_with_fewer_moves(case):
    planned = case.plan()
    assert_well_placed(case, planned)
    choices = [best_spread_sets(case.zones, case.replicas)] * len(planned)
    best = best_score(case.zones, case.current, choices)
    assert score(case.zones, case.current, planned) == best


@seeded
@given(changes(most_nodes=6, most_shards=10))
@example(written("a b c d", 2, "a db d d"))  # One way to even leaders changes more than another.
def test_no_leaders_are_more_even_or_as_even_with_fewer_changes(case):
    planned, before = case.plan(), leaders(case.current)
    choices = [[(node,) for node in nodes] for nodes in planned]
    assert score(case.zones, before, leaders(planned)) == best_score(case.zones, before, choices)


@seeded
@given(larger)
def test_a_plan_keeps_the_zone_rule_and_is_even_within_each_zone(case):
    planned = case.plan()
    assert_well_placed(case, planned)
    counts = Counter(node for nodes in planned for node in nodes)
    for one, other in combinations(case.zones, 2):
        if case.zones[one] == case.zones[other]:
            assert abs(counts[one] - counts[other]) <= 1


@seeded
@given(larger)
def test_leaders_are_even_whenever_replicas_are(case):
    planned = case.plan()
    assert spread(case.zones, leaders(planned)) <= 1 or spread(case.zones, planned) > 1


def test_no_replica_moves_for_the_sake_of_even_leaders():
    # a, w and x have only two shards between them, so one of them leads none.
    case = written("a:1 b:1 c:1 d:1 u:2 v:2 w:2 x:2 y:2 z:2", 2, "aw ax bu bu bv cv cy cy dz dz")
    planned = case.plan()
    assert moves(case.current, planned) == 0
    assert extremes(case.zones, leaders(planned)) == (0, 2)


@seeded
@given(larger)
def test_planning_a_plan_changes_nothing(case):
    planned = case.plan()
    assert plan(case.zones, case.replicas, planned) == planned


@seeded
@given(larger, st.integers(0, 2**32))
def test_a_plan_that_is_partly_carried_out_needs_only_the_moves_that_were_left(case, seed):
    chance, planned = random.Random(seed), case.plan()
    midway = []
    for old, new in zip(case.current, planned, strict=True):
        # A move adds its nodes one at a time, and then removes the old ones.
        added = [node for node in new if node not in old]
        stages = [(*old, *added[:count]) for count in range(len(added) + 1)]
        midway.append(chance.choice([*stages, new]))
    assert moves(midway, plan(case.zones, case.replicas, midway)) <= moves(midway, planned)


@seeded
@given(larger)
def test_the_order_of_the_nodes_does_not_matter(case):
    backwards = dict(reversed(case.zones.items()))
    assert plan(backwards, case.replicas, case.current) == case.plan()


def test_a_zone_may_have_the_name_of_a_node_that_has_no_zone():
    assert plan({"a": "", "b": "a", "c": ""}, 2, [("a", "b")]) == [("a", "b")]


def test_a_new_node_is_given_followers_where_that_spares_the_leaders():
    current = [("a", "b"), ("b", "c"), ("c", "a")]
    planned = plan(dict.fromkeys("abcd", ""), 2, current)
    assert moves(current, planned) == 1
    assert leaders(planned) == leaders(current)


@pytest.mark.parametrize(
    ("zones", "voters", "expected"),
    [
        ("a b c d e f g", "gcefd", "gcefd"),
        ("a b c", "b", "bac"),
        ("a b c d e f", "fedxb", "fedba"),
        ("a:1 b:1 c:2 d:2 e:3 f:3 g:3", "gfdca", "gfdca"),
        ("a:1 b:1 c:1 d:2 e:2 f:3", "cbade", "cbdef"),
    ],
)
def test_the_catalog_keeps_its_voters_unless_the_zones_demand_otherwise(zones, voters, expected):
    assert written(zones, min(5, len(zones.split())), voters).plan() == [tuple(expected)]


@pytest.mark.parametrize("replicas", [0, 3])
def test_an_impossible_number_of_replicas_is_refused(replicas):
    with pytest.raises(ValueError, match=f"cannot place {replicas} replicas of a shard on 2 nodes"):
        plan({"a": "", "b": ""}, replicas, [()])


@pytest.mark.parametrize("cases", [at_the_limits, beyond_the_limits])
def test_large_clusters_become_even_with_no_more_moves_than_the_lower_bound(cases):
    for name, case in cases().items():
        planned = case.plan()
        assert_well_placed(case, planned)
        assert spread(case.zones, planned) <= 1, name
        assert spread(case.zones, leaders(planned)) <= 1, name
        assert moves(case.current, planned) == lower_bound(case, planned), name
        assert plan(case.zones, case.replicas, planned) == planned, name
