"""Handing over from a slow disk, on simulated machines."""

import asyncio
import random

import pytest

from tenure_cluster.node.flush_times import FlushTimes
from tenure_cluster.raft import Replica
from tests.sim.history import Group
from tests.sim.plan import Plan
from tests.sim.simulation import SimulatedCluster


def run(story, *, warm_up_s=12, old_nodes=()):
    """Call `story(machines, lead_for)`. The latter publishes, and returns who led meanwhile."""
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30), old_nodes=old_nodes)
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

            await client.declare_stream("jobs")
            await lead_for(warm_up_s)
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


@pytest.mark.parametrize("old_nodes", [(), ("b", "c")])
def test_a_stuck_leader_hands_over_for_good_without_its_peers_figures(old_nodes):
    async def story(machines, lead_for):
        assert machines["a"].process.node.hosts.shards[0].replica.is_leader
        machines["a"].slow_flush_s = 1e6
        assert await lead_for(4) == "ab"
        b = machines["b"].process.node.hosts.shards[0].replica
        b.transfer_leadership = lambda to: pytest.fail(f"proposals would pause for {to}")
        assert await lead_for(20) == "b"

    run(story, warm_up_s=0, old_nodes=old_nodes)


@pytest.mark.parametrize("flush_s", [0.1, 0.3, 0.6, 1, 2])
def test_disks_that_slow_down_and_recover_together_cause_no_handover(flush_s):
    async def story(machines, lead_for):
        for slow_flush_s in (flush_s, 0):
            for machine in machines.values():
                machine.slow_flush_s = slow_flush_s
            assert await lead_for(15) == "a"

    run(story)


def test_a_preferred_leader_is_offered_nothing_while_it_installs_a_snapshot():
    async def story(machines, lead_for):
        machines["a"].kill()
        await lead_for(2)
        machines["a"].start()
        await lead_for(5)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Replica, "is_installing", property(lambda each: not each.is_leader))
            assert await lead_for(10) == "b"
        assert await lead_for(2) == "ba"

    run(story)


@pytest.mark.parametrize(("slow", "seconds"), [("bc", 6), ("a", 1)])
def test_a_leader_stays_unless_it_alone_is_slow_for_a_while(slow, seconds):
    async def story(machines, lead_for):
        for name in slow:
            machines[name].slow_flush_s = 0.1
        assert await lead_for(seconds) == "a"
        for name in slow:
            machines[name].slow_flush_s = 0
        assert await lead_for(4) == "a"

    run(story)


def test_an_idle_node_keeps_its_last_figures():
    times = FlushTimes()
    for period in ([0.09], [0.05, 0.02], [0.03], [0.04], [0.05], [], [], [], []):
        for took_s in period:
            times.add(took_s, 100)
        times.end_period()
    assert list(times.quickest_us) == [20_000, 30_000, 40_000, 50_000]


def test_a_large_flush_counts_with_its_time_for_each_part():
    times = FlushTimes()
    times.add(0.128, 8 * 2**20)
    times.end_period()
    assert list(times.quickest_us) == [2000]
