"""Many clients at once, some of them stuck, whose node must slow them down and serve on."""

import asyncio
import contextlib
import queue
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import tenure
from tenure import Client
from tenure_cluster.api.capacity import MAX_CALLS, Capacity
from tenure_proto.units import KIB, MIB
from tenure_proto.v1 import admin_pb2, broker_pb2
from tenure_proto.v1.commands_pb2 import Write
from tenure_proto.v1.link_pb2 import Attach, ClientFrame, Demand, Open
from tests.cluster import vitals
from tests.cluster.vitals import events, needs_proc, running, watch_memory
from tests.cluster.wire import RawLink, Refusal, append, refusal
from tests.relay import Relay
from tests.waiting import PATIENCE, until

pytestmark = needs_proc

LARGE = bytes(8 * MIB)
ANY_SIZE = [("grpc.max_receive_message_length", -1)]
DEAF = [*ANY_SIZE, ("grpc.http2.bdp_probe", 0)]
"""Or the client's library would read megabytes on behalf of a program that reads nothing."""
FROM_THE_START = {"stream": "jobs", "start": {"offset": 0}}


@pytest.fixture
def three(tmp_path, connect):
    """A cluster with one shard, which a leads. It must hold no election, and stay in 512 MiB."""
    with running(tmp_path, options=["--shards=1"]) as cluster:
        vitals.wait_for_first_choice(cluster)
        with tenure.Client(cluster.address) as client:
            client.declare_stream("jobs")
        elections = vitals.count_elections(cluster)
        yield cluster
        assert vitals.count_elections(cluster) == elections
        assert max(vitals.peak_memory(cluster, name) for name in cluster.names) < 512 * MIB


@pytest.fixture
def wire(alone, connect):
    wire = connect(alone.address, ANY_SIZE)
    wire.declare_stream("jobs")
    return wire


def closings(cluster):
    return [line["why"] for line in events(cluster, "a", "closed a client's connection")]


def test_one_large_record_reaches_many_subscribers(three, connect):
    address, request = three.addresses["a"], broker_pb2.SubscribeRequest(**FROM_THE_START)
    calls = [connect(address, ANY_SIZE).broker.Subscribe(request, timeout=120) for _ in range(64)]
    publisher = connect(address)
    publisher.publish("jobs", b"")
    assert [next(call).offset for call in calls] == [0] * 64

    with ThreadPoolExecutor(64) as readers:
        sizes = readers.map(lambda call: len(next(call).payload), calls)
        publisher.publish("jobs", LARGE)
        assert list(sizes) == [len(LARGE)] * 64


async def test_links_that_were_idle_all_send_a_large_record_at_once(three):
    async with contextlib.AsyncExitStack() as opened:
        clients = [
            await opened.enter_async_context(tenure.AsyncClient(three.address)) for _ in range(40)
        ]
        for _ in range(2):  # After two small frames, a link is expected to send another.
            await asyncio.gather(*(client.publish("jobs", b"") for client in clients))
        sent = (client.publish("jobs", LARGE, timeout=120) for client in clients)
        receipts = await asyncio.gather(*sent)
    assert sorted(receipt.offset for receipt in receipts) == list(range(80, 120))


def test_large_unary_publishes_wait_and_are_all_stored(alone, wire, connect):
    growth = watch_memory(alone, "a")
    request = broker_pb2.PublishRequest(stream="jobs", records=[{"payload": LARGE}])
    wires = [connect(alone.address) for _ in range(8)]
    calls = [each.broker.Publish.future(request) for each in wires * 3]
    assert sorted(call.result().receipts[0].offset for call in calls) == list(range(24))
    assert growth() < 300 * MIB


