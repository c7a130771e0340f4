"""Three real nodes that die, hang and return. The tests of this module share them."""

import itertools
import threading
from random import Random

import pytest

import tenure
from tenure import Ledger
from tenure._api.calls.records import publish_many
from tenure._core.core import Core
from tenure._core.rpcs import GET_RESULT
from tenure._io.credentials import CredentialOptions
from tenure._io.thread_driver import ThreadDriver
from tenure_cluster.local import LocalCluster
from tests.client.awaiting import one_client
from tests.waiting import PATIENCE, until

STREAMS = (f"stream-{n}" for n in itertools.count())


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture
def cluster(nodes):
    yield nodes
    revive(nodes)


@pytest.fixture
def stream():
    return next(STREAMS)


def revive(cluster):
    for name in cluster.names:
        (cluster.resume if name in cluster.processes else cluster.start)(name)
    cluster.wait_until_ready()


def leader_of(client, stream):
    shard = client.declare_stream(stream).shard_ids[0]
    return until(lambda: client.status().shards[shard].leader)


@one_client
def test_a_wait_for_a_result_polls_nothing_and_outlives_the_leader(
    cluster, connect, stream, meanwhile, monkeypatch
):
    client, waiter, asked = connect(cluster.address), connect(cluster.address), []
    leader = leader_of(client, stream)
    receipt = client.publish(stream, "job")
    (message,) = client.poll(stream, "g", lease=600)
    driver = waiter._driver()
    call = driver.call

    def noting(address, rpc, request, done):
        if rpc is GET_RESULT:
            asked.append((address, request.wait_ms))
        return call(address, rpc, request, done)

    monkeypatch.setattr(driver, "call", noting)
    waiting = meanwhile(waiter.result, stream, "g", receipt, wait=600)
    until(lambda: asked)
    cluster.kill(leader)
    message.complete(result="done", publish={f"{stream}-next": ["x"]})
    assert waiting.result(PATIENCE) == b"done"
    assert {wait_ms for _, wait_ms in asked} == {30_000}
    assert asked[-1][0] != cluster.addresses[leader]
    assert len(until(lambda: list(client.replay(f"{stream}-next")))) == 1


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_losing_the_leader_under_load_loses_and_repeats_nothing(
    cluster, connect, stream, meanwhile, fault
):
    client = connect(cluster.address)
    client.declare_stream(stream, shards=3)
    leader = leader_of(client, stream)
    # The one address that it is given is the one that fails.
    client = connect(cluster.addresses[leader])
    handled, stop = [], threading.Event()

    def produce(name):
        confirmed = []
        while not stop.is_set():
            texts = [f"{name}{len(confirmed) + n}" for n in range(5)]
            confirmed += zip(client.publish_many(stream, texts), texts, strict=True)
        return confirmed

    def work(messages):
        for message in messages:
            message.complete(confirm=len(handled) % 10 == 0)
            handled.append((message.text, message.attempts))

    with client.consume(stream, "g") as messages, client.subscribe(stream) as records:
        worker = meanwhile(work, messages)
        producers = [meanwhile(produce, name) for name in "ab"]
        read = list(itertools.islice(records, 50))
        getattr(cluster, fault)(leader)
        read += itertools.islice(records, 50)
        stop.set()
        confirmed = [each for producer in producers for each in producer.result()]
        confirmed += zip(client.publish_many(stream, list("xyz")), "xyz", strict=True)
        read += itertools.islice(records, len(confirmed) - len(read))
        until(lambda: len(handled) >= len(confirmed))
    worker.result()
    assert sorted(handled) == sorted((text, 1) for _, text in confirmed)
    assert sorted(((r.shard, r.offset, False), r.text) for r in read) == sorted(confirmed)
    assert client.ledger(stream, "g") == Ledger(len(confirmed), completed=len(confirmed))


