"""The tenure-server command, as an operator meets it."""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

import tenure
from tenure_cluster.local import LocalCluster, free_ports
from tenure_cluster.server.probe import is_ready
from tenure_proto._addresses import split_address
from tests.cluster.cluster_command import cluster_command
from tests.waiting import PATIENCE, until

COMMAND = [sys.executable, "-m", "tenure_cluster"]
PEERS = "a=127.0.0.1:1,b=127.0.0.1:2,c=127.0.0.1:3"


@pytest.fixture
def address():
    return f"127.0.0.1:{free_ports(1)[0]}"


@pytest.fixture
def start(tmp_path, address):
    """Start `tenure-server run` in the test's directory, and wait until it is ready."""
    started = []

    def start(*arguments, stderr=subprocess.PIPE, **variables):
        environment = {**os.environ, "TENURE_LISTEN": address, **variables}
        command = [*COMMAND, "run", *arguments]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=stderr))
        until(lambda: is_ready(address) or started[-1].poll() is not None)
        assert started[-1].poll() is None, started[-1].stderr.read()
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def complaint(tmp_path):
    """Run the command, and return the one line with which it fails."""

    def complaint(*arguments, **variables):
        done = subprocess.run(
            [*COMMAND, *arguments],
            cwd=tmp_path,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode != 0
        [line] = done.stderr.splitlines()
        return line

    return complaint


def test_a_node_is_durable_by_default_and_logs_json_without_payloads(
    start, address, connect, tmp_path
):
    process = start()
    connect(address).publish("jobs", b"a secret")
    process.kill()
    log = process.communicate()[1].decode()
    assert "node started" in [json.loads(line)["event"] for line in log.splitlines()]
    assert "secret" not in log
    process = start()
    assert connect(address).poll("jobs", "workers")[0].record.payload == b"a secret"
    assert (tmp_path / "tenure-data").is_dir()
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 0


def test_on_a_terminal_the_log_is_for_people(start):
    screen, terminal = pty.openpty()
    start("--memory", stderr=terminal)
    line = os.read(screen, 4096).decode().splitlines()[0]
    os.close(screen)
    os.close(terminal)
    assert "[" in line
    assert not line.startswith("{")


def test_options_override_variables_which_override_the_file(start, address, connect, tmp_path):
    (tmp_path / "tenure.toml").write_text(
        '\ufeffgroup_lease = "2m"\r\ngroup-max-attempts = 2\r\nshards = 2\r\n', newline=""
    )
    variables = {"TENURE_GROUP_MAX_ATTEMPTS": ' "7" ', "TENURE_SHARDS": "4"}
    start("--config", "tenure.toml", "--shards", "1", **variables)
    wire = connect(address)
    settings = wire.declare_group("jobs", "workers").settings
    assert (settings.lease_ms, settings.max_attempts, len(wire.status().shards)) == (120_000, 7, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--lisen x", "--listen"),
        ("--listen 7400", "HOST:PORT"),
        ("--listen 0.0.0.0:7400", "--insecure"),
        ("--group-lease 13h", "0.1 s to 12 h"),
        ("--shards 0", "--shards"),
        ("--replicas 2", "1 node"),
        ("--peers a,b", "NAME=HOST:PORT"),
        (f"--peers {PEERS}", "--node is missing"),
        (f"--peers {PEERS} --node d", "a, b, c"),
        (f"--peers {PEERS} --node a --memory", "single node"),
        ("--config nothing.toml", "nothing.toml"),
        ("--data-dir /dev/null/x", "/dev/null/x"),
    ],
)
def test_a_wrong_option_gets_one_line(complaint, arguments, words):
    assert words in complaint("run", *arguments.split())


@pytest.mark.parametrize("arguments", [(), ("demo",)])
def test_a_missing_command_is_a_mistake(complaint, arguments):
    assert "give one of these commands" in complaint(*arguments)


def test_a_port_or_a_directory_that_is_taken_gets_one_line(start, address, complaint):
    process = start("--node", "first")
    assert "port is in use" in complaint("run", "--listen", address, "--data-dir", "other")
    assert "locked" in complaint("run", "--listen", "127.0.0.1:0")
    process.kill()
    process.wait()
    assert "belongs to node first" in complaint("run", "--listen", address, "--node", "second")
    assert address in complaint("health", "--address", address)


def test_health_tells_a_node_that_is_down_from_one_that_waits(address, complaint, tmp_path):
    assert "no node answers" in complaint("health", "--address", address, TENURE_TLS_CA="")
    assert "one node" in complaint("health", "--address", f"{address},{address}")
    with contextlib.closing(LocalCluster(tmp_path)) as nodes:
        nodes.start("a")
        until(lambda: "alive but not" in complaint("health", "--address", nodes.addresses["a"]))


def test_a_failed_start_does_not_claim_the_directory(start, address, complaint):
    process = start("--memory")
    complaint("run", "--listen", address, "--node", "first")
    process.kill()
    process.wait()
    start("--node", "second")


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(tuple(split_address(address))) == 0


def test_the_cluster_command_runs_three_nodes_and_a_gateway_until_it_is_stopped(tmp_path):
    *ports, gateway_port = free_ports(4)
    gateway = f"127.0.0.1:{gateway_port}"
    with cluster_command(tmp_path, ports, gateway, TENURE_TLS="true") as started:
        process, (first, _, _, ready), serving = started
        address = ready.strip().partition("export TENURE_ADDRESS=")[2]
        assert address == ",".join(f"127.0.0.1:{port}" for port in ports)
        assert serving.startswith(f"dashboard and HTTP API: http://{gateway}, pid ")
        os.kill(int(re.search(r"pid (\d+)", first)[1]), signal.SIGKILL)
        assert process.stdout.readline() == "node a exited with status -9\n"
        with tenure.Client(address) as client:
            assert client.publish("jobs", b"a").offset == 0
        with httpx.Client(base_url=f"http://{gateway}", timeout=PATIENCE, trust_env=False) as http:
            reply = http.post("/v1/streams/jobs/records", json={"records": [{"text": "b"}]})
        assert reply.json()["receipts"][0]["offset"] == 1
    assert process.returncode == 0
    assert not is_listening(gateway)
    for name in "bc":
        assert "node stopped" in (tmp_path / f"tenure-data-cluster/{name}.log").read_text()


def test_the_gateway_does_not_outlive_a_killed_cluster_command(tmp_path):
    *ports, gateway_port = free_ports(4)
    gateway = f"127.0.0.1:{gateway_port}"
    with cluster_command(tmp_path, ports, gateway) as (process, _, _):
        assert is_listening(gateway)
        process.kill()
        until(lambda: not any(is_listening(f"127.0.0.1:{port}") for port in (*ports, gateway_port)))


def test_the_cluster_command_runs_its_nodes_though_the_gateways_port_is_taken(tmp_path):
    ports = free_ports(3)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        gateway = f"127.0.0.1:{taken.getsockname()[1]}"
        with cluster_command(tmp_path, ports, gateway) as (process, (*_, ready), excuse):
            assert re.fullmatch(r"no dashboard, since .*Address already in use.*\n", excuse)
            assert ready.startswith("Ready")
            assert is_ready(f"127.0.0.1:{ports[0]}", None)
    assert process.returncode == 0


def test_the_cluster_command_does_not_take_another_cluster_for_its_own(cluster, tmp_path):
    ports = [split_address(address).port for address in cluster.addresses.values()]
    with cluster_command(tmp_path, ports, "127.0.0.1:0") as (process, lines, complaint):
        assert not any(lines)
        assert f"port {ports[0]} is in use" in complaint
        assert process.wait(PATIENCE) == 1
