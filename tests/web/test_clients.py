"""The gateway has no rights of its own, and neither tokens nor traces leak through it."""

import contextlib
import os
import socket
import sys
from pathlib import Path

import pytest

import tenure
from tenure_cluster.local import LocalCluster
from tenure_proto._addresses import split_address
from tests.cluster.vitals import needs_proc
from tests.waiting import until
from tests.web import wire
from tests.web.gateways import gateway_to
from tests.web.wire import Wire

CLIENTS, UNPROVEN = 4, 2
RECORDS = {"records": [{"text": "x"}]}
TRACING = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
"""


@pytest.fixture(scope="module")
def gateway(secured):
    with gateway_to(
        secured.nodes.address,
        *("--tls-ca", secured.files / "common/ca.pem"),
        environment={"TENURE_TOKEN": secured.admin_token},
        bounds={"MAX_CLIENTS": CLIENTS, "MAX_UNPROVEN_CLIENTS": UNPROVEN},
    ) as gateway:
        yield gateway
        assert "tenure_" not in gateway.log_file.read_text()


def publish(gateway, stream, token):
    headers = {"Authorization": f"Bearer {token}"}
    return gateway.http.post(f"/v1/streams/{stream}/records", json=RECORDS, headers=headers)


def poll(gateway, stream, token):
    path = f"/v1/streams/{stream}/groups/g/poll"
    return Wire(gateway, wire.post(path, {"wait": 60}, f"Authorization: Bearer {token}"))


def connections_to(address):
    """How many are established. gRPC dials IPv4 through IPv6 sockets, if there are any."""
    port = f":{split_address(address).port:04X}"
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    rows = map(str.split, tables.splitlines())
    return sum(row[2].endswith(port) and row[3] == "01" for row in rows)


def test_its_own_token_gives_a_caller_nothing(gateway, secured, stream):
    assert publish(gateway, stream, secured.admin_token).status_code == 200
    path = f"/v1/streams/{stream}/records"
    for header in ("A: b", "Authorization:", "Authorization: Bearer", "Authorization: Bearer \t"):
        with Wire(gateway, wire.post(path, RECORDS, header)) as caller:
            assert caller.problem() == (401, "UNAUTHENTICATED")
    for token in ("tenure_guessed", "x" * 2000):
        assert publish(gateway, stream, token).status_code == 401


def test_guessed_tokens_do_not_push_out_a_good_one(gateway, secured, stream):
    assert publish(gateway, stream, secured.admin_token).status_code == 200
    with contextlib.ExitStack() as callers:
        for name in secured.nodes.names:
            secured.nodes.pause(name)
            callers.callback(secured.nodes.resume, name)
        guesses = [poll(gateway, stream, f"tenure_guess{number}") for number in range(20)]
        until(lambda: len(wire.answered(guesses)) == 20 - UNPROVEN)
        request = wire.post(
            f"/v1/streams/{stream}/records", RECORDS, f"Authorization: Bearer {secured.admin_token}"
        )
        good = Wire(gateway, request)
        assert gateway.http.get("/healthz").is_success
    with good:
        assert good.reply()[0] == 200
    outcomes = []
    for guess in guesses:
        with guess:
            outcomes.append(guess.problem())
    assert sorted(outcomes) == [(401, "UNAUTHENTICATED")] * UNPROVEN + [(503, "BUSY")] * 18


@needs_proc
def test_guessed_tokens_leave_no_connections_behind(gateway, secured, stream):
    address = secured.nodes.addresses["a"]
    before = connections_to(address)
    for number in range(30):
        assert publish(gateway, stream, f"tenure_another{number}").status_code == 401
    until(lambda: connections_to(address) <= before + UNPROVEN)


@needs_proc
def test_many_good_tokens_take_turns(node, client, stream):
    """An open cluster accepts any token."""
    client.declare_group(stream, "g")
    before = connections_to(node.address)
    with gateway_to(node.address, bounds={"MAX_CLIENTS": CLIENTS}) as gateway:
        for number in range(10 * CLIENTS):
            assert publish(gateway, f"{stream}-other", number).status_code == 200
        # There may be one more, for requests without a token.
        until(lambda: connections_to(node.address) - before in (CLIENTS, CLIENTS + 1))

        with contextlib.ExitStack() as callers:
            polls = [callers.enter_context(poll(gateway, stream, each)) for each in range(CLIENTS)]
            until(lambda: len(client.consumers(stream, "g")) == CLIENTS)
            assert publish(gateway, stream, "one-more").json()["reason"] == "BUSY"
            client.publish_many(stream, [b""] * CLIENTS)
            assert [caller.reply()[0] for caller in polls] == [200] * CLIENTS
        assert publish(gateway, stream, "one-more").status_code == 200


def test_the_log_does_not_grow_with_the_number_of_tokens(tmp_path, stream):
    bounds = {"MAX_LOG_RECORDS_PER_MINUTE": 3}
    with (
        LocalCluster(tmp_path, nodes=1) as node,
        tenure.Client(node.address) as client,
        gateway_to(node.address, "--timeout=0.1", bounds=bounds) as gateway,
        contextlib.ExitStack() as callers,
    ):
        client.declare_group(stream, "g")
        for number in range(6):
            callers.enter_context(poll(gateway, stream, f"tenure_{number}"))
        until(lambda: len(client.consumers(stream, "g")) == 6)
        node.kill("a")
        until(lambda: "silent" in gateway.log_file.read_text())
        assert publish(gateway, stream, "tenure_0").status_code == 503
        lines = gateway.log_file.read_text().splitlines()
    assert ["silent" in line for line in lines] == [False, False, True]
    assert "tenure_" not in "".join(lines)


def test_it_exports_no_telemetry_and_adds_no_trace(node, client, stream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TRACING)
    with socket.create_server(("127.0.0.1", 0)) as collector:
        environment = {
            "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
            "FASTAPI_OTEL_AUTO_CONFIGURE": "true",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.getsockname()[1]}",
        }
        with gateway_to(node.address, environment=environment) as gateway:
            assert publish(gateway, stream, "any").status_code == 200
            # Without an exporter installed, an attempt to set one up shows only here.
            assert gateway.log_file.read_text() == ""
        assert not wire.answered([collector])
    assert [dict(record.headers) for record in client.replay(stream)] == [{}]
