"""What a shard's leader saves when little happens: entries for completions, and reviews."""

import itertools
import math

import pytest

import tenure
from tenure_cluster.shard.dispatcher import Dispatcher
from tenure_cluster.shard.request_queue import LINGER_S, RequestQueue
from tenure_proto import batches
from tenure_proto.v1.commands_pb2 import COMPLETE, RETRY, Append, Command, Settle, Write
from tenure_proto.v1.link_pb2 import Attach, ClientFrame, Demand
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo
from tests.cluster.stepped import SteppedNode
from tests.waiting import PATIENCE, until

LEASE_S = 30


class Scene:
    """One link, with consumers of an ordered group that gives each record one attempt."""

    def __init__(self, consumers=1):
        self.node = SteppedNode()
        (self.leader,) = self.node.leaders
        settings = {"lease_ms": LEASE_S * 1000, "max_attempts": 1, "ordered": True}
        for change in (
            Configure(version=1, stream=StreamInfo(id=1, name="s", shard_ids=[0])),
            Configure(version=2, group=GroupInfo(id=2, stream="s", name="g", settings=settings)),
        ):
            self.leader.requests.configure(change, lambda _: None)
        self.link = self.leader.links.open(lambda: None)
        self.link.open_session(0)
        self.node.run()
        self.deliveries, self.notices = [], []
        self._sequences = itertools.count(1)
        for number in range(consumers):
            attach = Attach(stream="s", group="g")
            demand = Demand(consumer=f"c{number}", attach=attach, record_limit=9, byte_limit=9999)
            self.send(demands=[demand])

    @property
    def entries(self):
        return self.leader.replica.last_index

    @property
    def ledger(self):
        return self.leader.shard.ledger("s", "g")

    def receive(self, **fields):
        list(self.link.receive(ClientFrame(**fields), lambda _: lambda: None))

    def send(self, **fields):
        self.receive(**fields)
        self.node.run()
        while frame := self.link.take_frame(self.link.delivery_bytes()):
            self.deliveries += frame.deliveries
            self.notices += frame.notices

    def next_write(self, command):
        return Write(sequence=next(self._sequences), commands=[command])

    def write(self, command, **fields):
        self.send(writes=[self.next_write(command)], **fields)

    def publish(self):
        batch = batches.encode([batches.Item(b"job", key="same")])
        self.write(Command(append=Append(stream="s", batch=batch)))

    def settle(self, verb=COMPLETE, *, unawaited=True):
        delivery = self.deliveries[-1]
        ranges = [delivery.leased[0].chunk.first_offset, 1]
        settle = Settle(lease=delivery.lease, verb=verb, ranges=ranges)
        self.write(Command(settle=settle), unawaited=unawaited)


@pytest.fixture
def scene():
    scene = Scene()
    scene.publish()
    return scene


def test_an_unawaited_completion_shares_the_next_publishs_entry(scene):
    before = scene.entries
    for _ in range(5):
        scene.settle()
        scene.node.run(LINGER_S / 2)
        scene.publish()
    assert (scene.entries - before, scene.ledger.completed, len(scene.deliveries)) == (5, 5, 6)


def test_it_gets_an_entry_of_its_own_if_nothing_comes(scene):
    scene.settle()
    assert not scene.leader.is_idle
    scene.node.run(0.9 * LINGER_S)
    assert scene.ledger.completed == 0
    scene.leader.wake()  # A step just before the end must not put it off.
    scene.node.run(0.11 * LINGER_S)
    assert scene.ledger.completed == 1


@pytest.mark.parametrize(
    "frame", [{"ping": True}, {"demands": [Demand(consumer="c0", detach=True)]}]
)
def test_a_ping_or_a_detach_ends_the_wait(scene, frame):
    scene.settle()
    scene.send(**frame)
    assert scene.ledger.completed == 1


@pytest.mark.parametrize(("verb", "unawaited"), [(COMPLETE, False), (RETRY, True)])
def test_no_other_settlement_lingers(scene, verb, unawaited):
    scene.settle(verb, unawaited=unawaited)
    assert scene.ledger.inflight == 0


def test_a_completion_that_unblocks_a_record_does_not_linger(scene):
    scene.publish()
    assert len(scene.deliveries) == 1
    scene.settle()
    assert len(scene.deliveries) == 2


def test_a_completion_does_not_linger_past_the_end_of_its_lease(scene):
    scene.node.run(LEASE_S - LINGER_S / 2)
    scene.settle()
    scene.node.run(1)
    assert (scene.ledger.completed, scene.ledger.dead) == (1, 0)


