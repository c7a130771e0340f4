"""Too much, sent to a node in a process of its own, whose memory must not follow."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tenure_proto.limits import MAX_HEADERS, MAX_MESSAGE_BYTES
from tenure_proto.units import MIB
from tenure_proto.v1 import broker_pb2
from tenure_proto.v1.commands_pb2 import Append, Command, Write
from tenure_proto.v1.link_pb2 import Attach, ClientFrame, Demand, Open
from tests.chaos.disks import ENVIRONMENT, Disks
from tests.cluster.vitals import needs_proc, running, watch_memory
from tests.cluster.wire import RawLink, append, refusal
from tests.waiting import PATIENCE, until

pytestmark = needs_proc

METHODS = broker_pb2.DESCRIPTOR.services_by_name["Broker"].methods_by_name
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0)]
"""Or the client's library would read megabytes on behalf of a program that reads nothing."""
RECORD = bytes(MIB // 2)
PLENTY = 2**62


@pytest.fixture
def wire(alone, connect):
    wire = connect(alone.address)
    wire.declare_group("jobs", "workers", lease_ms=3_600_000)
    return wire


@pytest.fixture
def growth(alone, wire):
    return watch_memory(alone, "a")


def test_a_compressed_message_is_refused_without_being_inflated(wire, growth):
    request = broker_pb2.PublishRequest(stream="jobs", records=[{"payload": bytes(64 * MIB)}])
    data = request.SerializeToString()
    for method, kind in (("Publish", grpc.Compression.Gzip), ("Link", grpc.Compression.Deflate)):
        refused = refusal(wire.raw, METHODS[method], data, compression=kind)
        assert refused.code == grpc.StatusCode.UNIMPLEMENTED
    assert growth() < 16 * MIB
    assert wire.publish("jobs", b"a")[0].offset == 0


def test_a_message_past_the_largest_is_refused_by_its_size(wire):
    refused = refusal(wire.raw, METHODS["Publish"], bytes(MAX_MESSAGE_BYTES + 1))
    assert refused.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert f"{MAX_MESSAGE_BYTES + 1} vs. {MAX_MESSAGE_BYTES}" in refused.message


def test_millions_of_empty_parts_are_refused_without_being_decoded(wire, growth):
    # Two bytes make an empty record, write or set of headers, which takes dozens once decoded.
    for method in ("Publish", "Link"):
        refused = refusal(wire.raw, METHODS[method], b"\x12\x00" * (8 * MIB))
        assert (refused.reason, "the limit is" in refused.message) == ("TOO_LARGE", True)
    command = Command(append=Append(stream="jobs", batch=b"\x32\x00" * (4 * MIB)))
    [outcome] = RawLink(wire, 0).write(1, command).outcomes
    assert "the limit is" in outcome.refused.message
    assert growth() < 100 * MIB


def test_readers_that_never_read_hold_little_and_slow_nobody(alone, wire, connect, growth):
    consumer = RawLink(connect(alone.address, SMALL_WINDOW), 0)
    attach = Attach(stream="jobs", group="workers")
    consumer.send(
        demands=[Demand(consumer="deaf", attach=attach, record_limit=PLENTY, byte_limit=PLENTY)]
    )
    consumer.next_of("notices")
    request = broker_pb2.SubscribeRequest(stream="jobs")
    deaf = connect(alone.address, SMALL_WINDOW).broker.Subscribe(request)
    lively = wire.broker.Subscribe(request, timeout=2 * PATIENCE)
    for offset in range(256):
        wire.publish("jobs", RECORD)
        assert next(lively).offset == offset
    assert growth() < 64 * MIB
    assert 0 < wire.ledger("jobs", "workers").inflight < 32
    assert len(wire.poll("jobs", "workers")) == 1
    assert [record.offset for record in itertools.islice(deaf, 256)] == list(range(256))


@pytest.mark.parametrize(
    "padding",
    [{"stream": "x" * MIB}, {"stream": "jobs", "known_leases": ["x" * MIB]}],
    ids=["name", "leases"],
)
def test_a_consumer_keeps_no_more_of_its_request_than_it_needs(alone, wire, connect, padding):
    wire.publish("jobs", RECORD)
    wire.declare_group("sign", "workers")
    link = RawLink(connect(alone.address, SMALL_WINDOW), 0)
    growth = watch_memory(alone, "a")
    # A delivery that is never read holds up the notices, so even refused consumers stay.
    attach = Attach(stream="jobs", group="workers")
    link.send(demands=[Demand(consumer="deaf", attach=attach, record_limit=1, byte_limit=1)])
    until(lambda: wire.ledger("jobs", "workers").inflight)
    for number in range(150):
        link.send(demands=[Demand(consumer=str(number), attach=Attach(group="workers", **padding))])
    link.send(writes=[Write(sequence=1, commands=[append("sign", b"")])])
    until(lambda: wire.ledger("sign", "workers").published)
    assert growth() < 75 * MIB


def test_a_flood_on_links_waits_and_all_of_it_is_stored(alone, wire, connect, growth):
    command = append("jobs", RECORD)

    def flood(_):
        opened = threading.Event()

        def frames():
            yield ClientFrame(open=Open(shard=0))
            opened.wait(PATIENCE)
            for sequence in range(1, 101):
                yield ClientFrame(writes=[Write(sequence=sequence, commands=[command])])
            done.wait(2 * PATIENCE)

        done = threading.Event()
        call = connect(alone.address).broker.Link(frames(), timeout=2 * PATIENCE)
        next(call)
        opened.set()
        answers = list(itertools.islice((each for frame in call for each in frame.answers), 100))
        done.set()
        return [answer.outcomes[0].appended.first_offset for answer in answers]

    with ThreadPoolExecutor(4) as pool:
        offsets = sorted(itertools.chain(*pool.map(flood, range(4))))
    assert offsets == list(range(400))
    assert growth() < 128 * MIB


def test_a_flood_of_calls_waits_and_all_of_it_is_stored(wire, growth):
    with ThreadPoolExecutor(48) as callers:
        receipts = callers.map(lambda _: wire.publish("jobs", RECORD), range(500))
        assert sorted(receipt.offset for [receipt] in receipts) == list(range(500))
    assert growth() < 250 * MIB


def test_publishes_of_many_small_headers_wait_in_their_encoded_form(alone, wire, connect, growth):
    record = {"headers": {chr(ord("!") + number): "" for number in range(MAX_HEADERS)}}
    data = broker_pb2.PublishRequest(stream="jobs", records=[record] * 3200).SerializeToString()
    channels = [connect(alone.address).channel for _ in range(12)]
    calls = [each.unary_unary("/tenure.v1.Broker/Publish").future(data) for each in channels]
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}
    assert growth() < 100 * MIB


