"""Real nodes with slow flushes, SQLite's own included. Slowing those takes a C compiler."""

import shutil
import sys
from contextlib import closing

import pytest

import tenure
from tenure_cluster.local import LocalCluster
from tests import programs
from tests.bench import slow_flush
from tests.cluster.server.test_disks import (
    DATABASE,
    RECORDS,
    SEGMENT,
    flipping,
    large,
    publish,
    stored,
)
from tests.cluster.vitals import events, running, wait_for_first_choice, wait_until_applied
from tests.waiting import until

ON_THE_LOOP = "a flush on the main thread"


@pytest.fixture
def slow_disk(tmp_path):
    if lack := slow_flush.missing() or (sys.platform != "linux" and "this is not Linux"):
        programs.give_up(lack)
    return lambda delay_ms: slow_flush.environment(tmp_path, delay_ms, ON_THE_LOOP)


def flushes_on_the_loop(cluster, name):
    """How many there were since the node last opened its port."""
    before, _, since = cluster.log_file(name).read_text().rpartition("node started")
    assert ON_THE_LOOP in before, "the library is not loaded"
    return since.count(ON_THE_LOOP)


def test_no_flush_of_a_slow_disk_runs_on_the_event_loop(tmp_path, slow_disk):
    """Through a first start, rolls, checkpoints, trims, a snapshot, and damage that is found."""
    with running(tmp_path, options=["--shards=1"], environment=slow_disk(5)) as cluster:
        wait_for_first_choice(cluster)
        payloads = RECORDS + large(36)
        publish(cluster, *payloads)
        until(lambda: not (cluster.data_dir("a") / SEGMENT).exists())
        assert flushes_on_the_loop(cluster, "c") == 0

        cluster.stop("c")
        shutil.rmtree(cluster.data_dir("c") / "shard-0")
        cluster.start("c")
        until(lambda: events(cluster, "c", "snapshot installed"))
        publish(cluster, b"after the snapshot")
        wait_until_applied(cluster)
        assert flushes_on_the_loop(cluster, "b") == 0

        cluster.stop("b")
        flipping(RECORDS[2].hex().encode())(cluster.data_dir("b") / DATABASE)
        cluster.start("b")
        cluster.wait_until_ready()
        publish(cluster, RECORDS[2])
        until(lambda: events(cluster, "b", "snapshot installed"))

        assert stored(cluster)[1] == [*payloads, b"after the snapshot"]
        assert [flushes_on_the_loop(cluster, name) for name in "abc"] == [0, 0, 0]


def test_a_leader_with_a_slow_disk_hands_over(tmp_path, slow_disk):
    fast = LocalCluster(tmp_path)
    ports = [int(address.rpartition(":")[2]) for address in fast.addresses.values()]
    slow = LocalCluster(tmp_path, ports=ports, environment=slow_disk(20))
    with closing(slow), closing(fast), tenure.Client(fast.address) as client:
        slow.start("a")  # The preferred leader of the catalog and of shard 0.
        fast.start("b")
        fast.start("c")
        slow.wait_until_ready()
        client.declare_stream("jobs", shards=3)

        def leaders_under_load():
            client.publish_many("jobs", [b"x"] * 3)
            status = client.status()
            return {shard.leader for shard in (status.catalog, *status.shards)}

        until(lambda: leaders_under_load() <= {"b", "c"})
