import os
import subprocess
import sys
import textwrap

import pytest

import tenure

IMPORTS = """
import asyncio, os, sys, tenure, warnings
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)  # Python's own, for any thread.
"""


@pytest.fixture
def client(server):
    with tenure.Client(server.address) as client:
        yield client


@pytest.fixture
def program(server):
    """Start Python programs. `first` is a line to run before they import Tenure."""
    started = []

    def start(source, *, first="", **variables):
        process = subprocess.Popen(
            [sys.executable, "-c", f"{first}\n{IMPORTS}\n{textwrap.dedent(source)}"],
            env={**os.environ, "TENURE_ADDRESS": server.address, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def output_of(process):
    out, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    return out
