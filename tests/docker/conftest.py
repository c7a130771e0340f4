"""deploy/compose.yaml, up as a project of its own and on ports of its own."""

import contextlib
import os
import secrets
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from testcontainers.compose import DockerCompose

from tenure_cluster.local import free_ports
from tests import programs
from tests.commands import tenure_server

DEPLOY = Path(__file__).parents[2] / "deploy"
PORT_VARIABLES = [
    f"TENURE_PORT_{name}" for name in ("A", "METRICS_A", "B", "METRICS_B", "C", "METRICS_C", "WEB")
]


@pytest.fixture(scope="module")
def compose() -> Iterator[DockerCompose]:
    with _up("compose.yaml") as compose:
        yield compose


@pytest.fixture(scope="module")
def secure_compose(tmp_path_factory) -> Iterator[DockerCompose]:
    """With the secure override, whose files are in $TENURE_SECRETS."""
    files = tmp_path_factory.mktemp("secure") / "secrets"
    assert tenure_server("init-security", files).status == 0
    variables = {"TENURE_SECRETS": str(files), "TENURE_SECRETS_GID": str(os.getgid())}
    with _up("compose.yaml", "compose.secure.yaml", **variables) as compose:
        yield compose


@contextlib.contextmanager
def _up(*files: str, **variables: str) -> Iterator[DockerCompose]:
    compose = DockerCompose(DEPLOY, list(files), build=True)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        if lack := _what_is_lacking(compose):
            programs.give_up(f"the compose cluster needs {lack}")

        patch.setenv("COMPOSE_PROJECT_NAME", f"tenure-test-{secrets.token_hex(4)}")
        for variable, port in zip(PORT_VARIABLES, free_ports(len(PORT_VARIABLES)), strict=True):
            patch.setenv(variable, str(port))
        try:
            compose.start()
            yield compose
        finally:
            # pytest shows this only with a failure.
            print(*compose.get_logs())
            # Unlike compose.stop(), this also removes the project's images.
            down = [*compose.docker_compose_command(), "down", "--volumes", "--rmi", "local"]
            subprocess.run(down, cwd=DEPLOY, capture_output=True, check=True)


def _what_is_lacking(compose: DockerCompose) -> str | None:
    if not _docker_can("info"):
        return "a running Docker engine"
    if not _docker_can("compose", "version"):
        return "the `docker compose` plugin"
    base = compose.get_config()["services"]["a"]["build"]["args"]["BASE_IMAGE"]
    if not (_docker_can("image", "inspect", base) or _docker_can("pull", base)):
        return f"the image {base}, which is not here and cannot be pulled"
    return None


def _docker_can(*arguments: str) -> bool:
    try:
        done = subprocess.run(["docker", *arguments], capture_output=True, timeout=300)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
