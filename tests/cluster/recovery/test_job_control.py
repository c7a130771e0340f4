"""Limits, results, schedules and the marks of hand-ons, through a restore or a loss."""

import shutil
from contextlib import contextmanager
from datetime import datetime

import pytest

from tenure import Client, Conflict, JobFailed
from tenure._cli.commands import backup
from tenure_cluster.peers.hand_on_relay import HandOnRelay
from tenure_proto import limits
from tests.commands import tenure, tenure_server

START = 1_800_000_000


@pytest.fixture
def running(start_server, tmp_path):
    """Run a node for a while, with its clock at so many seconds after `START`."""

    @contextmanager
    def running(at, directory="node"):
        node = start_server(data_dir=tmp_path / directory, frozen=True, at=START + at)
        with Client(node.address) as client:
            yield node, client
        node.__exit__()

    return running


@pytest.fixture
def back_up_and_restore(tmp_path):
    def run(node):
        path = tmp_path / "backup"
        assert tenure("backup", path, "--address", node.address).status == 0
        assert tenure_server("restore", path, "--data-dir", tmp_path / "new").status == 0

    return run


@pytest.fixture
def lose(tmp_path):
    """Lose a replica of the stopped node, or all since a copy of it, and accept that."""

    def lose(replica, back_to=None):
        shutil.rmtree(tmp_path / "node" / replica)
        if back_to:
            back_to.rename(tmp_path / "node" / replica)
        assert tenure_server("accept-loss", "--data-dir", tmp_path / "node", "--yes").status == 0

    return lose


def slots(client, stream):
    dates = (each.headers[limits.SCHEDULED_FOR] for each in client.replay(stream))
    return [datetime.fromisoformat(each).timestamp() - START for each in dates]


def test_limits_a_pause_results_and_schedules_survive_a_restore(running, back_up_and_restore):
    with running(0) as (node, client):
        client.declare_group("jobs", "w", max_inflight=2, rate="9/s", burst=9, max_per_key=1)
        done, cancelled = client.publish_many("jobs", ["done", "cancelled"])
        client.cancel("jobs", "w", cancelled)
        client.poll("jobs", "w")[0].complete(result="42")
        for priority in range(3):
            client.publish("jobs", str(priority), priority=priority, id=str(priority), unique=True)
        client.pause("jobs", "w")
        client.declare_schedule("often", "ticks", every=10)
        node.advance(10)
        before = client.groups("jobs"), client.schedules()
        back_up_and_restore(node)

    with running(45, "new") as (node, client):
        assert (client.groups("jobs"), client.schedules()) == before
        assert client.result("jobs", "w", done) == b"42"
        with pytest.raises(JobFailed, match="cancelled"):
            client.result("jobs", "w", cancelled)
        assert client.poll("jobs", "w") == []
        client.resume("jobs", "w")
        assert [job.text for job in client.poll("jobs", "w", limit=9)] == ["2", "1"]
        node.advance(5)
        assert slots(client, "ticks") == [10, 40, 50]


def test_schedules_that_change_during_a_backup_are_restored_as_the_catalog_has_them(
    running, back_up_and_restore, monkeypatch
):
    def change_then_copy_the_catalog(*arguments):
        client.delete_schedule("deleted")
        client.declare_schedule("added", "added", every=10)
        client.declare_schedule("moved", "second", every=10)
        client.delete_stream("first")
        real_copy(*arguments)

    real_copy = backup._copy
    monkeypatch.setattr(backup, "_copy", change_then_copy_the_catalog)
    with running(0) as (node, client):
        client.declare_schedule("moved", "first", every=10)
        client.declare_schedule("deleted", "deleted", every=10)
        node.advance(10)
        back_up_and_restore(node)
        expected = client.schedules()

    with running(15, "new") as (node, client):
        assert client.schedules() == expected
        node.advance(5)
        assert [slots(client, name) for name in ("second", "added", "deleted")] == [
            [20],
            [20],
            [10],
        ]


def test_a_lost_catalog_gets_its_schedules_back_and_knows_what_nobody_has_set(running, lose):
    with running(0) as (node, client):
        client.declare_group("jobs", "w", lease=60, fair=True)
        client.pause("jobs", "w")
        client.declare_schedule("often", "ticks", every=10)
        node.advance(10)
        before = client.streams(), client.groups("jobs"), client.schedules()
    lose("catalog")

    with running(15) as (node, client):
        assert (client.streams(), client.groups("jobs"), client.schedules()) == before
        assert client.declare_stream("jobs", max_age=600).max_age == 600
        assert client.declare_group("jobs", "w", max_attempts=9).max_attempts == 9
        with pytest.raises(Conflict, match="lease"):
            client.declare_group("jobs", "w", lease=9)
        client.declare_schedule("another", "more", every=5)
        node.advance(5)
        client.delete_schedule("often")
        node.advance(5)
        assert (slots(client, "ticks"), slots(client, "more")) == ([10, 20], [20, 25])


def test_a_lost_shard_gets_its_schedules_back(running, lose):
    with running(0) as (node, client):
        client.declare_schedule("often", "ticks", every=10)
    lose("shard-0")
    with running(35) as (node, client):
        node.advance(5)
        assert slots(client, "ticks") == [30, 40]


def hand_on(node, client, text):
    client.publish("source", b"")
    client.poll("source", "w")[0].complete(publish={"target": [text]})
    node.advance(0)


@pytest.mark.parametrize(
    ("replica", "arrived"), [("shard-0", "abc"), ("shard-1", "c"), ("catalog", "abc")]
)
def test_hand_ons_go_on_after_a_loss_at_either_end(replica, arrived, running, lose):
    with running(0) as (node, client):
        hand_on(node, client, "a")
        hand_on(node, client, "b")
        assert [each.shard_ids for each in client.streams()] == [(0,), (1,)]
    lose(replica)
    with running(1) as (node, client):
        hand_on(node, client, "c")
        assert "".join(each.text for each in client.replay("target")) == arrived


def test_rows_that_an_older_outbox_sends_again_are_passed_over(
    running, lose, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(HandOnRelay, "start_deliveries", lambda *_: None)
        with running(0) as (node, client):
            client.publish("source", b"")
            client.poll("source", "w")[0].complete(publish={"target": ["a"]})
    shutil.copytree(tmp_path / "node/shard-0", tmp_path / "older")
    with running(1) as (node, client):
        hand_on(node, client, "b")
    lose("shard-0", back_to=tmp_path / "older")
    with running(2) as (node, client):
        hand_on(node, client, "c")
        assert [each.text for each in client.replay("target")] == ["a", "b", "c"]
