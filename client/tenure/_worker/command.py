"""What `tenure worker module:app` does."""

import os
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

from tenure._display.formatting import printable
from tenure._types import addresses
from tenure._types.errors import InvalidArgument, TenureError
from tenure._worker import foreground, handler_forks
from tenure._worker.failures import describe
from tenure._worker.worker import Worker


def run(
    target: str, address: str | None, only: list[str] | None, metrics_listen: str | None
) -> int:
    """Run a worker until SIGTERM or SIGINT.

    Returns the exit status: 0 after a drain, 1 if the worker could not go on, and 2 if an
    argument is wrong.
    """
    foreground.favour_renewals()  # First, so that the user's module can override it.
    # The command treats SIGTERM like Ctrl-C until the worker starts, and the module may fork.
    handler_forks.reset_in_children(signal.default_int_handler)
    try:
        if address is not None:
            # The handlers' own clients and processes must not talk to some other cluster.
            os.environ["TENURE_ADDRESS"] = ",".join(addresses.parse(address))
            addresses.set_override(addresses.Override(address))
        app = _load(target)
        client = app._clients.for_worker(address)
        foreground.serve(app._registry.only(only), client, app._grace_s, metrics_listen)
    except TenureError as error:
        print(f"tenure worker: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InvalidArgument) else 1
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
