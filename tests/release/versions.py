"""Running the commands, programs and nodes of either version: the release or the working tree."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from tenure import Client
from tenure_broker.storage.migrations import stored_version
from tenure_cluster.local import LocalCluster
from tests.environment import inherited_environment
from tests.waiting import until

PROGRAMS = Path(__file__).with_name("programs")
HOLD = "--hold-rules=1"


@dataclass(frozen=True)
class Version:
    python: Path

    def command(self, name, *arguments):
        """Run `tenure` or `tenure-server` to its end."""
        return _run([self.python.with_name(name), *arguments])

    def program(self, name, *arguments):
        """Run one of `programs`, and return the JSON that it prints."""
        done = _run([self.python, PROGRAMS / name, *arguments])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def _run(command):
    environment = inherited_environment()
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


class MixedCluster(LocalCluster):
    """A local cluster in which each node is started with a version of its own."""

    def launch(self, name, version, *options):
        with patch.object(sys, "executable", str(version.python)):
            self.start(name, *options)

    def launch_all(self, version, *options):
        for name in self.names:
            self.launch(name, version, *options)
        self.wait_until_ready()

    def restart(self, name, version, *options):
        """One step of a rolling upgrade, as the docs give it."""
        self.check_running()
        assert self.stop(name) == 0
        self.launch(name, version, *options)
        self.wait_until_ready(name)

    def replace(self, name, version, *options):
        """Lose a node with its disk, and start an empty one in its place."""
        self.check_running()
        self.kill(name)
        shutil.rmtree(self.data_dir(name))
        self.launch(name, version, *options)
        self.wait_until_ready(name)

    def kill_all(self):
        self.check_running()
        for name in self.names:
            self.kill(name)

    def stop_all(self):
        assert [self.stop(name) for name in self.names] == [0] * len(self.names)

    def restore(self, backup, version):
        for name in self.names:
            done = version.command(
                "tenure-server", "restore", backup, "--data-dir", self.data_dir(name)
            )
            assert done.returncode == 0, done.stderr

    def rules(self):
        """The versions of the rules that the running nodes report."""
        self.check_running()
        return {self._status(name).rules for name in self.processes}

    def wait_for_rules(self, rules):
        until(lambda: self.rules() == {rules})

    def saved_formats(self):
        """The format versions of all the replicas' databases, as of their last saves."""
        formats = set()
        for path in self.directory.glob("*/*/current/state.db"):
            with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
                formats.add(stored_version(database))
        return formats

    def log(self, name):
        return self.log_file(name).read_text()

    def _status(self, name):
        with Client(self.addresses[name]) as client:
            return client.status()
