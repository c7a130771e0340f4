"""Nodes whose files are behind, gone or damaged, as an operator would meet them."""

import errno
import fcntl
import os
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

import tenure
from tenure_cluster.raft import Disk
from tenure_cluster.server.probe import is_ready
from tenure_proto import batches
from tenure_proto.units import MIB
from tenure_proto.v1 import admin_pb2, broker_pb2
from tenure_proto.v1.records_pb2 import Batch, Outgoing
from tenure_proto.v1.settings_pb2 import StreamSettings
from tests.cluster.vitals import (
    events,
    last_words,
    needs_proc,
    running,
    wait_until_applied,
    watch_memory,
)
from tests.cluster.wire import at_leader, refusal
from tests.commands import tenure_server
from tests.waiting import until

DATABASE = "shard-0/current/state.db"
SEGMENT = "shard-0/current/journal/0000000001.segment"
RECORDS = [b"record number %d" % number for number in range(5)]
SET_ASIDE = "damaged files set aside"


def flipping(target):
    def flip(path):
        # The unused part of a database's page may hold an old copy, so every copy is hit.
        data = path.read_bytes()
        assert target in data
        path.write_bytes(data.replace(target, bytes([target[0] ^ 8]) + target[1:]))

    return flip


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


FOUND_AT_START = [
    (SEGMENT, flipping(RECORDS[2])),
    (SEGMENT, truncate),
    (SEGMENT, os.unlink),
    (DATABASE, flipping(b"SQLite format")),
    (DATABASE, truncate),
    (DATABASE, os.unlink),
    ("catalog/current/state.db", truncate),
]


@pytest.fixture
def three(tmp_path):
    with running(tmp_path, options=["--shards=1"]) as cluster:
        publish(cluster, *RECORDS)
        wait_until_applied(cluster)
        yield cluster


@pytest.fixture
def one(tmp_path):
    with running(tmp_path, nodes=1, options=["--shards=1"]) as cluster:
        publish(cluster, *RECORDS)
        yield cluster


def publish(cluster, *payloads):
    """Each has its first bytes as its id, so that a change of leader does not repeat it."""
    for payload in payloads:
        record = Outgoing(payload=payload, id=payload[:20].hex())
        at_leader(cluster, lambda wire, record=record: wire.publish("jobs", record))


def stored(cluster):
    """The leader's name, and all the payloads that it serves."""

    def fetch(wire):
        payloads = []
        request = broker_pb2.FetchRequest(stream="jobs", max_bytes=3 * MIB)
        while chunks := wire.broker.Fetch(request).chunks:
            for chunk in chunks:
                payloads += batches.payloads(Batch.FromString(chunk.batch))
            request.start.offset = len(payloads)
        return payloads

    return at_leader(cluster, fetch)


def make_leader(cluster, name):
    """Leave `name` with the only whole log among two running nodes, so that it must lead."""
    behind, other = (each for each in cluster.names if each != name)
    cluster.stop(behind)
    publish(cluster, b"last")
    wait_until_applied(cluster)
    cluster.kill(other)
    cluster.start(behind)


def read_request(offset):
    return broker_pb2.ReadRequest(stream="jobs", offset=offset)


