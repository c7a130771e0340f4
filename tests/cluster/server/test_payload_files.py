"""Large records on real nodes, whose databases point into the journals' segments."""

import shutil
from pathlib import Path

import pytest

import tenure
from tenure_proto.units import MIB
from tests.cluster.server.test_disks import (
    SEGMENT,
    SET_ASIDE,
    flipping,
    large,
    make_leader,
    publish,
    read_request,
    stored,
)
from tests.cluster.vitals import (
    events,
    last_words,
    needs_proc,
    running,
    size_of,
    wait_until_applied,
)
from tests.cluster.wire import at_leader, refusal
from tests.commands import tenure as tenure_command
from tests.commands import tenure_server
from tests.waiting import until

FIRST_FILE = "shard-0/current/state.db-payloads/0000000001.segment"
PAYLOADS = large(34)
"""Enough for a save, after which the journal gives up its first segment."""


def fill(cluster):
    publish(cluster, *PAYLOADS)
    wait_until_applied(cluster)
    until(lambda: not any((cluster.data_dir(name) / SEGMENT).exists() for name in cluster.names))


@pytest.fixture
def one(tmp_path):
    with running(tmp_path, nodes=1, options=["--shards=1"]) as cluster:
        fill(cluster)
        yield cluster


@needs_proc
def test_a_large_record_is_written_once_and_outlives_a_kill(one):
    io = Path(f"/proc/{one.processes['a'].pid}/io").read_text()
    written_bytes = int(io.partition("wchar:")[2].split()[0])
    assert len(PAYLOADS) * MIB < written_bytes < 1.2 * len(PAYLOADS) * MIB
    one.kill("a")
    one.start("a")
    assert stored(one)[1] == PAYLOADS


def test_a_copy_of_the_data_directory_that_splits_the_links_is_whole(one, tmp_path):
    one.stop("a")
    one.data_dir("a").rename(tmp_path / "old")
    shutil.copytree(tmp_path / "old", one.data_dir("a"))
    one.start("a")
    publish(one, more := b"more" * 9000)
    assert stored(one)[1] == [*PAYLOADS, more]


def test_a_backup_has_the_bytes_and_is_refused_if_they_are_damaged(one, start_server, tmp_path):
    def back_up(name):
        return tenure_command("backup", tmp_path / name, "--address", one.address, "--timeout=1s")

    assert back_up("whole").status == 0
    flipping(PAYLOADS[2])(one.data_dir("a") / FIRST_FILE)
    assert back_up("damaged").status != 0 and not (tmp_path / "damaged").exists()
    assert f"{FIRST_FILE} fails its checksum" in last_words(one, "a")
    assert tenure_server("restore", tmp_path / "whole", "--data-dir", tmp_path / "new").status == 0
    with tenure.Client(start_server(data_dir=tmp_path / "new").address) as client:
        assert [record.payload for record in client.replay("jobs")] == PAYLOADS


def test_a_single_node_keeps_its_saved_records_when_its_journal_is_lost(one):
    one.stop("a")
    shutil.rmtree((one.data_dir("a") / SEGMENT).parent)
    assert tenure_server("accept-loss", "--yes", "--data-dir", one.data_dir("a")).status == 0
    one.start("a")
    assert stored(one)[1] == PAYLOADS


def test_damage_inside_a_journal_is_met_again_in_the_record_that_it_hit(one, connect):
    one.stop("a")
    flipping(PAYLOADS[32])(max((one.data_dir("a") / SEGMENT).parent.iterdir()))
    assert tenure_server("accept-loss", "--yes", "--data-dir", one.data_dir("a")).status == 0
    one.start("a")
    assert (
        at_leader(one, lambda wire: wire.broker.Read(read_request(33)).payload)[1] == PAYLOADS[33]
    )
    assert refusal(connect(one.address).broker.Read, read_request(32)).reason == "NO_LEADER"
    assert "fails its checksum" in last_words(one, "a")


def test_a_single_node_stops_at_a_damaged_payload_rather_than_serve_it(one, connect):
    flipping(PAYLOADS[2])(one.data_dir("a") / FIRST_FILE)
    read = connect(one.address).broker.Read
    assert read(read_request(1)).payload == PAYLOADS[1]
    assert refusal(read, read_request(2)).reason == "NO_LEADER"
    assert f"{one.data_dir('a') / FIRST_FILE} fails its checksum" in last_words(one, "a")
    assert tenure_server("accept-loss", "--yes", "--data-dir", one.data_dir("a")).status == 0
    assert (one.data_dir("a") / FIRST_FILE.replace("current", "damaged-1")).exists()
    one.start("a")
    publish(one, PAYLOADS[3])
    assert stored(one)[1] == [PAYLOADS[3]]


def test_one_of_three_is_rebuilt_from_the_payload_files_of_another(tmp_path):
    with running(tmp_path, options=["--shards=1"]) as three:
        fill(three)
        three.stop("a")
        (three.data_dir("a") / FIRST_FILE).unlink()
        three.start("a")
        until(lambda: events(three, "a", "snapshot installed"))
        assert f"{FIRST_FILE} is missing" in events(three, "a", SET_ASIDE)[0]["why"]
        make_leader(three, "a")
        assert stored(three) == ("a", [*PAYLOADS, b"last"])


def test_an_idle_node_empties_the_files_that_a_deletion_left_mostly_dead(start_server, tmp_path):
    with tenure.Client(start_server(shards=1).address) as client:
        for payload in PAYLOADS[:10]:
            client.publish("kept", payload)
            client.publish_many("deleted", [bytes(7 * MIB)] * 2)
        assert size_of(tmp_path, "state.db-payloads/*") >= 160 * MIB
        client.delete_stream("deleted")
        until(lambda: size_of(tmp_path, "state.db-payloads/*") <= 96 * MIB)
        assert [client.read("kept", 0, offset).payload for offset in range(10)] == PAYLOADS[:10]
