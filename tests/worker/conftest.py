import contextlib
import sys
import textwrap
from pathlib import Path

import pytest

import tenure
from tests.environment import inherited_environment
from tests.project import Project

COMMAND = Path(sys.executable).with_name("tenure")
PREAMBLE = """
import asyncio, os, pathlib, time
import tenure

def note(text):
    with open("notes", "a") as notes:
        print(text, file=notes)

def is_open(gate):
    return pathlib.Path(gate).exists()

def wait_for(gate):
    while not is_open(gate):
        time.sleep(0.01)
"""


@pytest.fixture
def client(server):
    with tenure.Client(server.address) as client:
        yield client


class WorkerProject(Project):
    def write(self, source):
        (self.directory / "jobs.py").write_text(PREAMBLE + textwrap.dedent(source))

    def start(self, address, target="jobs:app", *options):
        command = [COMMAND, "worker", target, "--address", address, *options]
        return self._spawn(command, inherited_environment())

    def run_script(self, address):
        environment = inherited_environment() | {"TENURE_ADDRESS": address}
        return self._spawn([sys.executable, "jobs.py"], environment)


@pytest.fixture
def project(tmp_path):
    with contextlib.ExitStack() as stack:
        project = WorkerProject(tmp_path / "project", stack)
        yield project
    print(project.log())
