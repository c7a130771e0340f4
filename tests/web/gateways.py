"""Running `tenure web` in a process of its own."""

import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import httpx

from tests.waiting import PATIENCE


@dataclass
class Gateway:
    url: str
    process: subprocess.Popen
    http: httpx.Client


@contextlib.contextmanager
def gateway_to(address, *options, listen="127.0.0.1:0", environment=None):
    """Yield a gateway that serves. At the end, check that it logged no traceback."""
    command = [sys.executable, "-m", "tenure._cli", "web", "--address", address]
    command += ["--listen", listen, *map(str, options)]
    inherited = {name: value for name, value in os.environ.items() if "TENURE_" not in name}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=inherited | (environment or {}),
        )
        try:
            announced = process.stdout.readline()
            assert announced, "the gateway did not start"
            url = announced.split()[-1]
            with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                yield Gateway(url, process, http)
        finally:
            process.terminate()
            process.communicate(timeout=PATIENCE)
            log.seek(0)
            print(f"--- gateway\n{(logged := log.read())}")
    assert "Traceback" not in logged