def test_calls_that_wait_their_turn_are_not_read_ahead(wire, growth):
    request = broker_pb2.PublishRequest(stream="jobs", records=[{"payload": RECORD}])
    calls = [wire.broker.Publish.future(request) for _ in range(1200)]
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}
    assert growth() < 0.6 * len(calls) * len(RECORD)


def test_publishes_are_not_read_faster_than_a_slow_disk_takes_them(tmp_path, connect):
    with running(tmp_path, nodes=1, options=["--shards=1"], environment=ENVIRONMENT) as cluster:
        wire = connect(cluster.address)
        wire.declare_stream("jobs")
        Disks(cluster).slow_down("a", 0.3)
        growth = watch_memory(cluster, "a")
        request = broker_pb2.PublishRequest(stream="jobs", records=[{"payload": RECORD}])
        calls = [wire.broker.Publish.future(request) for _ in range(250)]
        until(lambda: sum(call.done() for call in calls) > 24)
        assert growth() < 140 * MIB
        Disks(cluster).heal()
        wire.close()


def test_a_call_that_waits_keeps_none_of_its_padding(alone, wire, growth):
    request = broker_pb2.PollRequest(stream="jobs", group="workers", wait_ms=60_000)
    padding = broker_pb2.PublishRequest(records=[{"payload": bytes(4 * MIB)}]).SerializeToString()
    data = request.SerializeToString() + b"\xfa\x07" + padding[1:]  # As the unknown field 127.
    poll = wire.channel.unary_unary("/tenure.v1.Broker/Poll")
    polls = []
    for _ in range(40):
        polls.append(poll.future(data))
        wire.ledger("jobs", "workers")
    wire.publish("jobs", *[b"a"] * 40)
    assert {each.code() for each in polls} == {grpc.StatusCode.OK}
    assert growth() < 110 * MIB


def test_a_refused_request_is_let_go_at_once(wire, growth):
    for _ in range(40):
        assert refusal(wire.publish, "jobs", bytes(8 * MIB + 1)).reason == "TOO_LARGE"
    assert growth() < 160 * MIB
