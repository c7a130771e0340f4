"""What the release lets a program store or do, and the new code must cope with."""

import shutil
from contextlib import closing

from tenure import Client
from tests.cluster.wire import Wire

NOW_IN_MICROSECONDS = 1_800_000_000_000_000


def test_a_start_in_microseconds_breaks_no_client_before_or_after_the_upgrade(
    make_cluster, old, new
):
    nodes = make_cluster(1)
    nodes.launch_all(old)
    with closing(Wire(nodes.address)) as wire:
        wire.declare_group("s", "odd", start={"position": {"time_ms": NOW_IN_MICROSECONDS}})
    listing = ("tenure", "group", "list", "--address", nodes.address)
    assert "OverflowError" in old.command(*listing).stderr
    with Client(nodes.address) as client:
        assert [group.start.year for group in client.groups("s")] == [9999]
        nodes.restart("a", new)
        assert client.update_group("s", "odd", lease=5).lease == 5
    assert [version.command(*listing).returncode for version in (old, new)] == [0, 0]


def test_consume_says_that_it_created_a_group_on_the_releases_server(make_cluster, old, new):
    nodes = make_cluster(1)
    nodes.launch_all(old)
    with Client(nodes.address) as client:
        client.publish_many("s", ["one", "two"])
    consume = ("tenure", "consume", "s", "g", "--limit=1", "--address", nodes.address)
    assert [new.command(*consume).stderr for _ in range(2)] == [
        "tenure: stream 's' has no group 'g'; trying to create it\n"
        "tenure: created group 'g' of stream 's', which starts with 2 records\n",
        "",
    ]


def test_a_client_outlasts_a_restore_of_the_releases_server(make_cluster, old, tmp_path):
    nodes = make_cluster(1)
    nodes.launch_all(old)
    with Client(nodes.address) as client:
        client.publish("s", "kept")
        backup = tmp_path / "backup"
        assert old.command("tenure", "backup", backup, "--address", nodes.address).returncode == 0
        for text in "abc":
            client.publish("s", text)
        nodes.stop_all()
        shutil.rmtree(nodes.data_dir("a"))
        nodes.restore(backup, old)
        nodes.launch_all(old)
        assert client.publish("s", "after").offset == 1
