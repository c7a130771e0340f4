"""Running a worker as the whole of a process, until SIGTERM or SIGINT."""

import signal
import sys
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from itertools import chain, repeat

from tenure._api.client import Client
from tenure._worker import handler_forks, logs
from tenure._worker.event_loop import loop_on_a_thread
from tenure._worker.logs import log
from tenure._worker.registry import Registry
from tenure._worker.run import WorkerRun

_SIGNAL_CHECK_S = 0.2
"""How often the main thread looks for signals. One that lands on another does not wake it."""


def favour_renewals() -> None:
    """Switch threads more often, since lease renewals compete with busy handlers for the GIL."""
    sys.setswitchinterval(0.001)


def serve(registry: Registry, client: Client, grace_s: float, metrics_listen: str | None) -> None:
    logs.configure()
    with loop_on_a_thread() as loop, ExitStack() as resources:
        new_run: Callable[..., WorkerRun] = partial(
            WorkerRun, registry, client, loop, grace_s=grace_s
        )
        if metrics_listen is None:
            run = new_run()
        else:
            from tenure._worker.metrics import WorkerMetrics

            metrics = WorkerMetrics()
            run = new_run(observe=metrics.observer)
            resources.enter_context(metrics.serving(metrics_listen, run))
        # The first signal starts the drain, and a second ends its grace period.
        responses = chain([run.stop], repeat(run.hurry))

        def respond(number: int, frame: object) -> None:
            next(responses)()

        handler_forks.reset_in_children(respond)
        for number in handler_forks.STOP_SIGNALS:
            before = signal.signal(number, respond)
            resources.callback(signal.signal, number, before)
        run.start()
        while not run.ended.done():
            wait([run.ended], _SIGNAL_CHECK_S)
        run.ended.result()
    log.info("stopped")
