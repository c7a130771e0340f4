"""A PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tenure_cluster.local import free_ports
from tests.waiting import PATIENCE, until

PASSWORD = "hunter2-of-the-tests"


def programs():
    """Debian keeps them off the PATH."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    assert any(found), "these tests need PostgreSQL's initdb, on the PATH or where Debian puts it"
    return Path(next(filter(None, found))).resolve().parent


class Postgres:
    def __init__(self, directory):
        [self.port] = free_ports(1)
        self._directory, self._prefix = directory, []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(directory, user.pw_uid, user.pw_gid)
            self._prefix = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}"]
            self._prefix += ["--clear-groups", "--pdeathsig=QUIT"]
        (directory / "password").write_text(PASSWORD)
        (directory / "password").chmod(0o644)
        options = ["--username=tests", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        initdb = self._run("initdb", "--pgdata=data", "--encoding=UTF8", "--locale=C", *options)
        assert initdb.wait() == 0, self._log()

    def url(self, name):
        return f"postgresql+psycopg://tests:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._server = self._run("postgres", "-D", "data", *options)
        until(self._is_ready)

    def crash(self):
        """Stop without a checkpoint, so that the next start has to recover."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait(PATIENCE)

    def administer(self, sql):
        with psycopg.connect(self.url("postgres").replace("+psycopg", ""), autocommit=True) as db:
            db.execute(sql)

    def _is_ready(self):
        assert self._server.poll() is None, self._log()
        try:
            self.administer("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def _run(self, program, *options):
        with (self._directory / "log").open("a") as log:
            command = [*self._prefix, programs() / program, *options]
            return subprocess.Popen(command, cwd=self._directory, stdout=log, stderr=log)

    def _log(self):
        return (self._directory / "log").read_text()


@contextmanager
def running():
    # Only their owner can enter pytest's directories.
    with tempfile.TemporaryDirectory(prefix="tenure-postgres-") as directory:
        server = Postgres(Path(directory))
        try:
            server.start()
            yield server
        finally:
            server.crash()
