"""Handing over from a slow disk, on simulated machines."""

import asyncio
import random

import pytest

from tenure_cluster.node.flush_times import FlushTimes
from tests.cluster.raft.network import Clock
from tests.sim.history import Group
from tests.sim.plan import Plan
from tests.sim.simulation import SimulatedCluster


def run(story):
    """Call `story(machines, lead_for)`. The latter publishes, and returns who led meanwhile."""
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:
        machines = {machine.name: machine for machine in cluster.machines}

        async def main():
            client, _ = cluster.start()

            async def lead_for(seconds):
                leaders, end = [], cluster.loop.time() + seconds
                while cluster.loop.time() < end:
                    await client.publish("jobs", b"x", timeout=30)
                    await asyncio.sleep(0.1)
                    leader = machines["c"].process.node.hosts.shards[0].replica.leader
                    if leader and leaders[-1:] != [leader]:
                        leaders.append(leader)
                return "".join(leaders)

            assert (await lead_for(12)).endswith("a")
            await story(machines, lead_for)

        cluster.loop.run(main())


def test_a_slow_leader_hands_over_and_leads_again_only_when_it_is_fast():
    async def story(machines, lead_for):
        machines["a"].slow_flush_s = 0.02
        assert await lead_for(25) == "ab"
        machines["a"].slow_flush_s = 0
        assert await lead_for(8) == "b"
        assert await lead_for(5) == "ba"

    run(story)


def test_a_stuck_leader_hands_over_to_the_member_that_is_not_slow():
    async def story(machines, lead_for):
        machines["a"].slow_flush_s, machines["b"].slow_flush_s = 1e6, 0.1
        assert await lead_for(5) == "ac"

    run(story)


@pytest.mark.parametrize(("slow", "seconds"), [("abc", 6), ("bc", 6), ("a", 1)])
def test_a_leader_stays_unless_it_alone_is_slow_for_a_while(slow, seconds):
    async def story(machines, lead_for):
        for name in slow:
            machines[name].slow_flush_s = 0.1
        assert await lead_for(seconds) == "a"
        for name in slow:
            machines[name].slow_flush_s = 0
        assert await lead_for(4) == "a"

    run(story)


def test_an_idle_node_keeps_its_last_figure():
    times = FlushTimes(Clock())
    for took_s in (0.05, 0.02, 0.03, 0.04):
        assert times.quickest_s is None
        times.began(0)
        times.ended(0, took_s)
        times.end_period()
    for _ in range(10):
        times.end_period()
    assert times.quickest_s == 0.02


def test_a_large_flush_counts_with_its_time_for_each_part():
    times = FlushTimes(Clock())
    for _ in range(4):
        times.began(0, 8 * 2**20)
        times.ended(0, 0.128)
        times.end_period()
    assert times.quickest_s == 0.002
