"""Running `tenure web` in a process of its own."""

import contextlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.environment import inherited_environment
from tests.waiting import PATIENCE

_WITH_BOUNDS = """
from tenure._cli.app import main
from tenure._web import bounds
for name, value in {!r}.items():
    assert hasattr(bounds, name), name
    setattr(bounds, name, value)
main()
"""


@dataclass
class Gateway:
    url: str
    process: subprocess.Popen
    http: httpx.Client
    log_file: Path

    @property
    def port(self):
        return httpx.URL(self.url).port


@contextlib.contextmanager
def gateway_to(address, *options, listen="127.0.0.1:0", environment=None, bounds=None):
    """Yield a gateway that serves. At the end, check that it logged no traceback.

    `bounds` replaces constants of `tenure._web.bounds`, so that a test can reach them quickly.
    """
    program = ["-c", _WITH_BOUNDS.format(bounds)] if bounds else ["-m", "tenure._cli"]
    command = [sys.executable, *program, "web", "--address", address]
    command += ["--listen", listen, *map(str, options)]
    with tempfile.NamedTemporaryFile("w+") as log:
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=inherited_environment() | (environment or {}),
        )
        try:
            announced = process.stdout.readline()
            assert announced, "the gateway did not start"
            url = announced.split()[-1]
            with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                yield Gateway(url, process, http, Path(log.name))
        finally:
            process.terminate()
            try:
                process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
            log.seek(0)
            print(f"--- gateway\n{(logged := log.read())}")
    assert "Traceback" not in logged
