"""The program of `program`, its worker processes, and what a test may ask about them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import tenure
from tests.contrib.celery.program import make_app
from tests.waiting import PATIENCE, until

ROOT = Path(__file__).parents[3]


class Deployment:
    """It has a virtual host of its own, so its commands reach no other test's workers."""

    def __init__(self, address, directory, **settings):
        self.namespace = directory.name.replace(".", "-")
        url = ";".join(f"tenure://{each}/{self.namespace}" for each in address.split(","))
        self.directory = directory
        self.stream = f"{self.namespace}.queue.celery"
        self.client = tenure.Client(address)
        self.app = make_app(url, directory, **settings)
        self._arguments = json.dumps({"url": url, "directory": str(directory), **settings})
        self._processes = {}
        if "result_backend" not in settings:
            self.app.backend.get_state("none")  # Workers would race to create the tables.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name, process in self._processes.items():
            self.kill(process)
            print(f"--- {name}\n{self.log(name)}")
        self.app.close()
        self.client.close()

    def start(self, name, *arguments):
        with (self.directory / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-m", "celery", "-A", "tests.contrib.celery.program", *arguments],
                cwd=ROOT,
                env=os.environ | {"CELERY_TEST_PROGRAM": self._arguments, "C_FORCE_ROOT": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._processes[name]

    def worker(self, name, *options, pool="prefork", concurrency=2, mingle=False):
        """Start a worker, and wait until it is ready."""
        options += () if mingle else ("--without-mingle",)
        options += (f"--hostname={name}@test", f"--pool={pool}", f"--concurrency={concurrency}")
        process = self.start(name, "worker", "--loglevel=INFO", *options)
        until(lambda: "@test ready." in self.log(name) or process.poll() is not None, 2 * PATIENCE)
        assert process.poll() is None
        return process

    def command(self, *arguments):
        """Run a `celery` command to its end, and return what it printed."""
        assert self.start(arguments[0], *arguments).wait(2 * PATIENCE) == 0
        return self.log(arguments[0])

    def kill(self, process):
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def send(self, task, *arguments, **options):
        return self.app.tasks[task].apply_async(arguments, **options)

    def runs(self):
        path = self.directory / "runs"
        return path.read_text().split() if path.exists() else []

    def hold(self, name, task="hold"):
        """Send a task that runs until `let_go`, and wait until it has started."""
        result = self.send(task, name)
        until(lambda: name in self.runs())
        return result

    def let_go(self, name):
        (self.directory / name).touch()

    def ledger(self):
        return self.client.ledger(self.stream, "workers")

    def wait_until_idle(self):
        until(lambda: not (now := self.ledger()).ready + now.delayed + now.inflight)


def value(result):
    return result.get(timeout=PATIENCE, interval=0.02)
