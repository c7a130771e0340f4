"""`tenure-server accept-loss`."""

import shutil
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest
from structlog.testing import capture_logs

from tenure import Client, Ledger, NotFound, Unavailable
from tenure_broker.testing import Driver
from tenure_cluster import raft
from tenure_cluster.errors import StartError
from tenure_cluster.recovery import accept_loss
from tenure_proto.batches import Item
from tests.commands import tenure, tenure_server
from tests.formats import stored
from tests.waiting import until


def test_a_lost_majority_waits_for_the_operator_and_then_serves_what_is_left(cluster, tmp_path):
    def accept(*options, typed=None):
        return tenure_server("accept-loss", "--data-dir", directory, *options, typed=typed)

    directory = tmp_path / "mistyped"
    assert "there is no data directory" in accept("--yes").complaint()
    assert not directory.exists()

    with Client(cluster.address) as client:
        cluster.kill("c")
        client.publish("jobs", "on a and b")
        cluster.kill("b")
        for name in "bc":
            shutil.rmtree(cluster.data_dir(name))
            cluster.start(name)
        until(lambda: cluster.log_file("b").read_text().count("replica cannot join") == 4)
        with pytest.raises(Unavailable):
            client.replay("jobs", timeout=0.3)

        directory = cluster.data_dir("b")
        assert "locked" in accept("--yes").complaint()
        cluster.stop("b")
        assert "holds 0, 1, 2, catalog" in accept("--shard", 3, "--yes").complaint()
        assert "pass --yes" in accept().complaint()
        assert "nothing was changed" in accept(typed="\n").complaint()
        assert list(directory.glob("*/loss-accepted")) == []
        assert "may be lost for good in catalog of" in accept("--shard", "catalog", typed="y\n").out
        assert [path.parent.name for path in directory.glob("*/loss-accepted")] == ["catalog"]
        assert accept("--yes").status == 0

        cluster.start("b")
        cluster.wait_until_ready()
        assert [record.text for record in client.replay("jobs")] == ["on a and b"]
        until(lambda: not list(directory.glob("*/loss-accepted")))


@pytest.fixture
def facts(tmp_path):
    return stored.unpack(stored.ARCHIVES[-1], tmp_path)


@pytest.fixture
def start_on(start_server, facts):
    return lambda directory: start_server(data_dir=directory, frozen=True, at=facts["at"] + 60)


def accept(directory, *options):
    return tenure_server("accept-loss", "--data-dir", directory, "--yes", *options)


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def every_stream_works(server):
    """Return the ledgers that were found, by stream and group."""
    with Client(server.address, timeout=5) as client:
        streams = client.streams()
        groups = [group for stream in streams for group in client.groups(stream.name)]
        ledgers = [client.ledger(group.stream, group.name) for group in groups]
        for name in ["new", *(stream.name for stream in streams)]:
            client.declare_group(name, "newcomers", start="new")
            client.publish(name, "after the loss")
            assert [job.text for job in client.poll(name, "newcomers", wait=5)] == [
                "after the loss"
            ]
        return {(g.stream, g.name): each for g, each in zip(groups, ledgers, strict=True)}


def test_a_single_node_that_is_whole_loses_nothing(facts, start_on, tmp_path):
    assert "Set aside" not in accept(tmp_path / "killed", "--shard", 1).out
    stored.check(start_on(tmp_path / "killed"), facts)


@pytest.mark.parametrize("lost", ["catalog/current/state.db", "catalog/current/journal/*"])
def test_a_single_node_gets_its_catalog_back_from_its_shards(lost, facts, start_on, tmp_path):
    directory = tmp_path / "killed"
    cut(min(directory.glob(lost)))
    with capture_logs() as log_lines:
        assert f"Set aside in {directory}/catalog/damaged-1" in accept(directory).out
    assert log_lines == []
    server = start_on(directory)
    with Client(server.address) as client:
        # Only the catalog knew of these deletions, so repeat them for the check below.
        with pytest.raises(NotFound, match="there is no"):
            client.groups("gone")
        client.declare_stream("gone")
        client.delete_stream("gone")
        client.declare_group("orders", "retired")
        client.delete_group("orders", "retired")
    stored.check(server, facts)
    every_stream_works(server)


