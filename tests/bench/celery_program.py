"""The benchmark's Celery program. Only its broker differs between the systems.

Its task counts its own runs, in the byte of a shared file that its number picks.
"""

import functools
import json
import mmap
import os
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue

VARIABLE = "BENCH_CELERY_PROGRAM"


def make_app(queue: str, arguments: dict, settings: dict, runs_file: str) -> Celery:
    app = Celery(set_as_current=False)
    app.conf.update(
        settings,
        task_acks_late=True,
        task_default_queue=queue,
        task_queues=[Queue(queue, Exchange(queue), queue, queue_arguments=arguments)],
    )

    @app.task(name="count", shared=False)
    def count(number: int, text: str) -> None:
        open_runs(runs_file)[number] += 1

    return app


@functools.lru_cache(maxsize=1)
def open_runs(path: str) -> mmap.mmap:
    with Path(path).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


if VARIABLE in os.environ:
    app = make_app(*json.loads(os.environ[VARIABLE]))
