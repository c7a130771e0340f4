"""Tasks a second through a Celery worker, from a process whose threads each call `delay`."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.celery_program import VARIABLE, make_app, open_runs
from tests.bench.child import Child, Parent
from tests.bench.load import Load, Sizes, TrialError
from tests.bench.meter import Meter, Process
from tests.bench.results import Sample
from tests.bench.systems.contract import Cluster
from tests.bench.trial import PATIENCE_S

_THREADS = 8
"""As in a threaded web server. Celery's pool has 10 connections."""
_CHILDREN = 2
_WARM_UPS = 200
_MOST_TASKS = 2**24
_TEXT = "x" * Load().payload_bytes
_POLL_S = 0.005


def measure(cluster: Cluster, sizes: Sizes) -> Iterator[Sample]:
    """From the first `delay` until every task has run."""
    queue = cluster.new_celery_queue()
    with tempfile.NamedTemporaryFile() as runs_file:
        runs_file.truncate(_MOST_TASKS)
        runs = open_runs(runs_file.name)
        program = queue.name, queue.arguments, queue.settings, runs_file.name
        with _worker(program) as worker, Child("producer", _produce, program, sizes) as producer:
            producer.news()
            _await_runs(lambda: runs.find(b"\0"), _WARM_UPS)
            meter = Meter(cluster, producer, Process("worker", worker.pid))
            producer.cue()
            sent = producer.news()
            _await_runs(lambda: runs.find(b"\0"), sent)
            conditions = meter.read()
        note = "some tasks ran twice" if max(runs[:sent]) > 1 else ""
    if left := cluster.unfinished(queue.driver):
        raise TrialError(f"{left:,} tasks were never acknowledged")
    yield Sample("celery", (sent - _WARM_UPS) / conditions.seconds, conditions, note)


@contextlib.contextmanager
def _worker(program: tuple) -> Iterator[subprocess.Popen]:
    """It gets a warm shutdown, in which it sends its last acknowledgements."""
    command = [sys.executable, "-m", "celery", "--quiet", "--app=tests.bench.celery_program"]
    command += ["worker", f"--concurrency={_CHILDREN}", "--loglevel=ERROR"]
    with subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *command],
        cwd=Path(__file__).parents[2],
        env=os.environ | {VARIABLE: json.dumps(program), "PYTHONWARNINGS": "ignore"},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ) as worker:
        try:
            yield worker
            worker.terminate()
            worker.wait(PATIENCE_S)
        finally:
            if worker.returncode is None:
                os.killpg(worker.pid, signal.SIGKILL)


async def _produce(parent: Parent, program: tuple, sizes: Sizes) -> None:
    count, numbers = make_app(*program).tasks["count"], itertools.count()

    def send_while(goes_on: Callable[[int], bool]) -> None:
        for _ in itertools.takewhile(goes_on, itertools.count()):
            count.delay(next(numbers), _TEXT)

    with ThreadPoolExecutor(_THREADS) as threads:

        async def on_each_thread(goes_on: Callable[[int], bool]) -> None:
            sending = [threads.submit(send_while, goes_on) for _ in range(_THREADS)]
            await asyncio.gather(*map(asyncio.wrap_future, sending))

        await on_each_thread(lambda turn: turn < _WARM_UPS // _THREADS)
        parent.tell()
        await parent.cue()
        end = time.monotonic() + sizes.seconds
        await on_each_thread(lambda turn: time.monotonic() < end)
    parent.tell(next(numbers))
    await parent.cue()


def _await_runs(first_not_run: Callable[[], int], count: int) -> None:
    reached, moved_at = 0, time.monotonic()
    while (number := first_not_run()) < count:
        if number > reached:
            reached, moved_at = number, time.monotonic()
        elif time.monotonic() > moved_at + PATIENCE_S:
            raise TrialError(f"task {number:,} never ran")
        time.sleep(_POLL_S)
