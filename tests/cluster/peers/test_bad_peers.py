"""Malformed messages to the Peer service, from a caller that knows the cluster's names."""

import random

import pytest

from tenure_cluster.config.policy import Policy
from tenure_cluster.peers.handshake import PROTOCOL
from tenure_proto import batches
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.peer_pb2 import ConfigureRequest, Hello, PeerFrame, RelayRequest
from tenure_proto.v1.peer_pb2_grpc import PeerStub
from tenure_proto.v1.raft_pb2 import RaftMessage
from tests.cluster.strange import strange
from tests.cluster.vitals import running, wait_for_first_choice, wait_until_applied
from tests.cluster.wire import at_leader, attempt, refusal
from tests.waiting import PATIENCE

MOST = 2**64 - 1
BATCH = batches.encode([batches.Item(b"a")])


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster"), options=["--shards=1"]) as cluster:
        wait_for_first_choice(cluster)
        yield cluster


@pytest.fixture
def leader(nodes, request):
    """Afterwards the shard must still take settings and records, on all three nodes."""
    yield at_leader(nodes, lambda wire: wire.publish("jobs", b""))[0]
    name = request.node.name
    at_leader(nodes, lambda wire: wire.publish(name, b"fine"))
    assert at_leader(nodes, lambda wire: wire.poll(name, name))[1][0].record.payload == b"fine"
    wait_until_applied(nodes)
    nodes.check_running()


def hello(nodes, sender, **fields):
    usual = {"protocol": PROTOCOL, "node": sender, "nodes": nodes.names, "shards": 1, "replicas": 3}
    return PeerFrame(hello=Hello(**{**usual, "address": nodes.addresses[sender], **fields}))


def talk(wire, *frames):
    return list(PeerStub(wire.channel).Talk(iter(frames), timeout=PATIENCE))


def stream(**fields):
    usual = {"name": "s", "id": 9000, "shard_ids": [0], "settings": Policy().stream_defaults()}
    return Configure(version=9000, stream={**usual, **fields})


def group(**fields):
    usual = {"stream": "jobs", "name": "g", "id": 9000, "settings": Policy().group_defaults()}
    return Configure(version=9000, group={**usual, **fields})


def schedule(**fields):
    usual = {"name": "s", "id": 9000, "timing": {"every_ms": 100}, "batch": BATCH}
    target = {"stream": "jobs", "stream_id": 1}
    return Configure(version=9000, schedule={**usual, "target": target, **fields})


def test_a_change_that_no_catalog_made_is_refused_before_the_log(nodes, leader, connect):
    wire = connect(nodes.addresses[leader])
    cluster_id = wire.status().cluster_id
    for change, words in [
        (stream(id=MOST), "id is 18,446,744,073,709,551,615"),
        (stream(id=0), "id is 0"),
        (stream(name="x" * 10**6), "1 to 200"),
        (stream(shard_ids=[7, 8]), "list of shards"),
        (stream(settings={"max_bytes": -1}), "max_bytes is -1"),
        (group(id=MOST), "id is"),
        (group(settings={"lease_ms": 2**63 - 1}), "lease is"),
        (group(settings={}), "every setting"),
        (Configure(version=9000, delete_stream_id=MOST), "delete_stream_id is"),
        (schedule(id=MOST), "id is"),
        (schedule(name=""), "schedule name ''"),
        (schedule(shard=1), "must go from shard 0"),
        (schedule(target={"stream": "jobs", "stream_id": 1, "shard": 1}), "to one that exists"),
        (schedule(target={"stream": "jobs", "stream_id": MOST}), "stream's id is"),
        (schedule(timing={"every_ms": 0}), "every is 0"),
        (schedule(timing={"cron": "0 0 * * 5L/2"}), "not a cron line"),
        (schedule(timing={}), "one of cron and every"),
        (schedule(first_ms=-1), "outside the years"),
        (schedule(batch=b"\xff"), "not a valid Batch"),
        (schedule(batch=batches.encode([batches.Item(b"")] * 2)), "has one record"),
        (Configure(version=9000, delete_schedule_id=MOST), "delete_schedule_id is"),
        (Configure(version=MOST), "version is"),
        (Configure.FromString(b"\x08\x01\x7a\x00"), "change 1 is of a kind that this version"),
    ]:
        request = ConfigureRequest(cluster_id=cluster_id, changes=[change])
        assert words in refusal(PeerStub(wire.channel).Configure, request).message