@one_client
def test_leases_held_and_leases_undelivered_survive_the_leader(cluster, connect, stream, relay):
    client = connect(cluster.address)
    client.declare_group(stream, "g", lease=3600)
    leader = leader_of(client, stream)
    client.publish_many(stream, ["polled", "delivered"])
    [polled] = client.poll(stream, "g")
    between = relay(cluster.addresses[leader])
    with connect(between.address).consume(stream, "g") as messages:
        delivered = next(messages)
        between.lose_replies()
        client.publish(stream, "undelivered")
        until(lambda: client.ledger(stream, "g").inflight == 3)
        cluster.kill(leader)
        resent = next(messages)
        assert (resent.text, resent.attempts) == ("undelivered", 1)
        for message in (polled, delivered, resent):
            message.complete()
    assert client.ledger(stream, "g") == Ledger(3, completed=3)


def test_a_hung_node_holds_up_no_new_client(cluster, connect, stream):
    cluster.pause(cluster.names[0])
    assert connect(cluster.address).publish(stream, "x").offset == 0


@one_client
def test_without_a_majority_a_sent_publish_has_an_unknown_outcome(cluster, connect, stream):
    client = connect(cluster.address)

    def publish_in_doubt():
        # Declaring drops the route, and a publish without one would wait for it unsent.
        leader = leader_of(client, stream)
        client.publish(stream, "confirmed")
        for name in set(cluster.names) - {leader}:
            cluster.pause(name)
        with pytest.raises((tenure.OutcomeUnknown, tenure.Unavailable)) as raised:
            client.publish(stream, "in doubt", timeout=0.3)
        revive(cluster)
        # If the leader had just moved, there was no link to send it on.
        return raised.type is tenure.OutcomeUnknown

    until(publish_in_doubt)
    client.publish(stream, "later")
    texts = [record.text for record in client.replay(stream)]
    assert texts == ["confirmed"] * (len(texts) - 2) + ["in doubt", "later"]


def test_a_consumer_outlasts_the_restart_of_every_node(cluster, connect, stream, logged):
    client = connect(cluster.address, timeout=0.5)
    client.publish(stream, "before", timeout=30)
    with client.consume(stream, "g", timeout=30) as messages:
        next(messages).complete(timeout=30)
        for name in cluster.names:
            cluster.kill(name)
        until(lambda: logged("lost shard"))
        revive(cluster)
        connect(cluster.address).publish(stream, "after")
        assert next(messages).text == "after"
    assert len(logged("lost shard")) == len(logged("reconnected to shard"))


class SteppedDriver(ThreadDriver):
    """Real connections under a clock that moves only when told."""

    def __init__(self, addresses):
        self.time, self.calls = 0.0, 0

        def make_core(transport):
            self.now = lambda: self.time
            return Core(transport, addresses, Random(1), timeout_s=3600, settler=lambda: None)

        super().__init__(make_core, CredentialOptions(None, None, None).load())

    def call(self, *args):
        self.calls += 1
        return super().call(*args)

    def step(self, seconds):
        async def quiet(core):
            return not any(each.probe for each in core.cluster.endpoints.values())

        self.time += seconds
        self.run(quiet)
        until(lambda: self.run(quiet))


def test_two_minutes_of_outage_neither_hammer_the_nodes_nor_slow_the_return(
    cluster, stream, meanwhile
):
    driver = SteppedDriver(list(cluster.addresses.values()))
    with tenure.Client(cluster.address) as client:
        leader_of(client, stream)

    def publish():
        publishing = meanwhile(driver.run, publish_many(stream, ["x"]))
        streams = driver.core.publisher.streams
        until(lambda: (stream in streams and not streams[stream].idle) or publishing.done())
        return publishing

    def finish(publishing):
        for _ in range(30):
            driver.step(0.1)
            if any(link.open for link in driver.core.links.values()):
                break
        return publishing.result(30)

    try:
        finish(publish())
        for name in cluster.names:
            cluster.kill(name)
        until(lambda: not any(link.open for link in driver.core.links.values()))
        publishing, driver.calls = publish(), 0
        for _ in range(240):
            driver.step(0.5)
        assert driver.calls <= 3 * 2.2 * 120
        revive(cluster)
        assert finish(publishing)[0].offset == 1
    finally:
        driver.close_soon(0)
