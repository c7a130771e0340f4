import contextlib
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tenure
from tests.environment import inherited_environment
from tests.waiting import PATIENCE, until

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


class Project:
    """A user's directory. Its handlers leave notes in a file, and wait at gates that are files."""

    def __init__(self, directory: Path, stack: contextlib.ExitStack):
        self.directory = directory
        self._stack = stack
        directory.mkdir()
        (directory / "notes").touch()
        (directory / "log").touch()

    def write(self, source):
        (self.directory / "jobs.py").write_text(PREAMBLE + textwrap.dedent(source))

    def start(self, address, target="jobs:app", *options):
        return self._spawn([COMMAND, "worker", target, "--address", address, *options])

    def run_script(self, address):
        return self._spawn([sys.executable, "jobs.py"], TENURE_ADDRESS=address)

    def _spawn(self, command, **variables):
        with (self.directory / "log").open("a") as log:
            worker = subprocess.Popen(
                command, cwd=self.directory, stderr=log, env=inherited_environment() | variables
            )
        self._stack.callback(worker.wait, PATIENCE)
        self._stack.callback(worker.kill)
        return worker

    def open(self, gate):
        (self.directory / gate).touch()

    def notes(self):
        return (self.directory / "notes").read_text().splitlines()

    def log(self):
        return (self.directory / "log").read_text()

    def await_notes(self, count):
        until(lambda: len(self.notes()) >= count)
        return self.notes()

    def await_log(self, text, times=1):
        until(lambda: self.log().count(text) >= times)


@pytest.fixture
def project(tmp_path):
    with contextlib.ExitStack() as stack:
        project = Project(tmp_path / "project", stack)
        yield project
    print(project.log())
