"""The compose cluster, as its users meet it."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from testcontainers.compose import DockerCompose

import tenure
from tenure_cluster.demos import failover
from tenure_cluster.demos.failover.compose import ComposeCluster
from tests import commands
from tests.docker import gateway_checks

# The first test waits for the image to be built.
pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("compose")]

ROUND_TRIP = Path(__file__).with_name("round_trip.py").read_text()
INSIDE = {"a": "a:7401", "b": "b:7402", "c": "c:7403"}
SERVICES = {"a", "b", "c", "web"}


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def project() -> str:
    return os.environ["COMPOSE_PROJECT_NAME"]


def from_host(names: str = "abc") -> str:
    return ",".join(f"localhost:{os.environ[f'TENURE_PORT_{name.upper()}']}" for name in names)


def start_times(compose: DockerCompose) -> dict[str, str]:
    """When each running container was last started."""
    return {
        node.Service: output_of("docker", "inspect", "--format={{.State.StartedAt}}", node.ID)
        for node in compose.get_containers()
    }


def demo_streams(streams: list[tenure.StreamInfo]) -> list[str]:
    return [stream.name for stream in streams if stream.name.startswith("failover-demo")]


def published_ports(compose: DockerCompose) -> list[str]:
    services = compose.get_config()["services"].values()
    return [port["published"] for service in services for port in service["ports"]]


def test_three_nodes_and_the_gateway_come_up_healthy(compose):
    health = {node.Service: node.Health for node in compose.get_containers()}
    assert health == dict.fromkeys(SERVICES, "healthy")


def test_ports_are_published_on_loopback_only(compose):
    gateway_checks.assert_only_loopback_is_published(compose)


def test_a_second_cluster_that_moves_only_its_nodes_keeps_off_the_default_ports(
    compose, monkeypatch
):
    for variable in [name for name in os.environ if name.startswith("TENURE_PORT_")]:
        monkeypatch.delenv(variable)
    assert published_ports(compose) == ["7401", "9401", "7402", "9402", "7403", "9403", "7480"]
    for node, port in zip("ABC", ("7411", "7412", "7413"), strict=True):
        monkeypatch.setenv(f"TENURE_PORT_{node}", port)
    assert published_ports(compose) == [
        *("7411", "19401-19499", "7412", "19402-19499", "7413", "19403-19499", "17480-17499")
    ]


def test_the_gateway_serves_the_host(compose):
    with gateway_checks.host_gateway("http") as http:
        gateway_checks.assert_it_serves(compose, http)


def test_the_gateway_serves_a_container_by_its_name(compose):
    fetch = "from urllib.request import urlopen; print(urlopen('http://web:7480/healthz').status)"
    assert compose.exec_in_container(["python", "-c", fetch], "a")[0] == "200\n"


def test_each_nodes_metrics_answer():
    gateway_checks.assert_the_metrics_answer()


def test_the_gateway_can_write_nowhere(compose):
    search = "find /var/tmp /tmp . /data -maxdepth 0 -writable"
    assert compose.exec_in_container(["sh", "-c", search], "web")[0] == ""


def test_a_node_does_not_run_as_root(compose):
    user, _, _ = compose.exec_in_container(["id", "--user"], "a")
    assert int(user) != 0


def test_a_node_can_write_to_no_directory_for_temporary_files(compose):
    """So every other test here shows that a node needs none."""
    # The directories that SQLite tries, and the volume.
    search = "find /var/tmp /usr/tmp /tmp . /data -maxdepth 0 -writable || true"
    writable, _, _ = compose.exec_in_container(["sh", "-c", search], "a")
    assert writable.split() == ["/data"]


def test_the_image_has_pinned_runtime_packages_and_no_test_tools(compose):
    listing, _, _ = compose.exec_in_container(["pip", "list", "--format=json"], "a")
    installed = {package["name"]: package["version"] for package in json.loads(listing)}
    pins = (Path(__file__).parents[2] / "requirements.txt").read_text().splitlines()
    assert {f"{name}=={installed[name]}" for name in ("grpcio", "fastapi")} <= set(pins)
    assert "pytest" not in installed


# No shard has three leaders, so at least two of the single addresses lead to a redirect.
@pytest.mark.parametrize("given", ["a", "b", "c", "abc"])
def test_a_client_on_the_host_reaches_every_shard(given):
    seen = output_of(sys.executable, "-c", ROUND_TRIP, from_host(given))
    assert seen == "3 published, 3 completed"


@pytest.mark.parametrize("given", ["a", "b", "c", "abc"])
def test_a_client_in_a_container_reaches_every_shard(given):
    python = ["docker", "run", "--rm", f"--network={project()}_default", "--entrypoint=python"]
    address = ",".join(INSIDE[name] for name in given)
    seen = output_of(*python, f"{project()}-a", "-c", ROUND_TRIP, address)
    assert seen == "3 published, 3 completed"


async def test_the_failover_demo_restarts_one_container_and_leaves_no_stream(compose):
    before = start_times(compose)
    transcript = output_of("tenure-server", "demo", "failover")
    after = start_times(compose)

    assert f"on the compose cluster (project {project()})" in transcript
    assert after.keys() == before.keys()
    [restarted] = [name for name in before if after[name] != before[name]]
    assert f"SIGKILL to node {restarted}" in transcript
    async with tenure.AsyncClient(from_host()) as client:
        assert demo_streams(await client.streams()) == []


async def test_ctrl_c_with_a_node_dead_brings_it_back_and_leaves_no_stream(compose):
    # A shell starts background jobs with Ctrl-C ignored, and a child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        ["tenure-server", "demo", "failover"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as demo:
        assert any("SIGKILL" in line for line in demo.stdout)
        os.killpg(demo.pid, signal.SIGINT)
        rest = demo.stdout.read()

    assert demo.returncode == failover.INTERRUPTED, rest
    assert "Traceback" not in rest
    assert start_times(compose).keys() == SERVICES
    async with tenure.AsyncClient(from_host()) as client:
        assert demo_streams(await client.streams()) == []


def test_the_demo_leaves_another_projects_cluster_alone(compose, monkeypatch):
    before = start_times(compose)
    with monkeypatch.context() as patch:
        patch.setenv("COMPOSE_PROJECT_NAME", f"{project()}-other")
        out = io.StringIO()
        assert failover.run(out) == 0, out.getvalue()
    assert "on three local processes" in out.getvalue()
    assert start_times(compose) == before


def test_a_cluster_with_a_node_down_is_not_one_to_kill_in():
    cluster = ComposeCluster.find()
    cluster.kill("c")
    try:
        assert ComposeCluster.find() is None
    finally:
        cluster.start("c")


def test_a_docker_command_that_ctrl_c_ends_before_it_begins_is_run_again(
    compose, monkeypatch, tmp_path
):
    cluster, before = ComposeCluster.find(), start_times(compose)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # This one dies of Ctrl-C, and removes itself so that the real docker is found next.
    interrupted = tmp_path / "docker"
    interrupted.write_text('#!/bin/sh\nrm "$0"\nkill -INT $$\n')
    interrupted.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    try:
        cluster.kill("c")
    finally:
        cluster.start("c")
    assert not interrupted.exists()
    assert start_times(compose)["c"] != before["c"]


async def test_records_outlive_the_containers(compose):
    async with tenure.AsyncClient(from_host()) as client:
        receipt = await client.publish("kept", "still here")
        for action in (["down"], ["up", "--wait"]):
            command = [*compose.docker_compose_command(), *action]
            subprocess.run(command, cwd=compose.context, check=True)
        record = await client.read("kept", receipt.shard, receipt.offset)
    assert record.text == "still here"


def recipes(heading):
    page = (Path(__file__).parents[2] / "docs/how-to/back-up-and-restore.md").read_text()
    return re.findall(r"```sh\n(.*?)```", page.partition(f"## {heading}")[2], re.DOTALL)


@pytest.fixture
def backup(tmp_path):
    """Taken between two publishes, in a directory from which the recipes run as they stand."""
    with tenure.Client(from_host()) as client:
        client.publish(tmp_path.name, "before the backup")
        path = tmp_path / "nightly.tenure"
        assert commands.tenure("backup", path, "--address", from_host()).status == 0
        client.publish(tmp_path.name, "after it")
    return path


def test_the_recipe_takes_a_backup_with_docker_alone(compose, tmp_path):
    recipe = recipes("Take a backup")[1].replace("deploy/", f"{compose.context}/")
    subprocess.run(["sh", "-c", recipe], cwd=tmp_path, check=True)
    backup, data_dir = tmp_path / "nightly.tenure", tmp_path / "data"
    assert backup.stat().st_uid == os.getuid()
    assert "Restored" in commands.tenure_server("restore", backup, "--data-dir", data_dir).out


def test_the_recipe_restores_a_backup_and_spares_the_cluster_a_bad_one(compose, backup):
    def follow_recipe():
        recipe = recipes("Restore under Docker")[0].replace("deploy/", f"{compose.context}/")
        status = subprocess.run(["sh", "-c", recipe], cwd=backup.parent).returncode
        with tenure.Client(from_host()) as client:
            return status, client.declare_group(stream, "g") and client.ledger(
                stream, "g"
            ).published

    stream, whole = backup.parent.name, backup.read_bytes()
    backup.write_bytes(whole[:-1])
    assert follow_recipe() == (1, 2)
    backup.write_bytes(whole)
    assert follow_recipe() == (0, 1)


def test_a_backup_is_restored_without_compose_and_a_mounted_one_says_how(backup):
    image, volume = f"{project()}-a", f"{project()}-restored"
    recipe = (
        recipes("Restore under Docker")[1]
        .replace("tenure-data", volume)
        .replace(" tenure ", f" {image} ")
    )
    try:
        said = subprocess.check_output(["sh", "-c", recipe], cwd=backup.parent, text=True)
    finally:
        output_of("docker", "volume", "rm", volume)
    assert said.startswith("Restored /data")

    mounted = ["docker", "run", "--rm", f"--volume={backup}:/backup:ro", image]
    refused = subprocess.run(
        [*mounted, "restore", "/backup", "--data-dir=/data"], capture_output=True, text=True
    )
    assert "Permission denied" in refused.stderr
    assert "standard input" in refused.stderr
