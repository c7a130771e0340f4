"""A cluster of child processes on this machine."""

import contextlib
import os
import random
import signal
import socket
import string
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tenure_cluster.errors import StartError
from tenure_cluster.server.probe import is_ready
from tenure_cluster.settings import Settings
from tenure_proto import _fork_handlers

_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 15.0
_PORTS = range(20_000, 31_000)
"""Below the ephemeral range, so that no outgoing connection takes a stopped node's port."""
_MAX_CLAIMS = 32
_claims: deque[int] = deque()
"""The sockets that claim the ports picked last, oldest first."""


class LocalCluster:
    """Nodes a, b, c... with their data and logs under one directory.

    As a context manager it starts them, waits until all are ready, and stops them at the end.
    """

    def __init__(
        self,
        directory: Path,
        *,
        nodes: int = 3,
        ports: Sequence[int] | None = None,
        options: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        security: Path | None = None,
    ) -> None:
        self.directory = directory
        self.names = list(string.ascii_lowercase[:nodes])
        self.addresses = {
            name: f"127.0.0.1:{port}"
            for name, port in zip(self.names, ports or free_ports(nodes), strict=True)
        }
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._founders = set(self.names)
        self._joined: set[str] = set()
        self._options = options
        self._security = security
        """A directory made by `tenure-server init-security`. It turns on TLS and tokens."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TENURE_")}
        self._environment = {**inherited, **(environment or {})}

    @property
    def address(self) -> str:
        """All the nodes' addresses, in the form that a client accepts."""
        return ",".join(self.addresses.values())

    def data_dir(self, name: str) -> Path:
        return self.directory / name

    def log_file(self, name: str) -> Path:
        return self.directory / f"{name}.log"

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for name in self.names:
                self.start(name)
            self.wait_until_ready()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reserve(self, name: str) -> str:
        """Pick an address for a new node. Add it to the cluster under that, and then `join`."""
        if name not in self.addresses:
            self.names.append(name)
            self.addresses[name] = f"127.0.0.1:{free_ports(1)[0]}"
            self._joined.add(name)
        return self.addresses[name]

    def join(self, name: str, *options: str) -> None:
        """Start a node with --join, now and from now on, without waiting for it."""
        self._joined.add(name)
        self.start(name, *options)

    def start(self, name: str, *options: str) -> None:
        """Start a node, without waiting for it."""
        command = [sys.executable, "-m", "tenure_cluster", "run", "--node", name]
        if name in self._joined:
            others = ",".join(address for node, address in self.addresses.items() if node != name)
            command += ["--join", others]
            if not any(option.startswith("--listen") for option in options):
                command += ["--listen", self.addresses[name]]
        else:
            founders = (node for node in self.addresses if node in self._founders)
            command += ["--peers", ",".join(f"{node}={self.addresses[node]}" for node in founders)]
        command += ["--data-dir", str(self.data_dir(name)), *self._options, *options]
        if files := self._security:
            command += [f"--tls-cert={files / name}/node.pem", f"--tls-key={files / name}/node.key"]
            command += [f"--tls-ca={files}/common/ca.pem", f"--tokens={files}/common/tokens.toml"]
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.log_file(name).open("ab") as log:
            # The node stops when its standard input closes, so it cannot outlive this process.
            # Its own session keeps Ctrl-C from reaching it, so that `close` does the stopping.
            self.processes[name] = subprocess.Popen(
                [*command, "--stop-with-parent"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self._environment,
                start_new_session=True,
            )

    def wait_until_ready(self, *names: str) -> None:
        """Wait for the nodes named, or for all that were started."""
        _fork_handlers.decide()
        deadline = time.monotonic() + _START_TIMEOUT_S
        for name in names or list(self.processes):
            while not is_ready(
                self.addresses[name], self._security and self._security / "common/ca.pem"
            ):
                self.check_running()
                if time.monotonic() > deadline:
                    raise StartError(f"node {name} is not ready; see {self.log_file(name)}")
                time.sleep(0.05)

    def check_running(self) -> None:
        """If a node has exited by itself, raise `StartError` with the last line of its log."""
        for name, process in self.processes.items():
            if process.poll() is not None:
                lines = self.log_file(name).read_text(errors="replace").splitlines() or ["exited"]
                raise StartError(f"node {name}: {lines[-1].removeprefix('tenure-server: ')}")

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self._reap(name)

    def stop(self, name: str) -> int:
        """Stop a node with SIGTERM, and return its exit status."""
        self.processes[name].terminate()
        self.resume(name)  # A paused process does not handle signals.
        return self._reap(name)

    def pause(self, name: str) -> None:
        self.processes[name].send_signal(signal.SIGSTOP)

    def resume(self, name: str) -> None:
        self.processes[name].send_signal(signal.SIGCONT)

    def close(self) -> None:
        for name, process in self.processes.items():
            process.terminate()
            self.resume(name)
        for name in list(self.processes):
            self._reap(name)

    def _reap(self, name: str) -> int:
        with self.processes.pop(name) as process:
            try:
                return process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                return process.wait()


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    """Pick unused loopback ports at random, which no other caller has picked lately."""
    # With TLS a node takes a second port, for its peers. Every other block is left for those.
    offset = Settings.peer_port_offset
    candidates = [port for port in _PORTS if port // offset % 2 == 0]
    ports: list[int] = []
    for port in random.SystemRandom().sample(candidates, 1000):
        if is_free(port) and is_free(port + offset) and _claim(port):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise StartError(f"found no {count} free ports from {_PORTS.start} to {_PORTS.stop}")


def _claim(port: int) -> bool:
    """Hold the UDP port of this number as a lock between processes.

    The TCP port looks free until its node has started, and again whenever that is stopped.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        try:
            claim.bind(("127.0.0.1", port))
        except OSError:
            return False
        _claims.append(claim.detach())
    if len(_claims) > _MAX_CLAIMS:
        socket.close(_claims.popleft())
    return True
