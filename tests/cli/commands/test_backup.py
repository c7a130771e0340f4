"""`tenure backup` while shards are added. The server's tests of recovery cover the rest."""

from tenure import Client
from tenure._cli.commands import backup
from tests.commands import tenure, tenure_server
from tests.waiting import until


def test_a_backup_starts_again_if_a_shard_opens_meanwhile(start_server, tmp_path, monkeypatch):
    def add_a_shard_and_call(*arguments):
        monkeypatch.setattr(backup, "_call", call)
        client.update_cluster(shards=2)
        until(lambda: len(client.status().shards) == 2)
        assert client.declare_stream("late").shard_ids == (1,)
        client.publish("late", "on the new shard")
        return call(*arguments)

    call, node, path = backup._call, start_server(shards=1), tmp_path / "backup"
    monkeypatch.setattr(backup, "_call", add_a_shard_and_call)
    with Client(node.address) as client:
        client.publish("early", "on the first shard")
        assert "Backed up 2 shards" in tenure("backup", path, "--address", node.address).out
    assert tenure_server("restore", path, "--data-dir", tmp_path / "new").status == 0
    with Client(start_server(data_dir=tmp_path / "new").address) as client:
        assert [record.payload for record in client.replay("late")] == [b"on the new shard"]
