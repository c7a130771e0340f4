"""One run of a worker, from declaring its groups to the end of its drain.

It declares the groups, opens each handler's slots, and waits until it is stopped or a receiver
fails. Then it drains: it takes no more messages, gives the running jobs the grace period,
interrupts the rest, and flushes their settlements.
"""

import asyncio
import contextvars
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from tenure._api import groups
from tenure._api.client import Client
from tenure._api.new_groups import ensure_group
from tenure._core.core import CLOSE_S, Core
from tenure._core.logs import Logger
from tenure._core.promises import Promise
from tenure._io.side_thread import log_writer
from tenure._io.thread_driver import uncancellable_future
from tenure._types.errors import InvalidArgument, Unavailable
from tenure._worker import handler_forks
from tenure._worker.handlers import Handler, log
from tenure._worker.runners.processes import Processes
from tenure._worker.runners.tasks import Tasks
from tenure._worker.runners.threads import Threads
from tenure._worker.slots import Runner, Slots
from tenure_proto.refusals import CATALOG

_UNWIND_S = 1.0
"""How long interrupted jobs get to run their `finally` blocks."""
_LOG_FLUSH_S = 1.0


class WorkerRun:
    """It runs on its client's thread. Any thread may call its methods."""

    def __init__(
        self,
        handlers: Sequence[Handler],
        client: Client,
        loop: asyncio.AbstractEventLoop,
        *,
        grace_s: float,
        start_timeout_s: float = math.inf,
    ) -> None:
        """The run owns the client, and closes it at the end."""
        if not handlers:
            raise InvalidArgument("the worker has no handlers; add one with @app.handler(...)")
        # A worker has no caller to raise to, so its log is the only account of a failed job.
        Logger.overrule_disabled = True
        self.started: Future[None] = uncancellable_future()
        """Done once every handler is consuming, or else just after `ended`."""
        self.ended: Future[None] = uncancellable_future()
        """Done after the drain. It has the error, if one ended the run."""
        self._handlers = list(handlers)
        self._client = client
        self._driver = client._driver()
        self._scheduler = self._driver.core.scheduler
        self._loop = loop
        self._context = contextvars.copy_context()
        self._leave_signals_alone = handler_forks.keep_current_from_children(self._context)
        self._grace_s = grace_s
        self._start_timeout_s = start_timeout_s
        self._slots: list[Slots] = []
        self._stop: Promise[None] = Promise()
        self._hurry: Promise[None] = Promise()

    def start(self) -> None:
        self._driver.post(self._begin)

    def stop(self) -> None:
        """Take no more messages, and give the running jobs the grace period."""
        self._driver.post(lambda: self._stop.set_result(None))

    def hurry(self) -> None:
        """Stop with no grace period."""
        self._driver.post(lambda: self._hurry.set_result(None))
        self.stop()

    def is_idle(self) -> bool:
        return not any(slots.unfinished for slots in self._slots)

    def _begin(self) -> None:
        task = self._driver.core.start(self._run)
        task.then(lambda: self._end(task.error))

    async def _run(self, core: Core) -> None:
        opening = core.start(self._open)
        try:
            await self._await_opening(opening)
            if not self._stop.done():
                self.started.set_result(None)
                stops = [slots.receiver.stopped for slots in self._slots]
                await self._scheduler.wait(self._stop, *stops)
        finally:
            opening.cancel()
            if not self._scheduler.closed:
                await self._drain()
                await self._flush_log()
        for slots in self._slots:
            if slots.receiver.error is not None:
                raise slots.receiver.error

    async def _await_opening(self, opening: Promise[None]) -> None:
        deadline = self._scheduler.now() + self._start_timeout_s
        await self._scheduler.wait(opening, self._stop, until=deadline)
        if opening.done():
            opening.result()
        elif not self._stop.done():
            cause = self._driver.core.cluster.diagnose(CATALOG)
            raise Unavailable(f"the worker could not start in time ({cause})")

    async def _open(self, core: Core) -> None:
        # All are declared first, so that a conflict stops the worker before any job has begun.
        for handler in sorted(self._handlers, key=lambda each: each.declaration is None):
            stream, declaration = handler.stream, handler.declaration
            if created := await ensure_group(core, stream, handler.group, math.inf, declaration):
                log.log(logging.INFO if created.records == 0 else logging.WARNING, "%s", created)
        for handler in self._handlers:
            slots = Slots(self._driver, handler, self._runner_for(handler))
            self._slots.append(slots)
            for group in await groups.groups(handler.stream, timeout=math.inf)(core):
                if group.name == handler.group:
                    slots.max_attempts = group.max_attempts
        for slots in self._slots:
            await slots.open()
            handler = slots.handler
            group_name = f"{handler.stream}/{handler.group}"
            log.info("%s handles %s, %d at a time", handler.name, group_name, handler.concurrency)

    def _runner_for(self, handler: Handler) -> Callable[[Slots], Runner]:
        if handler.is_async:
            return partial(Tasks, self._loop, self._context)
        return partial(Processes if handler.processes else Threads, self._context)

    async def _drain(self) -> None:
        now = self._scheduler.now
        for slots in self._slots:
            slots.receiver.stop()
        if running := sum(slots.unfinished for slots in self._slots):
            log.info("stopping: %d running job(s) have %g s to finish", running, self._grace_s)
        await self._until(lambda: self.is_idle() or self._hurry.done(), now() + self._grace_s)
        for slots in self._slots:
            slots.close()
        await self._until(lambda: not any(each.taken for each in self._slots), now() + _UNWIND_S)
        deadline = now() + CLOSE_S
        for slots in self._slots:
            await slots.receiver.flushed(deadline)

    async def _flush_log(self) -> None:
        written: Promise[None] = Promise()
        log_writer.submit(lambda: self._driver.post(lambda: written.set_result(None)))
        await self._scheduler.wait(written, until=self._scheduler.now() + _LOG_FLUSH_S)

    async def _until(self, condition: Callable[[], bool], deadline: float) -> None:
        while not condition() and self._scheduler.now() < deadline:
            changes = [slots.receiver.changed.next() for slots in self._slots]
            hurry = [] if self._hurry.done() else [self._hurry]
            await self._scheduler.wait(*changes, *hurry, until=deadline)

    def _end(self, error: BaseException | None) -> None:
        self._driver.close_soon(0)
        self._leave_signals_alone()
        if error is None:
            self.ended.set_result(None)
        else:
            self.ended.set_exception(error)
        if not self.started.done():
            self.started.set_result(None)