def test_a_client_with_too_many_calls_is_told_to_wait_and_another_is_served(three, connect):
    greedy, other = connect(three.addresses["a"]), connect(three.addresses["a"])
    request = broker_pb2.FetchRequest(**FROM_THE_START, max_bytes=MIB, wait_ms=120_000)
    calls = [greedy.broker.Fetch.future(request) for _ in range(MAX_CALLS + 100)]
    assert Refusal(calls[-1].exception(4 * PATIENCE)).reason == "BUSY"

    other.publish("jobs", bytes(30 * KIB))  # It wakes all the thousands that wait.

    outcomes = Counter(call.code() for call in calls)
    assert set(outcomes) == {grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE}
    assert outcomes[grpc.StatusCode.OK] > MAX_CALLS / 2


def test_thousands_of_consumers_on_a_link_are_told_a_few_at_a_time_and_served(server, connect):
    wire, attach = connect(server.address), Attach(stream="jobs", group="workers")
    wire.declare_group("jobs", "workers")
    link = RawLink(wire, wire.declare_stream("jobs").shard_ids[0])
    credit = {"attach": attach, "record_limit": 1, "byte_limit": KIB}
    link.send(demands=[Demand(consumer=str(number), **credit) for number in range(10_000)])
    told = set()
    while len(told) < 10_000:
        notices = link.receive().notices
        assert len(notices) < 1000
        told.update(each.consumer for each in notices if not each.detached)
    wire.publish("jobs", *[b"a"] * 200)
    until(lambda: wire.ledger("jobs", "workers").inflight == 200)


def test_the_node_steps_between_the_writes_of_a_long_frame(start_server, connect):
    wire = connect(start_server(memory=True, shards=1).address)
    wire.declare_stream("jobs")
    link, commands = RawLink(wire, 0), [append("jobs", b"a")] * 1024
    writes = [Write(sequence=number, commands=commands) for number in range(1, 13)]
    writes[-1].commands.extend(commands)  # Too many, so the link ends when it gets this far.
    link.send(writes=writes)
    assert link.next_of("answers").outcomes[-1].appended.first_offset == 1023
    assert refusal(list, link.call).reason == "TOO_LARGE"


def never_read(wire, rpc, *requests):
    """Start a call, which then stays open without taking its reply."""
    service = "Admin" if rpc in ("ListDeadLetters", "Backup") else "Broker"
    outbox = queue.SimpleQueue()
    for request in requests:
        outbox.put(request.SerializeToString())
    call = wire.channel.stream_stream(f"/tenure.v1.{service}/{rpc}")(iter(outbox.get, None))
    call.add_done_callback(lambda _: outbox.put(None))
    return call


def consume(number):
    attach = Attach(stream="jobs", group=f"g{number}")
    demand = Demand(consumer="deaf", attach=attach, record_limit=1, byte_limit=1)
    return [ClientFrame(open=Open(shard=0)), ClientFrame(demands=[demand])]


READERS = {
    "Subscribe": lambda _: [broker_pb2.SubscribeRequest(**FROM_THE_START)],
    "Fetch": lambda _: [broker_pb2.FetchRequest(**FROM_THE_START, max_bytes=1)],
    "Read": lambda _: [broker_pb2.ReadRequest(stream="jobs")],
    "Poll": lambda n: [broker_pb2.PollRequest(stream="jobs", group=f"g{n}", max_bytes=16 * MIB)],
    "Link": consume,
}


@pytest.mark.parametrize("rpc", READERS)
def test_readers_that_never_take_a_large_record_are_closed_for_the_sake_of_others(
    alone, wire, connect, rpc
):
    for number in range(20):
        wire.declare_group("jobs", f"g{number}")
    wire.publish("jobs", LARGE)
    growth = watch_memory(alone, "a")
    deaf = [never_read(connect(alone.address, DEAF), rpc, *READERS[rpc](n)) for n in range(20)]

    until(lambda: closings(alone))

    assert "does not read" in closings(alone)[0]
    record = wire.broker.Read(broker_pb2.ReadRequest(stream="jobs"), timeout=PATIENCE)
    assert record.payload == LARGE
    assert growth() < 220 * MIB
    del deaf


