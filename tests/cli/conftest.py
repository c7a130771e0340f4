import subprocess
import sys

import pytest

from tenure import Client


@pytest.fixture
def server(start_server, monkeypatch):
    """A node on a manual clock, which the command finds by itself."""
    node = start_server(frozen=True)
    monkeypatch.setenv("TENURE_ADDRESS", node.address)
    return node


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def spawn():
    """Start the command as a process of its own."""
    started = []

    def spawn(*arguments, module="tenure._cli", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0, **options}
        command = [sys.executable, "-m", module, *arguments]
        started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield spawn
    for process in started:
        with process:
            process.kill()
