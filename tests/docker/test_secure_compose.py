"""The compose cluster with its secure override."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tenure
from tests.commands import tenure_server
from tests.waiting import until

# The first test waits for the image to be built.
pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("secure_compose")]

ROUND_TRIP = Path(__file__).with_name("round_trip.py").read_text()


@pytest.fixture
def files():
    return Path(os.environ["TENURE_SECRETS"])


@pytest.fixture
def address(files, monkeypatch):
    """Node a, from the host, with the environment set to trust it."""
    monkeypatch.setenv("TENURE_TLS_CA", str(files / "common/ca.pem"))
    return f"localhost:{os.environ['TENURE_PORT_A']}"


def test_the_token_reaches_every_shard_from_the_host_and_from_a_container(
    files, address, monkeypatch
):
    monkeypatch.setenv("TENURE_TOKEN", (files / "admin.token").read_text())
    project = os.environ["COMPOSE_PROJECT_NAME"]
    container = ["docker", "run", "--rm", f"--network={project}_default", "--entrypoint=python"]
    container += [f"--volume={files}/common/ca.pem:/ca.pem:ro", "--env=TENURE_TLS_CA=/ca.pem"]
    container += ["--env=TENURE_TOKEN", f"{project}-a"]
    for python, given in (([sys.executable], address), (container, "a:7401")):
        seen = subprocess.check_output([*python, "-c", ROUND_TRIP, given], text=True)
        assert seen == "3 published, 3 completed\n"


def test_a_client_without_a_token_is_refused(address):
    with tenure.Client(address) as client, pytest.raises(tenure.PermissionDenied):
        client.status()


def test_a_token_added_on_the_host_works_without_a_restart(files, address):
    tokens = files / "common/tokens.toml"
    token = tenure_server("add-token", "shop", "--tokens", tokens, "--publish", "orders").out

    def publish():
        try:
            return client.publish("orders", "an order")
        except tenure.PermissionDenied:
            return None

    with tenure.Client(address, token=token) as client:
        assert until(publish).offset == 0


def test_a_client_without_tls_is_told_what_it_may_lack(address):
    hinted = pytest.raises(tenure.Unavailable, match="if the node uses TLS")
    with tenure.Client(address, tls=False) as client, hinted:
        client.status(timeout=2)


def test_the_failover_demo_passes(files, address, monkeypatch):
    monkeypatch.setenv("TENURE_TOKEN", (files / "admin.token").read_text())
    assert "on the compose cluster" in tenure_server("demo", "failover").out


def test_a_node_sees_no_secret_but_its_own_key(secure_compose):
    listing, _, _ = secure_compose.exec_in_container(["find", "/secrets", "-type", "f"], "a")
    seen = {Path(line).name for line in listing.split()}
    assert seen == {"ca.pem", "tokens.toml", "node.pem", "node.key"}
