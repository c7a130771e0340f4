"""Retention and deletion, as they show on a node's disk, and a disk that is nearly full."""

import shutil
from types import SimpleNamespace

import grpc
import pytest

from tenure_broker.log import id_index
from tenure_proto.units import KIB, MIB
from tenure_proto.v1 import admin_pb2, broker_pb2
from tenure_proto.v1.commands_pb2 import Sweep
from tenure_proto.v1.records_pb2 import Outgoing
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.cluster.vitals import running, size_of
from tests.cluster.wire import RawLink, append, at_leader, attempt, refusal
from tests.waiting import until

NAMES = {"stream": "jobs", "group": "workers"}
RECORD = bytes(MIB)
HOUR = 3600


def read(wire, offset):
    return wire.broker.Read(broker_pb2.ReadRequest(stream="jobs", offset=offset)).payload


def delete(wire):
    wire.admin.DeleteStream(admin_pb2.DeleteStreamRequest(name="jobs"))


def test_a_stream_trimmed_by_size_uses_the_same_space_again(wire, tmp_path):
    wire.declare_stream("jobs", max_bytes=4 * MIB)
    for _ in range(100):
        wire.publish("jobs", RECORD)
        assert size_of(tmp_path / "node-0/shard-0", "*.segment") <= 80 * MIB
        assert size_of(tmp_path, "state.db*") < 24 * MIB
    assert (refusal(read, wire, 90).reason, read(wire, 99)) == ("TRIMMED", RECORD)


def test_retention_passes_no_record_that_is_ready_delayed_or_inflight(node, wire):
    wire.declare_stream("jobs", max_age_ms=1000)
    wire.publish("jobs", b"a")
    [held] = wire.poll(**NAMES, lease_ms=2 * HOUR * 1000)
    node.advance(HOUR)
    assert (wire.ledger(**NAMES).inflight, read(wire, 0)) == (1, b"a")
    wire.settle(held.token, "RETRY_AFTER", duration_ms=2 * HOUR * 1000)
    node.advance(HOUR)
    assert (wire.ledger(**NAMES).delayed, read(wire, 0)) == (1, b"a")
    node.advance(2 * HOUR)
    assert (wire.ledger(**NAMES).ready, read(wire, 0)) == (1, b"a")
    wire.settle(wire.poll(**NAMES)[0].token, "COMPLETE")
    node.advance(0)
    assert refusal(read, wire, 0).reason == "TRIMMED"


def test_a_dead_letter_outlives_its_leader_and_then_retention(cluster):
    def die(wire):
        wire.publish("jobs", Outgoing(payload=b"dead", headers={"h": "v"}), b"done")
        dead, done = wire.poll(**NAMES, limit=2)
        wire.settle(dead.token, "FAIL", reason="no good")
        wire.settle(done.token, "COMPLETE")

    def served(call):
        return at_leader(cluster, call)[1]

    cluster.kill(at_leader(cluster, die)[0])
    brief = admin_pb2.StreamRequest(name="jobs", settings={"max_age_ms": 1})
    served(lambda wire: wire.admin.UpdateStream(brief))
    first_kept = broker_pb2.FetchRequest(stream="jobs")
    until(lambda: served(lambda wire: wire.broker.Fetch(first_kept).next_offset) == 2)
    listing = admin_pb2.DeadLettersRequest(**NAMES)
    [letter] = served(lambda wire: wire.admin.ListDeadLetters(listing)).letters
    assert (letter.offset, letter.reason) == (0, "no good")
    assert served(lambda wire: read(wire, 0)) == b"dead"
    redrive = admin_pb2.SweepRequest(sweep=Sweep(**NAMES, action="REDRIVE", all=True))
    assert served(lambda wire: wire.admin.Sweep(redrive)).count == 1
    [again] = served(lambda wire: wire.poll(**NAMES))
    assert (again.record.payload, again.record.headers, again.attempts) == (b"dead", {"h": "v"}, 1)


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """Have the system report the test's directory as a disk of its own, which can be enlarged."""
    disk = SimpleNamespace(total=256 * MIB)

    def disk_usage(_):
        used = size_of(tmp_path)
        return SimpleNamespace(total=disk.total, used=used, free=max(0, disk.total - used))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    return disk


@pytest.fixture
def full(small_disk, start_server, connect):
    """A node that has been published to until it refused, with its default margin."""
    node = start_server(frozen=True, shards=1)
    wire = connect(node.address)
    wire.declare_stream("jobs", max_age_ms=HOUR * 1000)
    wire.declare_group("jobs", "workers")

    def is_refused():
        assert shutil.disk_usage(".").free > 0
        return attempt(wire.publish, "jobs", RECORD)

    refused = until(is_refused)
    assert (refused.code, refused.reason) == (grpc.StatusCode.RESOURCE_EXHAUSTED, "DISK_FULL")
    assert "the disk of node local is nearly full" in refused.message
    # A save may yet free some of the journal, so something else takes that much of the disk.
    small_disk.total -= 32 * MIB
    return node, wire


