"""An ordinary Celery program. Its tasks note each run in a file, and some wait for another file."""

import json
import os
import signal
import time
from pathlib import Path

from celery import Celery, shared_task
from celery.exceptions import Reject, SoftTimeLimitExceeded
from kombu import Exchange, Queue
from kombu.common import Broadcast

TRANSPORT = "tenure.contrib.celery:Transport"


def make_app(url, directory, **settings):
    app = Celery(broker=url, broker_transport=TRANSPORT, set_as_current=False)
    app.conf.update(
        result_backend=f"db+sqlite:///{directory}/results.sqlite",
        database_engine_options={"connect_args": {"timeout": 60}},
        result_chord_retry_interval=0.1,
        task_acks_late=True,
        task_queues=[
            Queue("celery"),
            Queue("mail@eu west", Exchange("mail", "topic"), routing_key="mail.#"),
            Broadcast("everyone"),
        ],
    )
    app.conf.update(settings)

    return app


def log_run(name):
    with (DIRECTORY / "runs").open("a") as runs:
        runs.write(f"{name}\n")


def wait_for(name):
    log_run(name)
    while not (DIRECTORY / name).exists():
        time.sleep(0.02)


@shared_task(name="add")
def add(x, y):
    return x + y


@shared_task(name="total")
def total(numbers):
    return sum(numbers)


@shared_task(name="note")
def note(name):
    log_run(name)
    return time.time()


@shared_task(name="hold", bind=True)
def hold(self, name):
    wait_for(name)
    return self.request.delivery_info["redelivered"]


@shared_task(name="hold_acked", acks_late=False)
def hold_acked(name):
    wait_for(name)


@shared_task(name="flaky", bind=True, max_retries=5)
def flaky(self, failures):
    if self.request.retries < failures:
        raise self.retry(countdown=0.1)
    return self.request.retries


@shared_task(name="broken")
def broken():
    raise ValueError("no good")


@shared_task(name="refuse")
def refuse():
    raise Reject(requeue=False)


@shared_task(name="crash", reject_on_worker_lost=True)
def crash(name):
    log_run(name)
    os.kill(os.getpid(), signal.SIGKILL)


@shared_task(name="overrun", soft_time_limit=0.3)
def overrun():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "stopped"


@shared_task(name="relay", bind=True)
def relay(self, name, more):
    log_run(f"{name}-{more}")
    if more:
        self.delay(name, more - 1)


if arguments := json.loads(os.environ.get("CELERY_TEST_PROGRAM", "{}")):
    DIRECTORY = Path(arguments["directory"])
    app = make_app(**arguments)
