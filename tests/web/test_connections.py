"""Malformed requests, and callers who send too much, too slowly, or do not read."""

import socket
import subprocess

import pytest

from tenure._web.bounds import MAX_HEAD_BYTES, MAX_HEADERS
from tenure_proto.units import MIB
from tests import programs
from tests.waiting import PATIENCE, until
from tests.web import wire
from tests.web.gateways import gateway_to
from tests.web.wire import Wire

RECORDS = {"records": [{"text": "x"}]}
CHUNKED = wire.head("/v1/streams/s/records")


@pytest.fixture(scope="module")
def impatient(node):
    bounds = {"IDLE_TIMEOUT_S": 0.5, "BODY_TIMEOUT_S": 0.5, "CLOSING_TIMEOUT_S": 0.2}
    with gateway_to(node.address, bounds=bounds) as gateway:
        yield gateway


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 as if TLS",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /\xff\x1b[2J HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost : localhost\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n",
        wire.head("/", length=-1),
        wire.head("/", length=10**30),
        wire.head("/", "Content-Length: 2", length=1),
        wire.head("/", "Transfer-Encoding: chunked", length=1),
        CHUNKED + b"not a size\r\n",
        pytest.param(b"nonsense " * 2 * MIB, id="long"),
    ],
)
def test_a_malformed_request_gets_a_problem_and_no_line_in_the_log(gateway, sent):
    with Wire(gateway, sent) as caller:
        assert caller.problem() == (400, "INVALID_ARGUMENT")
    assert gateway.http.get("/healthz").is_success
    assert gateway.log_file.read_text() == ""


def test_each_head_may_have_the_limit_and_no_more(gateway):
    def padded(size):
        return (wire.HEALTH[:-2] + b"Padding: ").ljust(size - 4, b"x") + b"\r\n\r\n"

    with Wire(gateway) as caller:
        for _ in range(2):
            caller.socket.sendall(padded(MAX_HEAD_BYTES))
            assert caller.reply()[0] == 200
        caller.socket.sendall(padded(MAX_HEAD_BYTES + 1))
        assert caller.problem() == (431, "TOO_LARGE")


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(b"GET /" + b"x" * MIB, id="URL"),
        pytest.param(b"GET / HTTP/1.1\r\nLong: " + b"x" * MIB, id="header"),
        pytest.param(wire.head("/", *["a: b"] * MAX_HEADERS), id="headers"),
        pytest.param(CHUNKED + b"0\r\nTrailer: " + b"x" * MIB, id="trailer"),
    ],
)
def test_no_part_of_a_head_is_without_a_bound(gateway, sent):
    with Wire(gateway, sent) as caller:
        assert caller.problem() == (431, "TOO_LARGE")


def test_pipelined_requests_are_left_for_the_caller_to_repeat(gateway, client, stream):
    with Wire(gateway, wire.post(f"/v1/streams/{stream}/records", RECORDS) * 100) as caller:
        received = caller.read_to_the_end()
    assert received.count(b"HTTP/1.1 200") == received.count(b"connection: close") == 1
    assert client.publish(stream, b"").offset == 1


@pytest.mark.parametrize("connection", ["Upgrade, HTTP2-Settings", "Upgrade, close"])
def test_an_upgrade_is_declined_and_the_body_kept(gateway, stream, connection):
    upgrade = f"Connection: {connection}", "Upgrade: h2c"
    with Wire(gateway, wire.post(f"/v1/streams/{stream}/records", RECORDS, *upgrade)) as caller:
        assert caller.reply()[1]["receipts"][0]["offset"] == 0


def test_curl_may_ask_for_http2(gateway, client, stream):
    programs.require("curl")
    url = f"{gateway.url}/v1/streams/{stream}/records"
    command = ["curl", "--noproxy", "*", "--http2", "-H", "Content-Type: application/json"]
    command += ["--fail", "-d", '{"records": [{"text": "up"}]}', url, url]
    subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE)
    assert [record.payload for record in client.replay(stream)] == [b"up", b"up"]


def test_a_caller_has_only_so_long_to_send(impatient, stream):
    poll = wire.post(f"/v1/streams/{stream}/groups/g/poll", {"wait": 1})
    with (
        Wire(impatient) as silent,
        Wire(impatient, wire.HEALTH) as idle,
        Wire(impatient, wire.HEALTH[:-2]) as in_head,
        Wire(impatient, CHUNKED + b"1\r\n") as in_body,
        Wire(impatient, wire.head("/", length=2**40)) as refused,
        Wire(impatient, poll) as poller,
    ):
        assert in_head.problem() == in_body.problem() == (408, "INVALID_ARGUMENT")
        assert (idle.reply()[0], refused.reply()[0]) == (200, 413)
        for caller in (silent, idle, in_head, in_body, refused):
            assert caller.read_to_the_end() == b""
        # Time that the gateway takes is not held against the caller.
        assert poller.reply() == (200, {"messages": []})


def test_trickling_a_head_wins_no_time(impatient):
    with Wire(impatient, b"GET /") as caller:
        until(lambda: wire.answered([caller]) or caller.socket.sendall(b"x"))
        assert caller.problem() == (408, "INVALID_ARGUMENT")


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_caller_has_only_so_long_to_read(impatient, client, stream, is_stream):
    poll = wire.post(f"/v1/streams/{stream}/groups/g/poll", {"wait": PATIENCE})
    with Wire(impatient, wire.get(f"/v1/streams/{stream}/events") if is_stream else poll) as caller:
        until(lambda: wire.answered([caller]) or not is_stream)
        client.publish(stream, b"\xff" * 8 * MIB)
        until(lambda: len(caller.socket.recv(4096, socket.MSG_PEEK)) == 4096)
        # A connection that is opened later runs out of time later.
        for _ in range(2):
            with Wire(impatient) as clock:
                clock.read_to_the_end()
        caller.socket.shutdown(socket.SHUT_WR)
        assert 0 < len(caller.read_to_the_end()) < 8 * MIB
