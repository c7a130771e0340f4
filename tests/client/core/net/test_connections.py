"""One node, and a network that fails."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import tenure
from tenure import Ledger
from tenure._types import addresses
from tests.client.awaiting import one_client
from tests.waiting import until


def test_with_no_node_up_a_timeout_is_unavailable_and_names_the_address(connect, dead_address):
    client = connect(dead_address, timeout=0.2)
    for call in (
        lambda: client.publish("s", "x"),
        lambda: client.publish_many("s", ["x"]),
        lambda: client.poll("s", "g"),
        lambda: client.declare_stream("s"),
        client.consume("s", "g").__enter__,
    ):
        with pytest.raises(tenure.Unavailable, match=f"timed out.*{dead_address}"):
            call()


def test_a_call_waits_for_a_node_that_is_starting(connect, start_server, meanwhile):
    first = start_server()
    first.__exit__()
    publishing = meanwhile(connect(first.address).publish, "s", "early")
    start_server(listen=first.address)
    assert publishing.result().offset == 0


@one_client
def test_a_node_that_is_slow_to_answer_each_new_connection_is_reached(server, connect, relay):
    def new_gate():
        opens_at = time.monotonic() + 1.7
        return lambda data, inbound: time.sleep(max(0, opens_at - time.monotonic()))

    between = relay(server.address, new_gate=new_gate)
    assert connect(between.address).publish("s", "x", timeout=20).offset == 0


def test_a_publish_whose_answer_was_lost_is_stored_once(client, server, connect, relay, meanwhile):
    between = relay(server.address)
    relayed = connect(between.address)
    relayed.publish("s", "a")
    between.lose_replies()
    publishing = meanwhile(relayed.publish, "s", "b")
    until(lambda: len(list(client.replay("s"))) == 2)
    between.cut()
    assert publishing.result()[1:] == (1, False)
    assert [record.text for record in client.replay("s")] == ["a", "b"]


def test_a_repeat_is_not_sent_into_a_new_session(client, server, connect, relay, meanwhile):
    between = relay(server.address)
    relayed = connect(between.address)
    relayed.publish("s", "a")
    between.lose_replies()
    publishing = meanwhile(relayed.publish, "s", "b")
    until(lambda: len(list(client.replay("s"))) == 2)
    server.advance(3600)
    client.publish("s", "c")
    between.cut()
    with pytest.raises(tenure.OutcomeUnknown, match="session"):
        publishing.result()
    relayed.publish("s", "d")
    assert [record.text for record in client.replay("s")] == ["a", "b", "c", "d"]


@one_client
def test_what_timed_out_unsent_is_never_sent_and_the_rest_is(server, connect, relay):
    between = relay(server.address)
    client = connect(between.address)
    client.publish("s", "first")
    between.go_silent()
    errors = []
    for n in range(6):
        with pytest.raises(tenure.TenureError) as raised:
            client.publish("s", str(n), timeout=0.1)
        errors.append(raised.type)
    assert errors == [tenure.OutcomeUnknown] * 4 + [tenure.Unavailable] * 2
    between.cut()
    client.publish("s", "last")
    assert [record.text for record in client.replay("s")] == ["first", *"0123", "last"]


@one_client
def test_a_publish_that_timed_out_holds_up_no_new_route(client, server, connect, relay):
    between = relay(server.address)
    relayed = connect(between.address)
    client.declare_stream("s", shards=2)
    assert len({relayed.publish("s", "x", key=key).shard for key in "ad"}) == 2
    between.lose_replies()
    with pytest.raises(tenure.OutcomeUnknown):
        relayed.publish("s", "x", key="a", timeout=0.1)
    between.cut()
    client.delete_stream("s")
    client.declare_stream("s", shards=2)
    assert relayed.publish("s", "y", key="d", timeout=10).offset == 0


def test_readers_leave_a_connection_that_went_silent(
    client, server, connect, relay, meanwhile, logged
):
    between = relay(server.address)
    relayed = connect(between.address)
    with relayed.consume("s", "g") as messages, relayed.subscribe("s") as records:
        client.publish("s", "before")
        next(messages).complete()
        next(records)
        between.go_silent()
        client.publish("s", "after")
        reading = meanwhile(next, records)
        message = next(messages)
        assert (message.text, message.attempts, reading.result().text) == ("after", 1, "after")
    assert logged("lost shard")[0].levelno == logging.WARNING
    assert len(logged("lost shard")) == len(logged("reconnected to shard"))


def test_what_a_closed_consumer_never_received_is_released(client, server, connect, relay):
    between = relay(server.address)
    with connect(between.address).consume("s", "g") as messages:
        client.publish("s", "first")
        next(messages).complete()
        between.lose_replies()
        client.publish("s", "second")
        until(lambda: client.ledger("s", "g").inflight)
        messages.close(timeout=0)
        between.cut()
    assert client.ledger("s", "g") == Ledger(2, ready=1, completed=1)
    assert client.poll("s", "g")[0].attempts == 1


def test_proxy_variables_change_nothing(server, connect, dead_address, monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{dead_address}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert connect(server.address).publish("s", "x", timeout=10).offset == 0


def test_the_default_address_is_read_on_connecting(server, connect, monkeypatch):
    client = connect()
    monkeypatch.setenv("TENURE_ADDRESS", "http://a:1")
    with pytest.raises(tenure.InvalidArgument, match=r"TENURE_ADDRESS.*HOST:PORT"):
        client.status()
    monkeypatch.setenv("TENURE_ADDRESS", f" {server.address}, ")
    assert client.publish("s", "x").offset == 0


def test_clients_in_use_can_be_pointed_at_another_cluster(start_server, connect):
    client = connect()
    for _ in range(2):
        with addresses.pointed_at(start_server().address):
            assert client.publish("s", "x").offset == 0


@one_client
def test_a_node_of_another_cluster_is_passed_over(start_server, connect):
    ours, foreign = start_server(), start_server()
    foreign.__exit__()
    client = connect(f"{ours.address},{foreign.address}")
    client.publish("s", "x")
    start_server(listen=foreign.address)
    ours.__exit__()
    with pytest.raises(tenure.Unavailable, match="another cluster"):
        client.ledger("s", "g", timeout=1)


@one_client
def test_a_node_that_comes_back_empty_is_served_as_a_new_cluster(start_server, connect):
    before = start_server(memory=True)
    client = connect(before.address)
    client.publish("s", "x")
    before.__exit__()
    start_server(memory=True, listen=before.address)
    client.status()
    assert client.publish("s", "y").offset == 0


def test_a_denial_is_raised_at_once(connect):
    class Gate(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(
                lambda request, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "no token")
            )

    gate = grpc.server(ThreadPoolExecutor(1), [Gate()])
    client = connect(f"127.0.0.1:{gate.add_insecure_port('127.0.0.1:0')}", timeout=3600)
    gate.start()
    try:
        for call in (client.status, lambda: client.publish("s", "x")):
            with pytest.raises(tenure.PermissionDenied, match="no token"):
                call()
    finally:
        gate.stop(None).wait()


@pytest.mark.parametrize("address", ["", " , ", "a:0", "a:70000", "a b:1", "a:b", "::1:7400"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(tenure.InvalidArgument, match="HOST:PORT"):
        tenure.Client(address)


def test_addresses_as_people_write_them():
    assert addresses.parse("a, b:1,[::1]:2") == ["a:7400", "b:1", "[::1]:2"]
    assert addresses.parse(["a:1", "b:2"]) == ["a:1", "b:2"]


def test_a_job_whose_settlement_timed_out_is_not_handed_out_again(
    connect, start_server, tmp_path, logged
):
    first = start_server(data_dir=tmp_path / "data", frozen=True)
    client = connect(first.address)
    client.publish("s", "seen")
    with client.consume("s", "g") as messages:
        seen = next(messages)
        first.__exit__()
        until(lambda: logged("lost shard"))
        with pytest.raises(tenure.Unavailable):
            seen.complete(timeout=0.1)
        start_server(data_dir=tmp_path / "data", frozen=True, listen=first.address)
        client.publish("s", "next")
        assert next(messages).text == "next"
        seen.complete()