@pytest.mark.parametrize("rpc", ["ListDeadLetters", "Backup"])
def test_pages_that_are_never_taken_do_not_pile_up(alone, wire, connect, rpc):
    wire.declare_group("jobs", "workers")
    wire.publish("jobs", *[bytes(3 * KIB)] * 256)
    failures = [
        {"token": message.token, "verb": "FAIL", "reason": f"{number:4000}"}
        for number, message in enumerate(wire.poll("jobs", "workers", limit=256))
    ]
    wire.broker.Settle(broker_pb2.SettleRequest(settlements=failures))
    request = admin_pb2.DeadLettersRequest(stream="jobs", group="workers")
    if rpc == "Backup":
        request = admin_pb2.BackupRequest(copy_id=1, shard=0)
        while len(wire.admin.Backup(request).chunk) < MIB // 2:
            request.sequence += 1
    growth = watch_memory(alone, "a")
    wires = [connect(alone.address, DEAF) for _ in range(4)]
    deaf = [never_read(each, rpc, request) for each in wires * 50]

    until(lambda: closings(alone))

    assert getattr(wire.admin, rpc)(request, timeout=PATIENCE).ByteSize() > MIB // 2
    assert growth() < 100 * MIB
    del deaf


def test_a_backup_chunk_of_a_large_record_waits_for_room_of_its_size(alone, wire, connect):
    wire.publish("jobs", LARGE)
    request = admin_pb2.BackupRequest(copy_id=1, shard=0)
    while len(wire.admin.Backup(request).chunk) < len(LARGE):
        request.sequence += 1
    growth = watch_memory(alone, "a")
    wires = [connect(alone.address, DEAF) for _ in range(4)]
    deaf = [never_read(each, "Backup", request) for each in wires * 8]

    until(lambda: closings(alone))

    assert growth() < 220 * MIB
    del deaf


def test_a_fetch_reads_no_more_than_it_has_room_for_though_the_stream_grows(alone, wire, connect):
    request = broker_pb2.FetchRequest(**FROM_THE_START, max_bytes=4 * MIB, wait_ms=120_000)
    link, reader = RawLink(wire, 0), connect(alone.address, ANY_SIZE)
    deaf = connect(alone.address, DEAF)
    calls = [never_read(deaf, "Fetch", request) for _ in range(600)]
    deaf.status()  # It is answered after the fetches have been read.
    last = reader.broker.Fetch.future(request, timeout=PATIENCE)
    growth = watch_memory(alone, "a")

    # The first record wakes them all, and the second arrives while they wait for their time.
    link.write(1, append("jobs", b"a"))
    link.write(2, append("jobs", bytes(3 * MIB)))

    assert last.result().chunks
    deaf.status()
    assert growth() < 220 * MIB
    del calls


def test_subscribers_to_a_backlog_of_tiny_records_hold_little_and_get_on(alone, wire, connect):
    link = RawLink(wire, 0)
    for sequence in range(1, 33):
        link.write(sequence, append("jobs", *[b"a"] * 4096))
    growth = watch_memory(alone, "a")
    request = broker_pb2.SubscribeRequest(**FROM_THE_START)
    calls = [connect(alone.address).broker.Subscribe(request, timeout=PATIENCE) for _ in range(16)]
    for call in calls:
        assert [next(call).offset for _ in range(100)] == list(range(100))
    assert growth() < 48 * MIB


def test_a_paused_subscriber_that_holds_little_is_left_alone_in_a_crowd(alone, wire, connect):
    wire.publish("jobs", *[bytes(100 * KIB)] * 8)
    wire.publish("other", bytes(MIB))
    request = broker_pb2.SubscribeRequest(**FROM_THE_START)
    paused = connect(alone.address, DEAF).broker.Subscribe(request, timeout=2 * PATIENCE)
    assert next(paused).offset == 0
    wires = [connect(alone.address, DEAF) for _ in range(4)]
    deaf = [never_read(each, "Read", broker_pb2.ReadRequest(stream="other")) for each in wires * 10]

    until(lambda: sum(call.done() for call in deaf) >= 20)

    assert [next(paused).offset for _ in range(7)] == list(range(1, 8))


