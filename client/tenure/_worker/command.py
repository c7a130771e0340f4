"""What `tenure worker module:app` does."""

import os
import signal
import sys
import traceback
from concurrent.futures import wait
from contextlib import ExitStack
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path

from tenure._types import addresses
from tenure._types.errors import InvalidArgument, TenureError
from tenure._worker import handler_forks, logs
from tenure._worker.event_loop import loop_on_a_thread
from tenure._worker.handlers import describe, log
from tenure._worker.run import WorkerRun
from tenure._worker.worker import Worker

_SIGNAL_CHECK_S = 0.2
"""A signal that lands on another thread does not wake the main one."""


def run(target: str, address: str | None) -> int:
    """Run a worker until SIGTERM or SIGINT.

    Returns the exit status: 0 after a drain, 1 if the worker could not go on, and 2 if the
    target or the address is wrong.
    """
    # Renewals compete for the GIL with every busy handler. The user's module can override this.
    sys.setswitchinterval(0.001)
    # The command treats SIGTERM like Ctrl-C until the worker starts, and the module may fork.
    handler_forks.keep_from_children(signal.default_int_handler)
    try:
        if address is not None:
            # The handlers' own clients and processes must not talk to some other cluster.
            os.environ["TENURE_ADDRESS"] = ",".join(addresses.parse(address))
        app = _load(target)
        logs.configure()
        _serve(app, address)
    except TenureError as error:
        print(f"tenure worker: {logs.printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InvalidArgument) else 1
    log.info("stopped")
    return 0


def _load(target: str) -> Worker:
    module_name, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise InvalidArgument(f"{target!r} is not MODULE:NAME, such as shop.jobs:app")
    sys.path.insert(0, str(Path.cwd()))
    try:
        module = import_module(module_name)
    except Exception as error:
        raise InvalidArgument(_describe_import_error(module_name, error)) from None
    app = getattr(module, name, None)
    if isinstance(app, Worker):
        return app
    workers = [key for key, value in vars(module).items() if isinstance(value, Worker)]
    hint = f"; did you mean {module_name}:{workers[0]}?" if workers else ""
    if not hasattr(module, name):
        raise InvalidArgument(f"module {module_name} has no {name!r}{hint}")
    raise InvalidArgument(f"{target} is a {type(app).__name__}, not a tenure.Worker{hint}")


def _describe_import_error(module_name: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        hint = "; leave out the .py" if module_name.endswith(".py") else ""
        return f"there is no module {module_name} in {Path.cwd()} or among those installed{hint}"
    # Point to the innermost top-level statement, which is most likely in the user's code.
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"importing {module_name} raised {describe(error)}{where}"


def _serve(app: Worker, address: str | None) -> None:
    with loop_on_a_thread() as loop, ExitStack() as restoring:
        worker = WorkerRun(app._handlers, app._client(address), loop, grace_s=app._grace_s)
        # The first signal starts the drain, and a second ends its grace period.
        responses = chain([worker.stop], repeat(worker.hurry))

        def respond(number: int, frame: object) -> None:
            next(responses)()

        handler_forks.keep_from_children(respond)
        for number in handler_forks.STOP_SIGNALS:
            before = signal.signal(number, respond)
            restoring.callback(signal.signal, number, before)
        worker.start()
        while not worker.ended.done():
            wait([worker.ended], _SIGNAL_CHECK_S)
        worker.ended.result()
