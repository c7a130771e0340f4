"""The node behind the `tenure_server` fixture."""

import asyncio
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import pytest
import structlog
from structlog.typing import EventDict

from tenure import Client, Ledger, Worker
from tenure._io import asyncio_driver, thread_driver
from tenure._types import arguments
from tenure._types.addresses import pointed_at
from tenure._worker.event_loop import loop_on_a_thread
from tenure._worker.handlers import Handler
from tenure._worker.registry import Registry
from tenure._worker.run import WorkerRun
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.settings import Settings

_PAUSE_S = 0.005
_LINGER_S = 0.1
_START_S = 30.0
"""The least that a worker gets for starting, so that a short timeout reports the jobs left."""

_log_lines: deque[str] = deque(maxlen=500)


class TenureServer:
    """A single node whose leases, delays and retention see time pass only by `advance`."""

    def __init__(self, node: EmbeddedNode, resources: ExitStack) -> None:
        self.address = node.address
        self._node = node
        self._resources = resources

    def advance(self, seconds: float | timedelta) -> None:
        """Move the clock on, and return once the expiries and delays due have taken effect.

        Raises `ValueError` for a negative or infinite duration.
        """
        self._node.advance(seconds)

    def drain(self, app: Worker, *, timeout: float | timedelta = 60) -> None:
        """Run a worker's handlers against this node until nothing is Inflight or can be leased.

        Its hooks run before and after, and its background functions until they find no work.

        It blocks, in an async test too; async handlers run on an event loop of the fixture's.
        A handler's exception is logged and delays its message, as it would anywhere. Raises
        `TimeoutError` if work is left after `timeout` of real time, and whatever stops the worker.
        """
        __tracebackhide__ = True
        self._drain(app, self._loop, timeout)

    async def drain_async(self, app: Worker, *, timeout: float | timedelta = 60) -> None:
        """`drain`, with async handlers on the test's event loop, where its connections live."""
        await asyncio.to_thread(self._drain, app, asyncio.get_running_loop(), timeout)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return self._resources.enter_context(loop_on_a_thread())

    def _log(self) -> str:
        return "\n".join(_log_lines.copy())

    def _drain(
        self, app: Worker, loop: asyncio.AbstractEventLoop, timeout: float | timedelta
    ) -> None:
        if not isinstance(app, Worker):
            raise arguments.wrong_type("app", "a tenure.Worker", app)
        timeout_s = min(arguments.seconds("timeout", timeout), threading.TIMEOUT_MAX)
        deadline = time.monotonic() + timeout_s
        registry = _for_drain(app._registry)
        run = WorkerRun(registry, Client(self.address), loop, grace_s=0, repeats_backgrounds=False)
        run.start()
        try:
            if not wait([run.started], max(timeout_s, _START_S)).done:
                raise TimeoutError("drain timed out: the worker has not finished starting up")
            with Client(self.address) as client:
                _await_rest(self._node, client, registry, run, loop, deadline)
        finally:
            run.stop()
            run.ended.result()


def _for_drain(registry: Registry) -> Registry:
    """A batch lingers in real time, which a test should not spend."""
    handlers = [replace(each, linger_s=min(each.linger_s, _LINGER_S)) for each in registry.handlers]
    return replace(registry, handlers=handlers)


def _await_rest(
    node: EmbeddedNode,
    client: Client,
    registry: Registry,
    run: WorkerRun,
    loop: asyncio.AbstractEventLoop,
    deadline: float,
) -> None:
    before, cluster_id = None, client.status().cluster_id
    handlers = registry.handlers
    while not run.ended.done():
        working = [each.name for each in registry.backgrounds if each.function()]
        if before is not None:
            node.advance(0)  # Hand-ons may be on their way to other shards.
        is_publishing = _is_publishing(cluster_id, loop)  # Before the ledgers that it may change.
        ledgers = [client.ledger(each.stream, each.group) for each in handlers]
        busy = [
            f"{each.stream}/{each.group} has {ledger.ready} Ready and {ledger.inflight} Inflight"
            for each, ledger in zip(handlers, ledgers, strict=True)
            if _has_work(node, each, ledger)
        ]
        busy += [f"{name} still finds work" for name in working]
        if is_publishing:
            busy.append("a publish with confirm=False is under way")
        resting = not busy and run.is_idle()
        # One handler may feed another, so only two equal passes show that all were at rest.
        if resting and ledgers == before:
            return
        before = ledgers if resting else None
        if not resting:
            if time.monotonic() > deadline:
                raise TimeoutError(f"drain timed out: {'; '.join(busy) or 'a handler still runs'}")
            wait([run.ended], _PAUSE_S)


def _has_work(node: EmbeddedNode, handler: Handler, ledger: Ledger) -> bool:
    # Ready records may wait: for a limit, or in an ordered group behind a Delayed one.
    return bool(
        ledger.inflight or (ledger.ready and node._can_lease(handler.stream, handler.group))
    )


def _is_publishing(cluster_id: str, loop: asyncio.AbstractEventLoop) -> bool:
    """Whether a client of this process has unconfirmed publishes that may be for the node."""
    # An event loop other than the handlers' may be blocked by the drain itself.
    cores = [each.core for each in asyncio_driver._drivers.copy() if each.loop is loop]
    cores += [each.core for each in thread_driver._drivers.copy()]
    return any(
        not each.unconfirmed.is_empty for each in cores if each.cluster.id in ("", cluster_id)
    )


@contextmanager
def serving(directory: Path) -> Iterator[TenureServer]:
    with ExitStack() as resources:
        resources.callback(shutil.rmtree, directory, ignore_errors=True)
        resources.enter_context(_log_kept_aside())
        settings = Settings(data_dir=directory / "data")
        node = resources.enter_context(EmbeddedNode(settings, frozen=True))
        # Child processes follow the variables, and credentials meant for elsewhere stay out.
        environment = resources.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("TENURE_ADDRESS", node.address)
        for name in ("TENURE_TOKEN", "TENURE_TLS", "TENURE_TLS_CA"):
            environment.delenv(name, raising=False)
        resources.enter_context(pointed_at(node.address))
        yield TenureServer(node, resources)


@contextmanager
def _log_kept_aside() -> Iterator[None]:
    """structlog has one configuration for the process, and the user's own lines must still pass."""
    _log_lines.clear()
    was_configured, theirs = structlog.is_configured(), structlog.get_config()["processors"]
    ours = [_keep_if_from_node, *theirs]
    structlog.configure(processors=ours)
    try:
        yield
    finally:
        if structlog.get_config()["processors"] is ours:
            structlog.configure(processors=theirs)
            if not was_configured:
                structlog.reset_defaults()


def _keep_if_from_node(logger: object, level: str, event: EventDict) -> EventDict:
    if threading.current_thread().name != "tenure-node":
        return event
    event = structlog.processors.format_exc_info(logger, level, event)
    text = event.pop("event", "")
    _log_lines.append(" ".join([f"{level:7} {text}", *(f"{k}={v}" for k, v in event.items())]))
    raise structlog.DropEvent
