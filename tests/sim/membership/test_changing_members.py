import asyncio
import random
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

from tenure_cluster.config.placement import Member, ShardPlacement
from tenure_cluster.node.holdings import Holdings
from tenure_cluster.raft import Configuration
from tests.sim.history import Group
from tests.sim.membership.faults import KINDS
from tests.sim.membership.knockouts import KNOCKOUTS
from tests.sim.plan import Plan
from tests.sim.search import assert_caught, intact
from tests.sim.simulation import SimulatedCluster, seeds_where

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
        ("surveys after a change of members", 0.2),
        ("learners that were vouched for", 0.1),
        ("lost nodes replaced", 0.1),
        ("new shards opened", 0.1),
        ("replicas deleted", 0.1),
        ("wipes while another node had failed", 0.05),
        ("targets of a move that were lost", 0.025),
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


def leave_and_return():
    """A node is a voter again before it has stored the placement that dropped it."""
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:

        async def story():
            client, _ = cluster.start()
            await client.declare_stream("jobs")
            for machine in cluster.machines:
                machine.slow_departure_s = 8.0
            for replicas in (2, 3):
                await client.update_cluster(replicas=replicas)
                await cluster.until(lambda: cluster.witness.members.placement.is_settled, "stuck")
            await asyncio.sleep(8.0)

        cluster.loop.run(story())
        return cluster.witness.counts


def test_a_node_keeps_a_replica_that_is_newer_than_its_placement(monkeypatch):
    counts = leave_and_return()
    assert (counts["voters removed"], counts["voters promoted"]) == (1, 1)
    assert not counts["replicas deleted"]

    monkeypatch.setattr(Holdings, "_may_discard", lambda _, host: host.replica.is_idle)
    with pytest.raises(AssertionError, match="deleted a copy"):
        leave_and_return()


async def add(cluster, client, name, *, host):
    machine = cluster.machines[0].another(name, host)
    await client.add_node(name, machine.address)
    machine.added_in = cluster.witness.members.placement.members[name].added_in
    machine.start()


def test_a_client_passes_over_a_removed_node_that_answers_under_a_members_name():
    """The old c is cut off from the other nodes, so it never learns that it was removed."""
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:
        members, network = cluster.witness.members, cluster.machines[0].wires.network

        async def settle(change):
            await change
            await cluster.until(lambda: members.placement.is_settled, "stuck")

        async def story():
            client, _ = cluster.start()
            await client.declare_stream("jobs")
            for host in ("a", "b", "c2"):
                network.sever("c", host)
            await client.update_cluster(replicas=2)
            await settle(client.remove_node("c", lost=True))
            await settle(add(cluster, client, "c", host="c2"))
            await settle(client.update_cluster(replicas=1))
            await settle(client.remove_node("a"))
            await settle(client.remove_node("b"))
            assert (await client.publish("jobs", b"")).offset == 0

        cluster.loop.run(story())


def test_a_node_that_is_given_up_while_it_leads_a_shard_still_completes_the_move():
    """The new nodes are slow, so it has lost its vote in the catalog before the shard can move."""
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:
        members = cluster.witness.members

        async def story():
            client, _ = cluster.start()
            await client.declare_stream("jobs")
            leader = (await client.status()).shards[0].leader
            for name in "fgh":
                await add(cluster, client, name, host=name)
            await cluster.until(lambda: members.placement.is_settled, "stuck")
            for machine in cluster.machines[3:]:
                machine.slow_holdings_s = 3.0
            for name in sorted({*"abc"} - {leader}):
                await client.remove_node(name)
            await client.remove_node(leader, lost=True)
            await cluster.until(lambda: members.placement.is_settled, "stuck")

        cluster.loop.run(story())
        assert members.placement.groups[0].configuration.voters == {*"fgh"}


def test_a_removed_node_does_not_take_the_place_of_its_namesake_as_sole_voter():
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:
        *others, removed = cluster.machines

        async def story():
            client, _ = cluster.start()
            await client.declare_stream("jobs")
            for machine in others:
                machine.kill()
            node = removed.process.node
            alone = ShardPlacement(Configuration(frozenset("c"), version=9), ("c",), ("c",))
            now = node.placement.current
            members, groups = {"c": Member("c2:1", added_in=5)}, dict.fromkeys(now.groups, alone)
            node.placement.learn(replace(now, version=30, members=members, groups=groups))
            await asyncio.sleep(5)

            assert "was removed" in node.router.redirect(0).message
            assert not any(host.replica.is_leader for host in node.hosts.all.values())

        cluster.loop.run(story())