def large(count):
    return [number.to_bytes(4) * (MIB // 4) for number in range(count)]


def test_a_node_that_returns_empty_gets_a_snapshot_while_the_leader_serves(three):
    payloads = RECORDS + large(33)
    publish(three, *payloads[len(RECORDS) :])
    leader = stored(three)[0]
    until(lambda: not (three.data_dir(leader) / SEGMENT).exists())
    empty = "b" if leader == "c" else "c"
    three.kill(empty)
    shutil.rmtree(three.data_dir(empty))
    three.start(empty)
    incoming = (three.data_dir(empty) / DATABASE).with_name("incoming.db")
    until(lambda: incoming.exists() or events(three, empty, "snapshot installed"))
    three.pause(empty)
    publish(three, b"meanwhile")
    three.resume(empty)
    until(lambda: events(three, empty, "snapshot installed"))
    make_leader(three, empty)
    publish(three, *RECORDS)  # Their ids came with the snapshot.
    assert stored(three) == (empty, [*payloads, b"meanwhile", b"last"])


@needs_proc
def test_a_node_that_is_too_far_behind_gets_a_snapshot_that_neither_end_holds(three):
    three.kill("c")
    payloads = large(164)
    publish(three, *payloads)
    # A leader holds more of its journal than a follower does, for a member that it has met.
    leader, _ = at_leader(three, lambda wire: wire.publish("other", b""))
    three.stop(leader)
    three.start(leader)
    until(lambda: not any((three.data_dir(name) / SEGMENT).exists() for name in "ab"))
    three.wait_until_ready()
    growths = [watch_memory(three, name) for name in "ab"]
    three.start("c")
    three.wait_until_ready("c")
    growths.append(watch_memory(three, "c"))
    until(lambda: events(three, "c", "snapshot installed"))
    assert max(growth() for growth in growths) < 80 * MIB
    make_leader(three, "c")
    assert stored(three) == ("c", [*RECORDS, *payloads, b"last"])


def test_one_of_three_sets_damaged_files_aside_and_is_rebuilt(three):
    for count, (file, spoil) in enumerate(FOUND_AT_START, 1):
        three.stop("a")
        spoil(three.data_dir("a") / file)
        three.start("a")
        three.wait_until_ready()
        wait_until_applied(three)
        told = events(three, "a", SET_ASIDE)
        assert len(told) == count
        assert str(three.data_dir("a") / file.partition("/")[0]) in told[-1]["why"]
    assert len(list(three.data_dir("a").glob("shard-0/damaged-*"))) == 2
    make_leader(three, "a")
    assert stored(three) == ("a", [*RECORDS, b"last"])


def test_a_damaged_node_does_not_help_a_stale_one_to_an_election(three):
    three.kill("c")
    publish(three, b"only on a and b")
    three.stop("a")
    three.kill("b")
    flipping(b"only on a and b")(three.data_dir("a") / SEGMENT)
    three.start("a")
    three.start("c")
    until(
        lambda: any("hear from b" in each["why"] for each in events(three, "a", "node not ready"))
    )
    assert not any(is_ready(three.addresses[name]) for name in "ac")
    three.start("b")
    assert stored(three)[1] == [*RECORDS, b"only on a and b"]


def restart_with_flipped_row(cluster, target):
    cluster.stop("a")
    flipping(target)(cluster.data_dir("a") / DATABASE)
    cluster.start("a")
    cluster.wait_until_ready()


def test_a_leader_that_meets_a_damaged_record_leaves_it_to_another(three):
    restart_with_flipped_row(three, RECORDS[2])
    make_leader(three, "a")
    assert at_leader(three, lambda wire: wire.broker.Read(read_request(1)))[0] == "a"
    three.start("c")
    assert stored(three)[1] == [*RECORDS, b"last"]
    assert DATABASE in events(three, "a", SET_ASIDE)[0]["why"]
    three.wait_until_ready()


def test_a_replica_with_a_damaged_id_does_not_store_its_repeat(three):
    restart_with_flipped_row(three, RECORDS[2].hex().encode())
    publish(three, RECORDS[2])
    assert DATABASE in until(lambda: events(three, "a", SET_ASIDE))[0]["why"]
    three.wait_until_ready()
    make_leader(three, "a")
    assert stored(three) == ("a", [*RECORDS, b"last"])


def test_damage_on_two_of_three_waits_for_an_operator_and_says_so(three, connect):
    three.close()
    for name in "ab":
        truncate(three.data_dir(name) / SEGMENT)
    for name in three.names:
        three.start(name)
    for name in "ab":
        told = until(lambda name=name: events(three, name, "replica cannot join"))
        assert "needs accept-loss: a, b lost their files" in told[0]["why"]
    for address in three.addresses.values():
        assert not is_ready(address)
        assert refusal(connect(address).publish, "jobs", b"x").code == grpc.StatusCode.UNAVAILABLE
    three.stop("a")
    assert tenure_server("accept-loss", "--yes", "--data-dir", three.data_dir("a")).status == 0
    three.start("a")
    three.wait_until_ready()
    assert stored(three)[1] == RECORDS


def test_a_single_node_stops_names_the_file_and_changes_nothing(one):
    one.stop("a")
    for file, spoil in [*FOUND_AT_START, ("node.json", flipping(b"shards"))]:
        path = one.data_dir("a") / file
        sound = path.read_bytes()
        spoil(path)
        one.start("a")
        assert str(path.parent if spoil is os.unlink else path) in last_words(one, "a")
        path.write_bytes(sound)
    one.start("a")
    assert stored(one)[1] == RECORDS


def test_a_single_node_stops_at_a_damaged_row_rather_than_serve_it(one, connect):
    restart_with_flipped_row(one, RECORDS[2])
    read = connect(one.address).broker.Read
    assert read(read_request(1)).payload == RECORDS[1]
    refused = refusal(read, read_request(2))
    assert refused.code == grpc.StatusCode.UNAVAILABLE
    assert f"{one.data_dir('a') / DATABASE} is damaged" in last_words(one, "a")


def test_damage_that_a_write_on_a_link_meets_is_reported(one):
    """Admitting a hand-on reads its target's row, which the client has no need to ask for again."""
    catalog, max_bytes = one.data_dir("a") / "catalog/current/state.db", 987_654_321_987
    with tenure.Client(one.address) as client:
        client.declare_stream("next", max_bytes=max_bytes)
        client.publish("next", b"")
        [message] = client.poll("jobs", "workers", limit=1)
        one.stop("a")
        flipping(StreamSettings(max_bytes=max_bytes).SerializeToString()[1:])(catalog)
        one.start("a")
        one.wait_until_ready()
        with pytest.raises(tenure.TenureError):
            message.complete(publish={"next": [b""]}, timeout=1)
        assert f"{catalog} is damaged" in last_words(one, "a")


@needs_proc
def test_a_write_that_fails_is_not_confirmed_and_stops_the_node(one, connect):
    # From now on the system refuses every write beyond the first MiB of a file.
    resource.prlimit(one.processes["a"].pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    refusal(connect(one.address).publish, "jobs", b"x" * (2 * MIB))
    words = last_words(one, "a")
    assert "File too large" in words
    assert str(one.data_dir("a") / "shard-0") in words
    one.start("a")
    assert stored(one)[1] == RECORDS


@needs_proc
def test_two_of_three_serve_after_one_of_them_died_in_a_large_write(three):
    three.kill("c")
    leader, _ = stored(three)
    other = "b" if leader == "a" else "a"
    resource.prlimit(three.processes[other].pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    payload = os.urandom(MIB) + bytes(MIB)
    with ThreadPoolExecutor(1) as thread:
        published = thread.submit(publish, three, payload)
        assert "File too large" in last_words(three, other)
        three.start(other)
        published.result()
    assert events(three, other, "dropped a torn frame")
    assert stored(three)[1] == [*RECORDS, payload]


def test_a_node_starts_without_a_directory_for_temporary_files(tmp_path):
    # No file can be made in /proc. For root, SQLite finds that out only when it tries.
    environment = {"SQLITE_TMPDIR": "/proc", "TMPDIR": "/proc"}
    with running(tmp_path, nodes=1, environment=environment) as cluster:
        publish(cluster, *large(3))
        assert stored(cluster)[1] == large(3)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no posix_fallocate")
@pytest.mark.parametrize("library", ["glibc", "musl"])
def test_a_segment_is_made_on_a_file_system_without_fallocate(tmp_path, monkeypatch, library):
    def fallocate(descriptor, offset, size):
        if library == "musl":
            raise OSError(errno.EOPNOTSUPP, "not supported")
        os.pwrite(descriptor, os.pread(descriptor, 1, size - 1), size - 1)

    monkeypatch.setattr(os, "posix_fallocate", fallocate)
    Disk().create(tmp_path / "segment", MIB)
    assert (tmp_path / "segment").read_bytes() == bytes(MIB)


def test_every_flush_on_macos_reaches_past_the_drives_cache(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    monkeypatch.setattr(sys, "platform", "darwin")
    Disk().create(tmp_path / "segment")
    with closing(Disk().open(tmp_path / "segment")) as file:
        file.flush()
    Disk().flush_directory(tmp_path)
    assert commands == [51, 51]


def test_a_node_that_has_lost_its_catalog_does_not_list_it_as_empty(three, connect):
    three.close()
    shutil.rmtree(three.data_dir("a") / "catalog")
    three.start("a")
    until(lambda: events(three, "a", "node not ready"))
    request = admin_pb2.ListStreamsRequest(from_copy=True)
    refused = refusal(connect(three.addresses["a"]).admin.ListStreams, request)
    assert refused.code == grpc.StatusCode.UNAVAILABLE
