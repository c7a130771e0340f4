"""A user's directory, whose programs run as real processes."""

import subprocess

from tests.waiting import PATIENCE, until


class Project:
    """Its jobs leave notes in a file, and wait at gates that are files.

    Its processes share one log, and are killed when `stack` closes.
    """

    def __init__(self, directory, stack):
        self.directory = directory
        self._stack = stack
        directory.mkdir()
        (directory / "notes").touch()
        (directory / "log").touch()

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

    def _spawn(self, command, environment):
        with (self.directory / "log").open("a") as log:
            process = subprocess.Popen(command, cwd=self.directory, env=environment, stderr=log)
        self._stack.callback(process.wait, PATIENCE)
        self._stack.callback(process.kill)
        return process
