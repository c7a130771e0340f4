"""The placement's edits and moves, with each group played by Raft's own choice of steps."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from tenure_cluster.catalog import moves
from tenure_cluster.catalog import placement_edits as edits
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import MAX_NODES, Placement, is_well_formed
from tenure_cluster.raft import Configuration
from tenure_cluster.raft.configuration import next_step
from tenure_proto.refusals import CATALOG, RefusedError


def formed(nodes, shards=6, replicas=3):
    return Placement.of(Formation(tuple(nodes), shards, replicas), {n: f"{n}:1" for n in nodes})


def added(placement, names):
    for name in names:
        placement = edits.add_node(placement, name, f"{name}:1", "")
    return placement


def advanced(placement, down="", configurations=None):
    up = placement.members.keys() - {*down}
    led = {shard for shard, group in placement.groups.items() if group.has_majority(up)}
    return moves.advanced(placement, moves.Observed(up, {}, configurations or {}, led))


def stepped(placement, down=""):
    """Let each group that has a majority take one step, and the catalog record that."""
    up, reports = placement.members.keys() - {*down}, {}
    for shard, group in placement.groups.items():
        if group.has_majority(up):
            leader = next(node for node in group.voters if node in up)
            if step := next_step(group.configuration, placement.goal(shard), leader, up):
                reports[shard, leader] = step
    return advanced(placement, down, reports)


def rested(placement, down=""):
    for _ in range(1000):
        if (after := stepped(placement, down)) == placement:
            return placement
        placement = after
    raise AssertionError("it never comes to rest")


def shards(placement):
    return [placement.groups[shard] for shard in range(placement.shards)]


def counts(placement):
    return Counter(node for group in shards(placement) for node in group.voters)


def moving(placement):
    return [shard for shard, group in enumerate(shards(placement)) if group.is_moving]


def test_few_moves_run_at_once_until_the_nodes_are_even():
    placement, most = added(formed("abc"), "def"), 0
    while not placement.is_settled:
        placement = stepped(placement)
        copying = [group for group in shards(placement) if {*group.target} - {*group.voters}]
        most = max(most, len(copying))
    assert most == moves.MAX_MOVES
    assert counts(placement) == dict.fromkeys("abcdef", 3)
    assert sorted(group.target[0] for group in shards(placement)) == [*"abcdef"]


def test_no_move_starts_to_a_node_that_is_down_and_none_holds_up_the_others():
    placement = added(formed("abc"), "de")
    plans = {n: replace(placement.groups[n], planned=("a", "b", "ddddee"[n])) for n in range(6)}
    placement = replace(placement, groups={**placement.groups, **plans})
    assert moving(advanced(placement, down="de")) == []
    placement = rested(advanced(placement), down="d")
    assert (moving(placement), counts(placement)["e"]) == ([0, 1], 2)
    assert rested(placement).is_settled


def test_a_stuck_move_that_is_given_a_new_target_takes_a_turn_again():
    placement = added(formed("abc", shards=3), "de")
    first, second, third = shards(placement)
    stuck = replace(third, target=(*"abe",), planned=(*"abd",), origin=(*"abc",))
    groups = {0: replace(first, planned=(*"abd",)), 1: replace(second, planned=(*"abd",)), 2: stuck}

    placement = advanced(replace(placement, groups={**placement.groups, **groups}), down="e")

    assert moving(placement) == [0, 2]
    assert placement.groups[2].target == (*"abd",)


def test_the_shards_that_have_lost_a_copy_go_first():
    placement = added(formed("abcde", shards=10), "fgh")
    placement = advanced(edits.remove_node(placement, "e", lost=True), down="e")
    assert moving(placement) == [2, 3]
    assert all("e" in placement.groups[shard].voters for shard in (2, 3))


def test_a_node_is_dropped_only_once_no_group_counts_on_it():
    placement = edits.remove_node(formed("abcd"), "a", lost=False)
    while "a" in placement.members:
        placement = stepped(placement)
    assert placement.removed == ("a",)
    assert not any("a" in group.voters for group in placement.groups.values())
    assert edits.remove_node(placement, "a", lost=False) == placement


@pytest.mark.parametrize("shard", [CATALOG, 0])
def test_a_learner_is_not_dropped_since_its_promotion_may_have_been_announced(shard):
    placement = added(formed("abc", shards=1), "d")
    learning = Configuration(frozenset("abc"), learners=frozenset("d"), version=2)
    groups = {**placement.groups, shard: replace(placement.groups[shard], configuration=learning)}

    placement = advanced(edits.remove_node(replace(placement, groups=groups), "d", lost=False))

    assert "d" in placement.members
    assert rested(placement).removed == ("d",)


def test_a_new_shard_opens_only_with_all_its_replicas():
    placement = edits.update_cluster(formed("abc", shards=1), None, 3, {*"bc"})
    assert not any("a" in group.voters for group in shards(placement)[1:])
    assert rested(placement, down="a").open_shards == 1
    placement = rested(placement)
    assert (placement.open_shards, counts(placement)) == (3, dict.fromkeys("abc", 3))


def test_another_node_founds_a_new_shard_whose_founder_is_lost():
    placement = edits.update_cluster(formed("abcd", shards=1), None, 2, {"d"})
    assert placement.groups[1].voters == ("d",)
    placement = edits.remove_node(placement, "d", lost=True)
    stale = {(1, "d"): Configuration(frozenset("d"), version=1)}
    assert "d" not in advanced(placement, configurations=stale).groups[1].voters
    assert rested(placement, down="d").open_shards == 2


def test_cancelling_undoes_the_moves_and_keeps_a_retiring_node():
    before = formed("abcd")
    placement = edits.remove_node(before, "a", lost=False)
    for _ in range(3):
        placement = stepped(placement)
    assert moving(placement)
    placement = rested(edits.cancel_moves(placement))
    assert placement.is_settled
    assert placement.members == before.members
    assert [{*each.voters} for each in shards(placement)] == [{*e.voters} for e in shards(before)]


@pytest.mark.parametrize(("before", "wanted"), [(3, 1), (1, 3)])
def test_a_cancelled_change_of_replicas_does_not_come_back_with_the_next_plan(before, wanted):
    placement = edits.update_cluster(formed("abc", replicas=before), wanted, None, set())
    placement = rested(edits.cancel_moves(stepped(placement)))
    placement = rested(edits.update_node(placement, "b", None, "west", set()))
    assert {len(shard.voters) for shard in shards(placement)} == {before} == {placement.replicas}


def test_cancelling_does_not_stop_the_repair_after_a_loss():
    placement = stepped(edits.remove_node(formed("abcd"), "a", lost=True), down="a")
    assert counts(rested(edits.cancel_moves(placement), down="a")) == dict.fromkeys("bcd", 6)


def test_a_catalog_that_was_formed_with_more_than_five_voters_sheds_them():
    catalog = rested(formed("abcdefg")).groups[CATALOG].configuration
    assert (len(catalog.voters), len(catalog.learners)) == (5, 2)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda p: edits.add_node(p, "a", "x:1", ""), "already a node a, at a:1"),
        (lambda p: edits.add_node(p, "e", "a:1", ""), "node a is already at a:1"),
        (lambda p: edits.update_node(p, "b", "a:1", None, set()), "node a is already at a:1"),
        (lambda p: edits.update_node(p, "e", None, "x", set()), "no node 'e'"),
        (lambda p: edits.update_node(p, "b", "x:1", None, {*"ab"}), "running at b:1; stop it"),
        (lambda p: edits.remove_node(p, "b", lost=False), "too few nodes are left for 3"),
        (lambda p: edits.add_node(p, "d", "d:1", ""), "still being removed"),
        (lambda p: edits.update_cluster(p, 4, None, set()), "the cluster has 3"),
        (lambda p: edits.update_cluster(p, None, 5, set()), "can only gain more"),
        (lambda p: edits.remove_node(added(p, "e"), "c", lost=True), "no majority without c, d"),
        (lambda p: added(p, [f"n{n}" for n in range(MAX_NODES)]), "64"),
    ],
)
def test_an_edit_that_cannot_work_is_refused(edit, words):
    with pytest.raises(RefusedError, match=words):
        edit(edits.remove_node(formed("abcd"), "d", lost=True))


def random_edit(rng, placement):
    name, zone = rng.choice("abcdefghi"), rng.choice(["", "x", "y", "z"])
    replicas, count = rng.choice([None, 1, 2, 3, 5]), placement.shards + rng.randrange(2)
    lost = rng.random() < 0.3
    return rng.choice(
        [
            lambda p: edits.add_node(p, name, f"{name}:1", zone),
            lambda p: edits.add_node(p, name, f"{name}:1", zone),
            lambda p: edits.update_node(p, name, None, zone, set()),
            lambda p: edits.remove_node(p, name, lost=lost),
            lambda p: edits.update_cluster(p, replicas, count, p.members.keys() - p.lost),
            edits.cancel_moves,
        ]
    )


@pytest.mark.parametrize("seed", range(150))
def test_any_series_of_edits_comes_to_rest_on_the_nodes_that_are_left(seed):
    rng = random.Random(seed)
    placement = rng.choice([formed("a", 2, 1), formed("abc", 3), formed("abcde", 4)])
    for _ in range(25):
        edit = random_edit(rng, placement)
        try:
            placement = edit(placement)
        except RefusedError:
            continue
        assert edit(placement).members == placement.members
        for _ in range(rng.randrange(5)):
            placement = stepped(placement, down=rng.sample("abcdefghi", rng.randrange(2)))
            wire = replace(placement, version=1).to_wire()
            assert is_well_formed(wire)
            assert Placement.from_wire(wire) == replace(placement, version=1)
            for group in placement.groups.values():
                assert {*group.voters, *group.target, *group.planned} <= placement.members.keys()
    assert rested(placement).is_settled
    placement = rested(edits.update_cluster(rested(placement), None, None, set()))
    assert placement.is_settled
    assert {len(group.voters) for group in shards(placement)} == {placement.replicas}
    assert placement.groups[CATALOG].configuration.members == placement.members.keys()