@pytest.mark.parametrize("lost", ["current/state.db", "current/journal/*"])
def test_the_streams_of_a_lost_shard_go_on_without_its_records(lost, facts, start_on, tmp_path):
    directory = tmp_path / "killed"
    cut(min(directory.glob(f"shard-1/{lost}")))
    assert "shard 1 stopped" in accept(directory, "--shard", 0).complaint()
    assert accept(directory, "--shard", 1).status == 0
    ledgers = every_stream_works(start_on(directory))
    kept = sum(shard != 1 for shard, _ in facts["places"])
    assert kept <= ledgers["orders", "packers"].published <= kept + 1 < 21
    assert Ledger() in ledgers.values()


def test_a_single_node_does_not_take_a_missing_replica_for_a_new_one(start_on, tmp_path):
    directory = tmp_path / "killed"
    shutil.rmtree(directory / "shard-1")
    with pytest.raises(StartError, match="shard-1/current is missing"):
        start_on(directory)
    assert "shard-1/current is missing" in accept(directory, "--shard", 0).complaint()
    assert accept(directory).status == 0
    assert ("orders", "packers") in every_stream_works(start_on(directory))


def test_a_name_that_was_made_again_replaces_what_an_older_catalog_has(start_server, tmp_path):
    directory = tmp_path / "node"
    with client_until_stopped(start_server(data_dir=directory)) as client:
        client.publish("again", "old")
        client.declare_group("stays", "again")
    shutil.copytree(directory / "catalog", tmp_path / "older")
    with client_until_stopped(start_server(data_dir=directory)) as client:
        client.delete_stream("again")
        client.delete_group("stays", "again")
        client.declare_stream("again", shards=3)
        client.declare_group("stays", "again", max_attempts=2)
        client.publish("again", "new")
        expected = client.streams(), client.groups("stays")
    shutil.rmtree(directory / "catalog")
    (tmp_path / "older").rename(directory / "catalog")
    assert accept(directory).status == 0
    with client_until_stopped(start_server(data_dir=directory)) as client:
        assert (client.streams(), client.groups("stays")) == expected
        assert [record.text for record in client.replay("again")] == ["new"]


def test_a_stream_that_an_older_catalog_brings_back_is_not_collected_as_garbage(
    start_server, tmp_path
):
    directory = tmp_path / "node"
    with client_until_stopped(start_server(data_dir=directory, shards=1)) as client:
        client.publish("back", "old")
    shutil.copytree(directory / "catalog", tmp_path / "older")
    with (
        patch("tenure_broker.commands.garbage.collect"),
        client_until_stopped(start_server(data_dir=directory)) as client,
    ):
        client.publish_many("back", ["old"] * 3)
        client.delete_stream("back")
    shutil.rmtree(directory / "catalog")
    (tmp_path / "older").rename(directory / "catalog")
    with patch("tenure_broker.storage.budget.STEP_ROWS", 1):
        accept_loss.accept(directory, None, ask=False)
    with closing((driver := Driver(raft.database_path(directory / "shard-0"))).shard):
        assert driver.shard.next_due_ms() is None
        driver.publish("back", [Item(b"new")])
        driver.advance()
        assert list(driver.replay("back")) == [(0, Item(b"new"))]


@contextmanager
def client_until_stopped(server):
    with Client(server.address) as client:
        yield client
    server.__exit__()


@pytest.mark.parametrize("lost", ["catalog", "shard-1"])
def test_a_backup_and_restore_make_catalog_and_shards_agree(lost, start_on, tmp_path):
    directory, backup = tmp_path / "killed", tmp_path / "after-the-loss"
    cut(raft.database_path(directory / lost))
    raft.accept_loss(directory / lost)  # All that the command can do for a node with peers.
    assert tenure("backup", backup, "--address", start_on(directory).address).status == 0
    assert tenure_server("restore", backup, "--data-dir", tmp_path / "new").status == 0
    assert ("orders", "packers") in every_stream_works(start_on(tmp_path / "new"))
