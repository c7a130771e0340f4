"""What callers can make a gateway hold together, and that those past it are told BUSY."""

import contextlib

import pytest

from tenure_cluster.local import LocalCluster
from tenure_proto.units import KIB
from tests.waiting import until
from tests.web import wire
from tests.web.gateways import gateway_to
from tests.web.wire import Wire

CONNECTIONS, WAITS, WAITS_PER_TOKEN = 20, 10, 8
BUSY = 503, "BUSY"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("node"), nodes=1) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def gateway(node):
    bounds = {"MAX_CONNECTIONS": CONNECTIONS, "BODY_BUDGET_BYTES": 250 * KIB}
    with gateway_to(node.address, "--max-body=120KiB", "--timeout=1m", bounds=bounds) as gateway:
        yield gateway


@pytest.fixture
def call(gateway):
    """Open a connection that lasts until the test ends, and return once the gateway has read it."""
    with contextlib.ExitStack() as callers:

        def call(sent=b""):
            caller = callers.enter_context(Wire(gateway, sent))
            for _ in range(2):  # One turn of its loop to accept, and one to read.
                gateway.http.get("/healthz")
            return caller

        until(lambda: gateway.http.get("/healthz").is_success)
        yield call


@contextlib.contextmanager
def stalled(node):
    node.pause("a")
    try:
        yield
    finally:
        node.resume("a")


def publish(stream, size=1):
    return wire.post(f"/v1/streams/{stream}/records", {"records": [{"text": "x" * size}]})


def test_a_connection_past_the_limit_is_told_so(gateway, call):
    held = [call() for _ in range(CONNECTIONS - 1)]  # `gateway.http` has the last.
    assert call(wire.HEALTH).problem() == BUSY

    held[0].socket.sendall(wire.HEALTH)
    assert held[0].reply()[0] == 200
    for caller in held[:2]:
        caller.socket.close()
    assert gateway.http.get("/healthz").is_success
    assert call(wire.HEALTH).reply()[0] == 200


def test_far_past_the_limit_a_connection_is_closed_unanswered(call):
    for _ in range(CONNECTIONS + CONNECTIONS // 8 - 1):
        call()
    assert call(wire.HEALTH).read_to_the_end() == b""


def test_polls_leave_room_for_other_tokens_and_for_other_requests(call, client, stream):
    def poll(token, *headers):
        path = f"/v1/streams/{stream}/groups/g/poll"
        return call(wire.post(path, {"wait": 60}, f"Authorization: Bearer {token}", *headers))

    client.declare_group(stream, "g")
    waiting = [poll("greedy") for _ in range(WAITS_PER_TOKEN)]
    assert poll("greedy").problem() == BUSY
    assert poll("greedy", "Authorization: Bearer unread").problem() == BUSY
    waiting += [poll("modest") for _ in range(WAITS - WAITS_PER_TOKEN)]
    assert poll("late").problem() == BUSY
    assert call(wire.get(f"/v1/streams/{stream}/events")).problem() == BUSY
    assert call(publish(stream)).reply()[0] == 200

    client.publish_many(stream, [b""] * WAITS)
    assert [len(caller.reply()[1]["messages"]) for caller in waiting] == [1] * WAITS
    assert poll("greedy").reply()[0] == 200


def test_results_that_wait_count_too_and_requests_without_a_wait_do_not(call, client, stream):
    group = f"/v1/streams/{stream}/groups/g"
    client.declare_group(stream, "g")
    job = client.publish(stream, b"", delay=600)
    result = f"{group}/jobs/{job.shard}/0/result"

    waiting = [call(wire.get(f"{result}?wait=60")) for _ in range(WAITS)]

    assert call(wire.get(f"{result}?wait=60")).problem() == BUSY
    assert call(wire.get(f"/v1/streams/{stream}/records?wait=60")).problem() == BUSY
    assert call(wire.get(f"/v1/streams/{stream}/records?wait=0")).reply()[0] == 200
    assert call(wire.get(result)).reply() == (200, {"state": "unfinished"})
    assert call(wire.post(f"{group}/poll", {})).reply() == (200, {"messages": []})
    client.cancel(stream, "g", job)
    assert [caller.reply()[1]["state"] for caller in waiting] == ["failed"] * WAITS


def test_bodies_that_wait_for_a_stalled_cluster_share_a_budget(call, node, client, stream):
    large = publish(stream, 100 * KIB)
    call(wire.head("/", length=120 * KIB))  # What has not arrived takes no room.
    with stalled(node):
        waiting = [call(large), call(large), call(publish(stream, 49 * KIB))]
        assert call(large).problem() == BUSY
        waiting.append(call(publish(stream, 4 * KIB)))
    assert [caller.reply()[0] for caller in waiting] == [200] * 4
    assert call(large).reply()[0] == 200
    assert len(list(client.replay(stream))) == 5


def test_hanging_up_makes_no_room_while_the_write_goes_on(gateway, call, node, stream):
    with stalled(node):
        for _ in range(CONNECTIONS - 1):
            call(publish(stream)).socket.close()
        last = call(publish(stream))
        assert gateway.http.get("/healthz").json()["reason"] == "BUSY"
    assert last.reply()[0] == 200
    until(lambda: gateway.http.get("/healthz").is_success)