def test_rows_that_no_outbox_sent_are_refused_before_the_log(nodes, leader, connect):
    wire = connect(nodes.addresses[leader])
    relay, cluster_id = PeerStub(wire.channel).Relay, wire.status().cluster_id
    row, target = {"sequence": 1, "batch": BATCH}, {"stream": "jobs", "stream_id": 1}
    many = batches.encode([batches.Item(b"")] * 4096)
    for fields, words in [
        ({"rows": []}, "must come from a shard"),
        ({"source": 1}, "must come from a shard"),
        ({"rows": [row] * 257}, "257 rows; the limit is 256"),
        ({"rows": [{**row, "batch": many}] * 3}, "12,288 records; the limit is 8,192"),
        ({"rows": [{**row, "batch": bytes(2**20)}] * 2}, "the limit is 2,097,152"),
        ({"rows": [{**row, "batch": b"\xff"}]}, "not a valid Batch"),
        ({"rows": [{**row, "sequence": MOST}]}, "offset is"),
        ({"target": {**target, "stream_id": MOST}}, "offset is"),
        ({"target": {**target, "stream": ""}}, "stream name ''"),
        ({"target": {**target, "shard": 1}}, "no shard 1"),
    ]:
        receive = {"target": target, "rows": [row], **fields}
        assert words in refusal(relay, RelayRequest(cluster_id=cluster_id, receive=receive)).message
    foreign = RelayRequest(cluster_id="other", receive={"target": target, "rows": [row]})
    assert "'other'" in refusal(relay, foreign).message


def test_no_relay_of_strange_values_stops_a_replica(nodes, leader, connect):
    wire, rng, served = connect(nodes.addresses[leader]), random.Random(0), 0
    stream_id = at_leader(nodes, lambda wire: wire.declare_stream("odd"))[1].id
    cluster_id = wire.status().cluster_id
    for _ in range(200):
        request = strange(RelayRequest.DESCRIPTOR, rng, ["odd"])
        request.cluster_id = cluster_id
        if rng.random() < 0.5:
            request.receive.target.stream_id = stream_id
        for row in request.receive.rows:
            row.batch = BATCH
        refused = attempt(PeerStub(wire.channel).Relay, request)
        assert refused is None or refused.reason, (request, refused.message)
        served += refused is None
    assert served > 10
    assert wire.poll("odd", "workers")


def test_a_greeting_that_does_not_fit_is_refused(nodes, leader, connect):
    wire = connect(nodes.addresses["a"])
    before = wire.status().nodes
    for fields, words in [
        ({"protocol": 0}, "speaks protocol 0"),
        ({"node": "\x1b" * 9999}, "is not a peer"),
        ({"shards": 2**32 - 1}, "was started with"),
        ({"cluster_id": "other"}, "is of cluster 'other'"),
        ({"address": ""}, "is not HOST:PORT"),
        ({"advertised": "no address"}, "is not HOST:PORT"),
    ]:
        assert words in refusal(talk, wire, hello(nodes, "b", **fields)).message
    assert [node.addresses for node in wire.status().nodes] == [node.addresses for node in before]


def test_messages_that_no_replica_sends_are_dropped(nodes, leader, connect):
    rng = random.Random(0)
    for name in nodes.names:
        wire = connect(nodes.addresses[name])
        sender = next(each for each in nodes.names if each != name)
        term = wire.status().shards[0].term
        messages = [
            RaftMessage(term=term),
            RaftMessage(term=MOST, newer_term={}),
            RaftMessage(term=term, append_entries={"terms": [term], "commands": []}),
            RaftMessage(term=term, append_entries={"terms": [term + 1], "commands": [b"\xff"]}),
            RaftMessage(term=term, append_entries={"previous": {"term": term, "index": MOST}}),
            RaftMessage(term=term, append_reply={"accepted": True, "verified_index": MOST}),
            RaftMessage(term=term, snapshot_chunk={"data": b"\xff", "done": True}),
            RaftMessage(term=term, snapshot_reply={"transfer": MOST, "received": MOST}),
        ]
        for _ in range(200):
            messages.append(strange(RaftMessage.DESCRIPTOR, rng, [""]))
            messages[-1].term = rng.choice([0, MOST])
        shards = (-1, 0, 1, -(2**31))
        envelopes = [{"shard": shard, "message": each} for shard in shards for each in messages]
        assert len(talk(wire, hello(nodes, sender), PeerFrame(envelopes=envelopes))) == 1
        assert wire.status().shards[0].term < term + 100


def test_an_impossible_time_in_a_report_does_not_reach_the_next_leader(nodes, leader, connect):
    at_leader(nodes, lambda wire: wire.declare_group("timed", "workers"))
    at_leader(nodes, lambda wire: wire.publish("timed", b"a"))
    report = {"replicas": [{"shard": 0, "term": MOST, "time_ms": 2**63 - 1}]}
    followers = [connect(nodes.addresses[name]) for name in nodes.names if name != leader]
    nodes.pause(leader)
    for wire in followers:
        talk(wire, hello(nodes, leader), PeerFrame(reports=[report]))
    nodes.kill(leader)
    assert len(at_leader(nodes, lambda wire: wire.poll("timed", "workers"))[1]) == 1
    nodes.start(leader)
    nodes.wait_until_ready()
