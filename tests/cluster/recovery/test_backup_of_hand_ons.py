"""A backup copies the shards in turn, and yet its restore neither loses nor repeats a hand-on."""

import asyncio
import time

import pytest

from tenure import AsyncClient, Client
from tenure._cli.commands import backup
from tenure_cluster.shard import backup_holds
from tenure_cluster.shard.backup_holds import BackupHolds
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.admin_pb2 import BackupRequest
from tests.cluster.pipeline import GROUP, STREAMS, Pipeline
from tests.cluster.wire import refusal
from tests.commands import tenure, tenure_server
from tests.waiting import PATIENCE, eventually, until


@pytest.fixture
def restore(start_server, tmp_path):
    def restore(path, **settings):
        assert tenure_server("restore", path, "--data-dir", tmp_path / "new").status == 0
        return start_server(data_dir=tmp_path / "new", **settings)

    return restore


@pytest.fixture
def meddle(monkeypatch):
    """Have an action run once, right after the backup's first such call to a shard."""
    real_call, actions = backup._call, {}

    def call(client, rpc, request):
        response = real_call(client, rpc, request)
        actions.pop((rpc, request.shard), lambda: None)()
        return response

    monkeypatch.setattr(backup, "_call", call)
    yield lambda rpc, shard, action: actions.update({(rpc, shard): action})
    assert not actions


@pytest.mark.parametrize(
    ("source", "target", "holds", "arrivals"),
    [
        ("early", "late", True, 1),
        ("late", "early", True, 1),
        ("early", "late", False, 2),
        ("late", "early", False, 0),
    ],
)
def test_a_hand_on_between_two_copies_lands_once_only_because_of_the_holds(
    source, target, holds, arrivals, node, meddle, restore, tmp_path, monkeypatch
):
    def work(client):
        node.advance(0)
        for job in client.poll(source, "workers"):
            job.complete(publish={target: ["next"]})
        node.advance(0)

    if not holds:
        monkeypatch.setattr(BackupHolds, "check_none", lambda self: None)
    with Client(node.address) as client:
        assert [client.declare_stream(name).shard_ids for name in ("early", "late")] == [(0,), (1,)]
        client.publish(source, "job")
        meddle(backup._BEGIN, 0, lambda: work(client))
        assert tenure("backup", tmp_path / "backup", "--address", node.address).status == 0
        until(lambda: list(client.replay(target)))
    node = restore(tmp_path / "backup", frozen=True, at=int(time.time()) + 60)
    with Client(node.address) as client:
        work(client)
        assert len(list(client.replay(target))) == arrivals


@pytest.mark.parametrize("kill_after", [None, "_PREPARE", "_BACKUP"])
async def test_a_pipeline_under_load_is_restored_whole_even_if_a_leader_dies(
    kill_after, cluster, meddle, restore, tmp_path
):
    def kill_a_leader():
        with Client(cluster.address) as client:
            cluster.kill(until(lambda: client.status().shards[1].leader))

    async def delivered():
        return (await client.ledger(STREAMS[-1], GROUP)).published

    async with AsyncClient(cluster.address) as client:
        pipeline = Pipeline(client, pause_s=0.01, patience_s=PATIENCE)
        await pipeline.declare()
        async with pipeline.running():
            await eventually(delivered)
            confirmed = len(pipeline.confirmed)
            if kill_after:
                meddle(getattr(backup, kill_after), 1, kill_a_leader)
            command = ("backup", tmp_path / "backup", "--address", cluster.address)
            assert (await asyncio.to_thread(tenure, *command)).status == 0
        assert await pipeline.problems() == []
    cluster.close()

    async with AsyncClient(restore(tmp_path / "backup").address) as client:
        pipeline = Pipeline(client, patience_s=PATIENCE)
        async with pipeline.running(feeding=False):
            assert (await client.ledger(STREAMS[0], GROUP)).published >= confirmed
        assert await pipeline.problems() == []


def test_a_backup_that_starts_again_leaves_no_shard_holding(node, meddle, tmp_path, monkeypatch):
    monkeypatch.setattr(backup_holds, "HOLD_S", 3600)
    holds = [node.server.node.router.shard_leader(n).requests.backup_holds for n in range(3)]
    meddle(backup._PREPARE, 0, lambda: holds[0]._ends_at.clear())
    assert tenure("backup", tmp_path / "backup", "--address", node.address).status == 0
    assert [each._ends_at for each in holds] == [{}] * 3


def test_a_copy_begins_only_under_a_hold_that_has_lasted(wire, monkeypatch):
    request = BackupRequest(copy_id=1)
    assert refusal(wire.admin.BeginBackup, request).reason == "NOT_FOUND"
    with monkeypatch.context() as patch:
        patch.setattr(backup_holds, "HOLD_S", 0)
        wire.admin.PrepareBackup(request)
    assert refusal(wire.admin.BeginBackup, request).reason == "NOT_FOUND"
    assert refusal(wire.admin.Backup, BackupRequest(copy_id=1, begun=True)).reason == "NOT_FOUND"
    for call in (wire.admin.PrepareBackup, wire.admin.BeginBackup, wire.admin.BeginBackup):
        call(request)
    assert wire.admin.Backup(BackupRequest(copy_id=1, begun=True)).chunk


def test_holds_are_bounded_and_end_by_themselves():
    now = 0.0
    holds = BackupHolds(lambda: now)
    for copy_id in [*range(backup_holds.MAX_HOLDS), 0]:
        holds.hold(copy_id)
    for refused in (holds.check_none, lambda: holds.hold(99)):
        with pytest.raises(RefusedError, match="backup"):
            refused()
    now = backup_holds.HOLD_S
    holds.check_none()
    assert not holds.release(0)