def test_a_full_disk_is_drained_and_retention_then_makes_room(full, tmp_path):
    node, wire = full
    [outcome] = RawLink(wire, 0).write(1, append("jobs", b"a")).outcomes
    assert outcome.refused.reason == Refusal.DISK_FULL
    while messages := wire.poll(**NAMES, limit=9):
        for message in messages:
            wire.settle(message.token, "COMPLETE")
    ledger = wire.ledger(**NAMES)
    assert ledger.completed == ledger.published > 50
    assert refusal(wire.publish, "jobs", b"a").reason == "DISK_FULL"
    node.advance(HOUR)
    until(lambda: attempt(wire.publish, "jobs", b"a") is None)
    assert wire.ledger(**NAMES).published == ledger.published + 1
    until(lambda: size_of(tmp_path, "state.db-payloads/*") == 0)


def test_a_deletion_gives_a_streams_space_back_to_a_full_disk(full, tmp_path):
    _, wire = full
    assert size_of(tmp_path, "state.db-payloads/*") > 30 * MIB
    delete(wire)
    until(lambda: attempt(wire.publish, "other", b"a") is None)
    until(lambda: size_of(tmp_path, "state.db-payloads/*") == 0)
    assert size_of(tmp_path, "state.db") < 4 * MIB


@pytest.mark.parametrize("ending", ["expiry", "deletion"])
def test_ids_give_their_space_back_to_a_full_disk(
    ending, small_disk, start_server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(id_index, "BUCKET_ENTRIES", 2)
    node = start_server(frozen=True, shards=1)
    wire = connect(node.address)
    wire.declare_stream("jobs", max_age_ms=1, dedupe_window_ms=HOUR * 1000)
    records = [Outgoing(id=str(number).ljust(KIB, ".")) for number in range(6000)]
    for first in range(0, len(records), 500):
        wire.publish("jobs", *records[first : first + 500])
        node.advance(1)
    assert all(receipt.duplicate for receipt in wire.publish("jobs", *records[::20]))
    node.advance(60)
    until(lambda: size_of(tmp_path, "state.db") > 6 * MIB)
    small_disk.total = size_of(tmp_path)
    assert until(lambda: attempt(wire.publish, "jobs", b"a")).reason == "DISK_FULL"
    if ending == "expiry":
        node.advance(HOUR)
    else:
        delete(wire)

    def has_shrunk():
        node.advance(5)
        return size_of(tmp_path, "state.db") < 3 * MIB

    until(has_shrunk)


def test_publishing_resumes_when_an_operator_makes_room(small_disk, start_server, connect):
    wire = connect(start_server(shards=1).address)
    wire.declare_stream("jobs")
    small_disk.total = 40 * MIB
    assert until(lambda: attempt(wire.publish, "jobs", b"a")).reason == "DISK_FULL"
    small_disk.total = 256 * MIB
    until(lambda: attempt(wire.publish, "jobs", b"a") is None)


def test_a_followers_full_disk_refuses_publishes_in_its_name(tmp_path, connect):
    with running(tmp_path, options=["--shards=1"]) as cluster:
        at_leader(cluster, lambda wire: wire.declare_group(*NAMES.values()))
        leader, _ = at_leader(cluster, lambda wire: wire.publish("jobs", b"first"))
        wire, short = connect(cluster.addresses[leader]), "b" if leader == "c" else "c"
        wire.await_name(**NAMES)
        cluster.kill(short)
        cluster.start(short, "--min-free-space=100000TiB")
        refused = until(lambda: attempt(wire.publish, "jobs", b"a"))
        assert f"the disk of node {short} is nearly full" in refused.message
        [message] = wire.poll(**NAMES)
        assert wire.settle(message.token, "COMPLETE").status == broker_pb2.SettleResult.SETTLED
        cluster.kill(short)
        until(lambda: attempt(wire.publish, "jobs", b"a") is None)


def test_free_pages_in_a_database_count_as_room(small_disk, start_server, connect, tmp_path):
    # Under rules 1 large records are in the database too, which fills it quickly.
    node = start_server(frozen=True, shards=1, min_free_space=64 * MIB, hold_rules=1)
    wire = connect(node.address)
    wire.declare_stream("jobs", max_age_ms=HOUR * 1000)
    for _ in range(14):
        wire.publish("jobs", RECORD)
    until(lambda: size_of(tmp_path, "state.db") > 14 * MIB)
    small_disk.total = size_of(tmp_path) + 60 * MIB
    assert until(lambda: attempt(wire.publish, "jobs", b"a")).reason == "DISK_FULL"
    node.advance(HOUR)
    until(lambda: attempt(wire.publish, "jobs", b"a") is None)
    assert size_of(tmp_path, "state.db") > 14 * MIB