def test_large_metadata_is_not_taken_for_a_request_that_is_still_arriving(
    start_server, connect, monkeypatch
):
    monkeypatch.setitem(Capacity.__init__.__kwdefaults__, "total_bytes", 4 * MIB)
    address = start_server(memory=True, shards=1, max_payload=64 * KIB).address
    wire = connect(address)
    wire.declare_stream("jobs")
    link, metadata = RawLink(wire, 0), [("trace", "x" * 7000)]
    for _ in range(1000):
        wire.admin.Resolve(admin_pb2.ResolveRequest(stream="jobs"), metadata=metadata)

    # The node has looked at all its connections by the time that it closes this one.
    wire.publish("jobs", *[bytes(60 * KIB)] * 16)
    request = broker_pb2.FetchRequest(**FROM_THE_START, max_bytes=MIB)
    deaf = [never_read(connect(address, DEAF), "Fetch", request) for _ in range(2)]
    until(lambda: any(call.done() for call in deaf))

    assert link.write(1, append("jobs", b"a")).outcomes[0].HasField("appended")


def test_one_stuck_client_is_left_alone_and_delays_no_other(alone, wire, connect):
    wire.publish("jobs", LARGE)
    stuck = connect(alone.address, DEAF)
    request = broker_pb2.SubscribeRequest(**FROM_THE_START)
    calls = [stuck.broker.Subscribe(request, timeout=2 * PATIENCE) for _ in range(10)]
    for _ in range(10):
        assert wire.broker.Read(broker_pb2.ReadRequest(stream="jobs")).payload == LARGE
    with ThreadPoolExecutor(10) as readers:
        assert list(readers.map(lambda call: next(call).offset, calls)) == [0] * 10
    assert closings(alone) == []


def test_a_slow_subscriber_misses_nothing_of_the_pages_that_were_dropped(
    start_server, connect, monkeypatch
):
    monkeypatch.setattr("tenure_cluster.api.broker._PAGE_LIFE_S", 0.002)
    wire = connect(start_server().address, DEAF)
    for _ in range(2):
        wire.publish("jobs", *(b"%d" % number for number in range(300)))
    call = wire.broker.Subscribe(broker_pb2.SubscribeRequest(**FROM_THE_START), timeout=PATIENCE)
    taken = [(record.offset, int(record.payload)) for record in (next(call) for _ in range(600))]
    assert taken == [(offset, offset % 300) for offset in range(600)]


@pytest.mark.parametrize("rpc", ["Publish", "Link"])
def test_senders_that_stall_in_a_large_message_are_closed_and_hold_up_nobody(
    alone, wire, connect, rpc
):
    stalled, finished = set(), threading.Event()

    def new_gate():
        passed = [0]

        def gate(data, inbound):
            passed[0] += len(data) * inbound
            if inbound and passed[0] > 7 * MIB:
                stalled.add(gate)
                finished.wait(4 * PATIENCE)

        return gate

    with contextlib.closing(Relay(alone.address, new_gate=new_gate)) as relay:
        wires = [connect(relay.address) for _ in range(80)]  # They send more than a node may take.
        if rpc == "Publish":
            request = broker_pb2.PublishRequest(stream="jobs", records=[{"payload": LARGE}])
            calls = [each.broker.Publish.future(request) for each in wires]
        else:
            write = Write(sequence=1, commands=[append("jobs", LARGE)])
            links = [RawLink(each, 0) for each in wires]
            for link in links:
                link.send(writes=[write])
            calls = [link.call for link in links]
        until(
            lambda: (
                len(stalled) + sum(call.done() for call in calls) >= len(calls) and closings(alone)
            )
        )
        assert wire.publish("jobs", b"small")[0].offset == 0
        # For a second the node cannot tell a stalled sender from this one, and may close it too.
        with Client(alone.address) as client:
            assert client.publish("jobs", LARGE).offset == 1
        finished.set()
    assert vitals.peak_memory(alone, "a") < 512 * MIB