def test_consumers_that_get_nothing_are_not_looked_at_for_notices(monkeypatch):
    scene, looked_at, update = Scene(consumers=50), [], Dispatcher._update_notice
    monkeypatch.setattr(
        Dispatcher,
        "_update_notice",
        lambda self, each: looked_at.append(each.consumer) or update(self, each),
    )
    for _ in range(3):
        scene.publish()
        scene.settle(unawaited=False)
    assert looked_at == [delivery.consumer for delivery in scene.deliveries]


def test_a_consumer_of_a_group_without_records_is_still_told_when_it_comes_and_goes(scene):
    scene.send(demands=[Demand(consumer="late", attach=Attach(stream="s", group="g"))])
    assert (scene.notices[-1].consumer, scene.notices[-1].detached) == ("late", False)
    scene.send(demands=[Demand(consumer="late", detach=True)])
    assert (scene.notices[-1].consumer, scene.notices[-1].detached) == ("late", True)


def test_a_consumer_whose_grant_came_to_nothing_may_leave(scene):
    """Its detach is read while the grant is in flight, and the append beside that is refused."""
    refused = Append(stream="s", batch=batches.encode([batches.Item(b"job")]), stream_id=99)
    scene.settle(unawaited=False)
    scene.receive(writes=[scene.next_write(Command(append=refused))])
    scene.leader.advance()
    scene.receive(demands=[Demand(consumer="c0", detach=True)])
    scene.leader.dispatcher.plan({}, 0)
    scene.send()
    assert (scene.notices[-1].consumer, scene.notices[-1].detached) == ("c0", True)


def note_unawaited(monkeypatch):
    """For each write from now on, whether its client said that nobody awaits it."""
    seen, write = [], RequestQueue.write

    def note(*arguments, unawaited=False):
        seen.append(unawaited)
        return write(*arguments, unawaited=unawaited)

    monkeypatch.setattr(RequestQueue, "write", note)
    return seen


def test_the_client_says_which_writes_nobody_awaits(server, monkeypatch):
    with tenure.Client(server.address) as client:
        client.declare_group("s", "g")
        seen = note_unawaited(monkeypatch)
        client.publish_many("s", [b"1", b"2"])
        first, second = client.poll("s", "g", limit=2, wait=PATIENCE)
        first.complete()
        second.complete(confirm=False)
        until(lambda: client.ledger("s", "g").completed == 2)
    assert seen == [False, False, True]


@pytest.fixture
def holding(server, monkeypatch):
    """A client with ten messages of one shard, whose completions would linger for good."""
    monkeypatch.setattr("tenure_cluster.shard.request_queue.LINGER_S", 10 * PATIENCE)
    monkeypatch.setattr("tenure_cluster.shard.shard_leader._STAMP_PERIOD_MS", math.inf)
    monkeypatch.setattr("tenure._core.net.stall_detector._PING_TICKS", math.inf)
    with tenure.Client(server.address) as client:
        client.declare_stream("s", shards=1)
        client.declare_group("s", "g", lease=10 * PATIENCE)
        shard = client.publish_many("s", [b"job"] * 10)[0].shard
        messages = client.poll("s", "g", limit=10, wait=PATIENCE)
        yield client, messages, server.server.node.hosts.shards[shard].leader


@pytest.mark.parametrize("is_sent", [True, False])
def test_a_client_that_closes_does_not_wait_for_the_linger(server, holding, is_sent):
    client, messages, leader = holding
    messages[0].complete(confirm=False)
    if is_sent:
        until(lambda: not leader.requests.is_empty)
    client.close()
    with tenure.Client(server.address) as other:
        assert other.ledger("s", "g").completed == 1


def test_only_one_write_of_a_client_lingers(holding, monkeypatch):
    client, messages, leader = holding
    seen = note_unawaited(monkeypatch)
    messages[0].complete(confirm=False)
    until(lambda: not leader.requests.is_empty)
    messages[1].complete(confirm=False)
    until(lambda: client.ledger("s", "g").completed == 2)
    assert seen == [True, False]


def test_a_lingering_completion_takes_effect_before_a_manual_clock_moves(start_server, monkeypatch):
    monkeypatch.setattr("tenure_cluster.shard.request_queue.LINGER_S", 0.5)
    server = start_server(frozen=True)
    with tenure.Client(server.address) as client:
        client.declare_stream("s", shards=1)
        client.declare_group("s", "g", lease=LEASE_S, max_attempts=1)
        shard = client.publish("s", b"job").shard
        (message,) = client.poll("s", "g", wait=PATIENCE)
        message.complete(confirm=False)
        leader = server.server.node.hosts.shards[shard].leader
        until(lambda: not leader.requests.is_empty or client.ledger("s", "g").completed)
        server.advance(2 * LEASE_S)
        assert client.ledger("s", "g") == tenure.Ledger(published=1, completed=1)
