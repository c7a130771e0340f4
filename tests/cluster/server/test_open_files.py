"""A node with few files to spare, and more connections than it has files."""

import contextlib
import resource
import socket
import sys

import pytest
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2_grpc import HealthStub

import tenure
from tenure_cluster.local import free_ports
from tenure_proto._addresses import split_address
from tenure_proto.units import MIB
from tenure_proto.v1 import broker_pb2
from tests.cluster.server.test_metrics import scrape_text
from tests.cluster.vitals import needs_proc, running, wait_for_first_choice
from tests.cluster.wire import RawLink, append, attempt
from tests.waiting import PATIENCE, until

pytestmark = needs_proc

LIMIT, CROWD = 256, 300


@pytest.fixture
def limit_files(tmp_path, monkeypatch):
    """Have the nodes start with a soft and a hard limit on open files."""

    def limit(soft, hard):
        launcher = tmp_path / "python"
        launcher.write_text(
            f'#!/bin/sh\nulimit -Sn {soft}; ulimit -Hn {hard}; exec "{sys.executable}" "$@"\n'
        )
        launcher.chmod(0o700)
        monkeypatch.setattr(sys, "executable", str(launcher))

    return limit


@contextlib.contextmanager
def idle_connections(address):
    with contextlib.ExitStack() as opened:
        for _ in range(CROWD):
            opened.enter_context(socket.create_connection(split_address(address), PATIENCE))
        yield


def roll_segments(client):
    for _ in range(5):
        client.publish("jobs", bytes(7 * MIB))


def test_idle_connections_take_neither_the_nodes_files_nor_a_new_clients_place(
    tmp_path, limit_files
):
    limit_files(LIMIT, LIMIT)
    with (
        running(tmp_path, nodes=1) as cluster,
        tenure.Client(cluster.address) as earlier,
    ):
        earlier.publish("jobs", b"")
        with idle_connections(cluster.address):
            roll_segments(earlier)
            with tenure.Client(cluster.address) as later:
                assert later.publish("jobs", b"", timeout=PATIENCE).offset == 6
        cluster.check_running()


def test_idle_connections_to_the_metrics_port_stop_neither_the_node_nor_a_scrape(
    tmp_path, limit_files
):
    limit_files(LIMIT, LIMIT)
    metrics = f"127.0.0.1:{free_ports(1)[0]}"
    with (
        running(tmp_path, nodes=1, options=[f"--metrics-listen={metrics}"]) as cluster,
        tenure.Client(cluster.address) as client,
        idle_connections(metrics),
    ):
        assert "tenure_ready 1.0" in scrape_text(metrics)
        roll_segments(client)


def test_watchers_of_health_count_as_clients(tmp_path, limit_files, connect):
    limit_files(LIMIT, LIMIT)
    with running(tmp_path, nodes=1) as cluster:
        watches, request = [], health_pb2.HealthCheckRequest()
        for _ in range(CROWD):
            health = HealthStub(connect(cluster.address).channel)
            watches.append(health.Watch(request))
            if refused := attempt(next, watches[-1]):
                break
        assert "too many connections" in refused.message
        assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING


def test_a_peer_gets_in_when_clients_have_every_place(tmp_path, limit_files, connect):
    limit_files(LIMIT, LIMIT)
    with running(tmp_path, options=["--shards=1"]) as cluster:
        wait_for_first_choice(cluster)
        address = cluster.addresses["a"]
        with tenure.Client(address) as client:
            client.declare_stream("jobs")
        cluster.kill("b")
        links, wires = [], [connect(address) for _ in range(CROWD)]
        refusals = [attempt(lambda each: links.append(RawLink(each, 0)), wire) for wire in wires]
        assert "BUSY" in {refused.reason for refused in refusals if refused}
        assert 50 < sum(link.call.is_active() for link in links) < LIMIT

        with idle_connections(address):
            cluster.start("b")
            cluster.wait_until_ready()
            cluster.kill("c")  # A commit now needs b.
            [outcome] = links[-1].write(1, append("jobs", b"a")).outcomes
            assert outcome.HasField("appended")
            assert until(lambda: attempt(connect(address).status) is None)


def test_silent_clients_give_up_their_places_to_one_that_has_none(tmp_path, limit_files, connect):
    limit_files(LIMIT, LIMIT)
    with running(tmp_path, nodes=1) as cluster:
        request, calls = broker_pb2.SubscribeRequest(stream="quiet"), []
        while not (refused := attempt((wire := connect(cluster.address)).publish, "jobs", b"")):
            calls.append(wire.broker.Subscribe(request))
        assert "too many connections" in refused.message
        with tenure.Client(cluster.address) as client:
            client.publish("jobs", b"", timeout=PATIENCE)
        assert sum(call.is_active() for call in calls) > len(calls) - 10


def test_a_low_soft_limit_is_raised(tmp_path, limit_files):
    limit_files(LIMIT, 1000)
    with running(tmp_path, nodes=1) as cluster:
        assert resource.prlimit(cluster.processes["a"].pid, resource.RLIMIT_NOFILE) == (1000, 1000)
