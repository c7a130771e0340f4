"""The nodes of deploy/compose.yaml, found by their labels so that no checkout is needed."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any, Self

from tenure_cluster.demos.failover.report import DemoError

_NAMES = ("a", "b", "c")
_NODE_LABEL = "tenure.node"
_DOCKER_TIMEOUT_S = 30


class ComposeCluster:
    """Three running containers that can be killed and started by their nodes' names."""

    def __init__(self, project: str, containers: dict[str, Any]) -> None:
        self.project = project
        self.addresses = {name: _published_address(containers[name]) for name in _NAMES}
        self._ids = {name: containers[name]["Id"] for name in _NAMES}

    @classmethod
    def find(cls) -> Self | None:
        """Return the cluster that `docker compose` would act on, if all of it is running."""
        project = os.environ.get("COMPOSE_PROJECT_NAME") or "tenure"
        try:
            containers = _running_nodes(project)
        except DemoError:
            return None  # Without a working Docker there is no such cluster.
        return cls(project, containers) if containers.keys() == set(_NAMES) else None

    def kill(self, name: str) -> None:
        _docker("kill", "--signal", "KILL", self._ids[name])

    def start(self, name: str) -> None:
        _docker("start", self._ids[name])


def _running_nodes(project: str) -> dict[str, Any]:
    """Return what `docker inspect` says of each of the project's nodes, by name."""
    labels = [
        _NODE_LABEL,
        f"com.docker.compose.project={project}",
        # Leave out the containers of `docker compose run`, which carry the same labels.
        "com.docker.compose.oneoff=False",
    ]
    filters = [f"--filter=label={label}" for label in labels]
    ids = _docker("ps", "--quiet", "--filter=status=running", *filters).split()
    containers = json.loads(_docker("inspect", *ids)) if ids else []
    return {container["Config"]["Labels"][_NODE_LABEL]: container for container in containers}


def _published_address(container: Any) -> str:
    """Return the host's address for the port that serves clients. The metrics have another."""
    settings = dict(each.partition("=")[::2] for each in container["Config"]["Env"])
    port = settings.get("TENURE_LISTEN", "").rpartition(":")[2]
    if bindings := container["NetworkSettings"]["Ports"].get(f"{port}/tcp"):
        return f"localhost:{bindings[0]['HostPort']}"
    raise DemoError(f"container {container['Name'].lstrip('/')} publishes no port for clients")


def _docker(*arguments: str) -> str:
    done = _run_docker(arguments)
    if done.returncode == -signal.SIGINT:
        # Ctrl-C reached the child before it had its own session, so docker never began.
        done = _run_docker(arguments)
    if done.returncode != 0:
        raise DemoError(f"docker {arguments[0]}: {done.stderr.strip()}")
    return done.stdout


def _run_docker(arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        # Its own session keeps Ctrl-C from interrupting docker halfway through a kill or a start.
        return subprocess.run(
            ["docker", *arguments],
            capture_output=True,
            text=True,
            timeout=_DOCKER_TIMEOUT_S,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DemoError(f"docker {arguments[0]}: {error}") from error
