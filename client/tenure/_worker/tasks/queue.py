"""Where a task's jobs go: its stream and group, and the clients that reach them.

A job can be cancelled, waited for, or kept past the stream's retention only once its group exists.
A producer may well start before any worker, so it creates the group before its first enqueue. It
gives only `ordered`, which can never change. The other settings are the worker's to declare.
"""

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from tenure._api.async_client import AsyncClient
from tenure._api.calls import groups
from tenure._api.client import Client
from tenure._api.new_groups import group_exists
from tenure._core.core import Core
from tenure._core.promises import Promise
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import (
    Conflict,
    InvalidArgument,
    OutcomeUnknown,
    PermissionDenied,
    Unavailable,
)
from tenure._worker.clients import Clients

GROUP = "workers"

_ASK_AGAIN_S = 60.0
"""How long to go without creating the group, after the cluster has denied that."""


class TaskQueue:
    def __init__(self, stream: str, ordered: bool | None, clients: Clients) -> None:
        self.stream = stream
        self._ordered = ordered
        self._clients = clients
        self._creations: dict[Core, Promise[None]] = {}
        """The creations of the group that are under way. Concurrent enqueues share one."""
        self._denied_until = 0.0

    def client(self, timeout: Duration | None = None) -> Client:
        """Return the blocking client, once the group exists."""
        client = self._clients.for_tasks().blocking
        driver = client._driver()
        if self._may_lack_group(driver.core):
            driver.run(partial(self._await_group, arguments.timeout_s(timeout)))
        return client

    async def async_client(self, timeout: Duration | None = None) -> AsyncClient:
        client = self._clients.for_tasks().asynchronous
        driver = client._driver()
        if self._may_lack_group(driver.core):
            await driver.run(partial(self._await_group, arguments.timeout_s(timeout)))
        return client

    def _may_lack_group(self, core: Core) -> bool:
        is_known = core.routes.cached(self.stream, GROUP) is not None
        return not is_known and time.monotonic() >= self._denied_until

    async def _await_group(self, timeout_s: float | None, core: Core) -> None:
        deadline = core.deadline(timeout_s)
        while True:
            shared = self._creations.get(core)
            creation = shared or core.start(partial(self._create_group, deadline))
            if shared is None:
                self._creations[core] = creation
                creation.then(lambda: self._creations.pop(core))
            await core.scheduler.wait(creation, until=deadline if shared else math.inf)
            if not creation.done():
                raise Unavailable(f"the group of {self.stream!r} could not be looked up in time")
            # Another caller's creation may have had less time than this one has.
            if shared is None or not isinstance(creation.error, Unavailable):
                return creation.result()

    async def _create_group(self, deadline: float, core: Core) -> None:
        try:
            if await group_exists(core, self.stream, GROUP, deadline):
                return
            timeout_s = deadline - core.scheduler.now()
            await groups.declaration(self.stream, GROUP, timeout_s, ordered=self._ordered)(core)
        except Conflict:
            pass  # Somebody has just created it.
        except PermissionDenied:  # The token may allow only publishing.
            self._denied_until = time.monotonic() + _ASK_AGAIN_S
        except OutcomeUnknown as error:  # The group is in doubt, but the job was never sent.
            raise Unavailable(str(error)) from None


def default_stream(function: Callable[..., Any]) -> str:
    """`module.function`, and the same whether the module is imported or run as a script."""
    module_name = function.__module__
    if module_name in ("__main__", "__mp_main__"):
        module = sys.modules[module_name]
        if spec := getattr(module, "__spec__", None):
            module_name = spec.name
        elif (file := Path(getattr(module, "__file__", ""))).suffix == ".py":
            packages = takewhile(
                lambda folder: (folder / "__init__.py").exists(), file.resolve().parents
            )
            module_name = ".".join([*reversed([each.name for each in packages]), file.stem])
    stream = f"{module_name}.{function.__name__}"
    try:
        arguments.check_stream(stream)
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}; give the task a stream=") from None
    return stream
