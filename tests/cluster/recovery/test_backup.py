"""Taking a backup: the file, and the copies that a node hands out."""

import stat
from contextlib import closing

import pytest

from tenure import Client, Outgoing
from tenure._cli.commands import backup
from tenure_cluster.api import backup as service
from tenure_cluster.local import free_ports
from tenure_proto import backups
from tenure_proto.v1.admin_pb2 import BackupRequest
from tenure_proto.v1.backup_pb2 import BackupHeader
from tests.broker.small_index import shrink_id_index
from tests.cluster.wire import Wire, refusal
from tests.commands import tenure, tenure_server
from tests.waiting import until


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups"


@pytest.fixture
def chunk(server):
    def chunk(copy_id, sequence=0, shard=0):
        request = BackupRequest(shard=shard, copy_id=copy_id, sequence=sequence)
        return wire.admin.Backup(request).chunk

    with closing(Wire(server.address)) as wire:
        yield chunk


def test_a_backup_is_private_and_replaces_nothing_unasked(server, folder):
    path = folder / "nightly"
    command = ("backup", path, "--address", server.address)
    path.write_text("precious")
    assert "pass --yes" in tenure(*command).complaint(2)
    assert tenure(*command, typed="n\n").status == 1
    assert path.read_text() == "precious"
    assert tenure(*command, "--yes", "--json").json["bytes"] == path.stat().st_size
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(folder.iterdir()) == [path]


def test_a_failed_backup_leaves_the_old_one_and_no_draft(start_server, folder):
    path = folder / "nightly"
    path.write_text("precious")
    nowhere = ("--address", f"127.0.0.1:{free_ports(1)[0]}", "--timeout", "100ms", "--yes")
    assert tenure("backup", path, *nowhere).status == 3
    in_memory = start_server(memory=True).address
    assert "--memory" in tenure("backup", path, "--address", in_memory, "--yes").complaint()
    assert "not a regular file" in tenure("backup", folder, *nowhere).complaint()
    assert "No such file" in tenure("backup", folder / "no" / "such", *nowhere).complaint()
    assert (list(folder.iterdir()), path.read_text()) == ([path], "precious")


def test_a_repeated_call_gets_the_same_chunk_and_others_are_refused(chunk):
    assert chunk(1) == chunk(1) != chunk(1, 1) == chunk(1, 1)
    assert refusal(chunk, 1, 3).reason == refusal(chunk, 2, 1).reason == "NOT_FOUND"
    assert (
        refusal(chunk, 3, shard=3).reason
        == refusal(chunk, 3, shard=-2).reason
        == "INVALID_ARGUMENT"
    )


def test_copies_are_bounded_and_an_abandoned_one_is_dropped(chunk, monkeypatch):
    monkeypatch.setattr(service, "IDLE_S", 3600)
    for copy_id in range(service.MAX_COPIES):
        chunk(copy_id)
    assert refusal(chunk, 99).reason == "BUSY"
    monkeypatch.setattr(service, "IDLE_S", 0)
    chunk(0, 1)
    assert refusal(chunk, 0, 2).reason == "NOT_FOUND"
    assert chunk(99)


def test_a_copy_that_loses_its_leader_starts_again(cluster, start_server, folder, tmp_path):
    payloads = [bytes([number]) * 2**20 for number in range(4)]
    with Client(cluster.address) as client, (folder / "nightly").open("w+b") as file:
        client.publish_many("jobs", payloads)
        header = BackupHeader(shards=3)
        writer, killed = backups.Writer(file, header), []

        def kill_once():
            if not killed:
                killed.append(until(lambda: client.status().shards[0].leader))
                cluster.kill(killed[0])

        for shard in backups.parts(header):
            backup._copy(client, shard, writer, kill_once)
        writer.finish()
    assert tenure_server("restore", folder / "nightly", "--data-dir", tmp_path / "new").status == 0
    with Client(start_server(data_dir=tmp_path / "new").address) as client:
        assert [record.payload for record in client.replay("jobs")] == payloads


def test_a_backup_has_the_ids_on_every_level_of_the_index(start_server, folder, monkeypatch):
    shrink_id_index(monkeypatch)
    records = [Outgoing(b"", id=f"{number}-job") for number in range(100)]
    server = start_server(shards=1)
    with Client(server.address) as client:
        client.publish_many("jobs", records)
    assert tenure("backup", folder / "nightly", "--address", server.address).status == 0
    assert tenure_server("restore", folder / "nightly", "--data-dir", folder / "new").status == 0
    with Client(start_server(data_dir=folder / "new").address) as client:
        assert client.publish_many("jobs", records) == [(0, offset, True) for offset in range(100)]
