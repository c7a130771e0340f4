import asyncio
import time

import pytest

from tenure import AsyncClient, Client, Ledger
from tests.chaos import surges
from tests.chaos.__main__ import report
from tests.chaos.cluster import RelayedCluster
from tests.chaos.disks import Disks
from tests.chaos.nemesis import KINDS
from tests.chaos.run import Verdict, run
from tests.cluster import pipeline
from tests.sim.history import Group, GroupHistory, History, Job, Outcome, Publish, Reading


@pytest.mark.timeout(600)
async def test_a_short_run_of_every_fault_breaks_no_promise(tmp_path):
    verdict = await run(tmp_path, seconds=15)

    assert report(verdict) == 0
    assert set(verdict.faults) == set(KINDS)
    assert verdict.counts["large records"] >= 2
    assert verdict.counts["clients in bursts"] >= 60
    assert verdict.counts["hand-ons to another shard"] > 0


@pytest.mark.timeout(600)
async def test_replacing_every_node_amid_faults_breaks_no_promise(tmp_path):
    verdict = await run(tmp_path, seconds=5, replace=True)

    assert report(verdict) == 0
    assert not any((tmp_path / name).exists() for name in "abc")
    assert verdict.faults["wipe"] and verdict.faults["remove_node_as_lost"]
    assert any(fault.startswith("aimed at") for fault in verdict.faults)
    assert verdict.counts["snapshots sent"] > 0
    assert verdict.counts["hand-ons to another shard"] > 0


def test_a_slow_disk_and_a_delayed_link_each_hold_up_a_publish(tmp_path):
    with RelayedCluster(tmp_path, nodes=1) as cluster, Client(cluster.address) as client:

        def seconds_to_publish():
            began = time.monotonic()
            client.publish("jobs", b"")
            return time.monotonic() - began

        client.publish("jobs", b"")
        disks = Disks(cluster)
        disks.slow_down("a", 0.2)
        assert seconds_to_publish() >= 0.2
        assert disks.slow_flushes > 0
        disks.heal()
        cluster.partitions.delay("a", 0.1)
        assert seconds_to_publish() >= 0.2


@pytest.mark.parametrize("stored", [{}, {0: b"b"}, {0: b"a", 1: b"a"}])
def test_a_surge_that_is_lost_changed_or_repeated_fails(stored):
    with pytest.raises(AssertionError, match="lost, changed or invented"):
        surges.check({0: b"a"}, stored)


@pytest.mark.parametrize(
    ("arrived", "problem"), [("a", "lost:"), ("abb", "repeated:"), ("abc", "invented:")]
)
def test_a_hand_on_that_is_lost_repeated_or_invented_fails(arrived, problem):
    [found] = pipeline.differences("stream", "ab", arrived)
    assert found.startswith(problem)


async def test_a_cut_silences_one_node_to_one_other(tmp_path):
    with RelayedCluster(tmp_path) as cluster:

        async def wait_until(listener, *, hears):
            async with AsyncClient(cluster.addresses[listener]) as client:
                while {node.name for node in (await client.status()).nodes if node.up} != hears:
                    await asyncio.sleep(0.05)

        await wait_until("b", hears={"a", "b", "c"})
        cluster.partitions.cut("a", "b")
        await wait_until("b", hears={"b", "c"})
        await wait_until("c", hears={"a", "b", "c"})
        cluster.partitions.heal()
        await wait_until("b", hears={"a", "b", "c"})


@pytest.mark.parametrize(
    ("publishes", "problem"),
    [([], "idle:"), ([Publish("p", Job(b"a", None), Outcome.CONFIRMED, 1, (0, 0))], "lost:")],
)
def test_a_loss_or_an_idle_run_fails(publishes, problem, capsys):
    seen = GroupHistory(Group("workers", False, 1), readings=[Reading(0, Ledger())])
    verdict = Verdict()

    verdict.judge(History([seen], publishes))

    assert report(verdict) == 1
    assert problem in capsys.readouterr().out
