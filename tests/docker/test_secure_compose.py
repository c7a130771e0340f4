"""The compose cluster with its secure override."""

import contextlib
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import tenure
from tests.commands import tenure_server
from tests.docker import gateway_checks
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


@pytest.fixture
def https(files):
    trust = ssl.create_default_context(cafile=files / "common/ca.pem")
    with gateway_checks.host_gateway("https", verify=trust) as https:
        yield https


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


@pytest.mark.parametrize(("service", "own"), [("a", "node"), ("web", "web")])
def test_a_container_sees_no_secret_but_its_own_key(secure_compose, service, own):
    listing, _, _ = secure_compose.exec_in_container(["find", "/secrets", "-type", "f"], service)
    seen = {Path(line).name for line in listing.split()}
    assert seen == {"ca.pem", "tokens.toml", f"{own}.pem", f"{own}.key"}


def test_the_gateway_serves_https_with_the_callers_token_alone(secure_compose, files, https):
    assert https.get("/v1/streams").status_code in (401, 403)
    https.headers["authorization"] = f"Bearer {(files / 'admin.token').read_text().strip()}"
    gateway_checks.assert_it_serves(secure_compose, https)


def test_the_metrics_answer_and_only_loopback_is_published(secure_compose):
    gateway_checks.assert_the_metrics_answer()
    gateway_checks.assert_only_loopback_is_published(secure_compose)


def test_secrets_without_the_gateways_certificate_get_one_as_its_log_says(
    secure_compose, files, https
):
    def serves():
        with contextlib.suppress(httpx.TransportError):
            return https.get("/healthz").is_success

    shutil.rmtree(files / "@web")
    up = [*secure_compose.docker_compose_command(), "up", "--detach", "--force-recreate", "web"]
    subprocess.run(up, cwd=secure_compose.context, check=True)
    until(lambda: "tenure-server init-security" in "".join(secure_compose.get_logs("web")))
    assert not serves()

    assert tenure_server("init-security", files).status == 0
    until(serves)
