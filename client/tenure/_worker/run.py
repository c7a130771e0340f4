"""One run of a worker, from its start-up hooks to its shutdown hooks.

It calls the start-up hooks, declares the groups and schedules, opens each handler's slots, and
waits until it is stopped or a receiver fails. Then it drains: it takes no more messages, gives the
running jobs the grace period, interrupts the rest, and flushes their settlements. The shutdown
hooks come last.
"""

import asyncio
import contextvars
import logging
import math
import threading
from collections.abc import Callable, Coroutine, Sized
from concurrent.futures import Future
from functools import partial
from typing import Any

from tenure._api.calls import groups
from tenure._api.client import Client
from tenure._api.new_groups import ensure_group
from tenure._core.core import CLOSE_S, Core
from tenure._core.logs import Logger
from tenure._core.promises import Promise, Signal
from tenure._io.side_thread import SideThread, log_writer
from tenure._io.thread_driver import uncancellable_future
from tenure._types.errors import InvalidArgument, TenureError, Unavailable
from tenure._worker import handler_forks
from tenure._worker.background import BackgroundThread
from tenure._worker.handlers import Handler
from tenure._worker.hooks import SHUTDOWN_S, Hooks, RunCoroutine
from tenure._worker.logs import log
from tenure._worker.registry import Registry
from tenure._worker.runners.coroutines import Coroutines
from tenure._worker.runners.processes import Processes
from tenure._worker.runners.threads import Threads
from tenure._worker.slots import Observer, Runner, Slots
from tenure_proto.refusals import CATALOG

_UNWIND_S = 1.0
"""How long interrupted jobs get to run their `finally` blocks."""
_LOG_FLUSH_S = 1.0
_HELD_UP_S = 5.0
"""The worker is unhealthy if its client's thread takes longer than this to answer."""


class WorkerRun:
    """It runs on its client's thread. Any thread may call its methods."""

    def __init__(
        self,
        registry: Registry,
        client: Client,
        loop: asyncio.AbstractEventLoop,
        *,
        grace_s: float,
        start_timeout_s: float = math.inf,
        observe: Callable[[Handler], Observer | None] = lambda handler: None,
        repeats_backgrounds: bool = True,
    ) -> None:
        """The run owns the client, and closes it at the end.

        Without `repeats_backgrounds`, the caller calls the background functions itself.
        """
        registry.check()
        # A worker has no caller to raise to, so its log is the only account of a failed job.
        Logger.overrule_disabled = True
        self.started: Future[None] = uncancellable_future()
        """Done once every handler is consuming, or else just after `ended`."""
        self.ended: Future[None] = uncancellable_future()
        """Done after the drain. It has the error, if one ended the run."""
        self.slots: list[Slots] = []
        self.backgrounds = [
            BackgroundThread(each) for each in registry.backgrounds if repeats_backgrounds
        ]
        self._handlers = list(registry.handlers)
        self._hooks = registry.hooks
        self._local_hooks = registry.hooks if registry.needs_hooks_here() else Hooks()
        """The hooks to call in this process. Child processes call them for themselves."""
        self._hook_thread = SideThread("tenure-hooks")
        self._observe = observe
        self._client = client
        """Never read, but a client that is garbage collected closes its driver."""
        self._driver = client._driver()
        self._scheduler = self._driver.core.scheduler
        self._loop = loop
        self._context = contextvars.copy_context()
        self._stop_resetting_signals = handler_forks.reset_current_in_children(self._context)
        self._grace_s = grace_s
        self._start_timeout_s = start_timeout_s
        self._stop: Promise[None] = Promise()
        self._hurry: Promise[None] = Promise()
        self._background_ended = Signal()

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
        return not any(slots.unfinished for slots in self.slots)

    def why_unhealthy(self) -> str | None:
        """Return a fault that only a restart can mend, if there is one."""
        answered = threading.Event()
        self._driver.post(answered.set)
        if not answered.wait(_HELD_UP_S):
            return "its client's thread is held up, so leases are not being renewed"
        return None

    def why_unready(self) -> str | None:
        if self._stop.done():
            return "it is stopping"
        return self.why_unhealthy() if self.started.done() else "it is starting"

    def _begin(self) -> None:
        task = self._driver.core.start(self._run)
        task.then(lambda: self._end(task.error))

    async def _run(self, core: Core) -> None:
        starting_up = self._call_hooks(self._local_hooks.start_up, self._local_hooks.on_startup)
        try:
            await self._scheduler.wait(starting_up, self._stop)
            if not self._stop.done():
                starting_up.result()
                await self._serve(core)
        finally:
            self._stop.set_result(None)
            if not self._scheduler.closed:
                await self._drain()
                await self._shut_down(starting_up)
                await self._flush_log()
        for slots in self.slots:
            if slots.receiver.error is not None:
                raise slots.receiver.error

    async def _serve(self, core: Core) -> None:
        opening = core.start(self._open)
        try:
            await self._await_opening(opening)
            if not self._stop.done():
                for thread in self.backgrounds:
                    thread.start(
                        self._context, lambda: self._driver.post(self._background_ended.wake)
                    )
                self.started.set_result(None)
                stops = [slots.receiver.stopped for slots in self.slots]
                await self._scheduler.wait(self._stop, *stops)
        finally:
            opening.cancel()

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
            if handler.schedule is not None:
                try:
                    await handler.schedule(core)
                except InvalidArgument as error:
                    raise InvalidArgument(f"the schedule of {handler.name}: {error}") from None
        for handler in self._handlers:
            slots = Slots(self._driver, handler, self._runner_for(handler), self._observe(handler))
            self.slots.append(slots)
            for group in await groups.groups(handler.stream, timeout=math.inf)(core):
                if group.name == handler.group:
                    slots.retries.max_attempts = group.max_attempts
        for slots in self.slots:
            await slots.open()
            handler = slots.handler
            group_name = f"{handler.stream}/{handler.group}"
            log.info("%s handles %s, %d at a time", handler.name, group_name, handler.concurrency)

    def _runner_for(self, handler: Handler) -> Callable[[Slots], Runner]:
        if handler.is_async:
            return partial(Coroutines, self._loop, self._context, self._hooks)
        return partial(Processes if handler.processes else Threads, self._context, self._hooks)

    async def _drain(self) -> None:
        now = self._scheduler.now
        for slots in self.slots:
            slots.receiver.stop()
        for thread in self.backgrounds:
            thread.stop()
        if running := sum(slots.unfinished for slots in self.slots):
            log.info("stopping: %d running job(s) have %g s to finish", running, self._grace_s)
        await self._until(lambda: self._has_finished() or self._hurry.done(), now() + self._grace_s)
        for slots in self.slots:
            slots.close()
        await self._until(lambda: not any(each.taken for each in self.slots), now() + _UNWIND_S)
        deadline = now() + CLOSE_S
        for slots in self.slots:
            await slots.receiver.flushed(deadline)

    def _has_finished(self) -> bool:
        return self.is_idle() and not any(thread.is_running for thread in self.backgrounds)

    async def _shut_down(self, starting_up: Promise[None]) -> None:
        """Call the shutdown hooks, unless start-up failed, and wait for those of the children."""
        deadline, hooks = self._scheduler.now() + SHUTDOWN_S, self._local_hooks
        if hooks.on_shutdown:
            await self._scheduler.wait(starting_up, until=deadline)
        if starting_up.done() and starting_up.error is None:
            shutting_down = self._call_hooks(hooks.shut_down, hooks.on_shutdown)
            await self._scheduler.wait(shutting_down, until=deadline)
            if not shutting_down.done():
                log.warning("the shutdown hooks have not returned after %g s", SHUTDOWN_S)
        runners = [slots.runner for slots in self.slots]
        await self._until(lambda: not any(each.is_shutting_down() for each in runners), deadline)

    def _call_hooks(self, call: Callable[[RunCoroutine], None], hooks: Sized) -> Promise[None]:
        """Call hooks on a thread of their own. The async ones go to the handlers' event loop."""
        called: Promise[None] = Promise()

        def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> None:
            asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

        def work() -> None:
            try:
                self._context.copy().run(call, run_coroutine)
            except TenureError as error:
                self._driver.post(partial(called.set_exception, error))
            else:
                self._driver.post(partial(called.set_result, None))

        if hooks:
            self._hook_thread.submit(work)
        else:
            called.set_result(None)
        return called

    async def _flush_log(self) -> None:
        written: Promise[None] = Promise()
        log_writer.submit(lambda: self._driver.post(lambda: written.set_result(None)))
        await self._scheduler.wait(written, until=self._scheduler.now() + _LOG_FLUSH_S)

    async def _until(self, condition: Callable[[], bool], deadline: float) -> None:
        while not condition() and self._scheduler.now() < deadline:
            changes = [slots.receiver.changed.next() for slots in self.slots]
            changes.append(self._background_ended.next())
            hurry = [] if self._hurry.done() else [self._hurry]
            await self._scheduler.wait(*changes, *hurry, until=deadline)

    def _end(self, error: BaseException | None) -> None:
        self._driver.close_soon(0)
        self._stop_resetting_signals()
        if error is None:
            self.ended.set_result(None)
        else:
            self.ended.set_exception(error)
        if not self.started.done():
            self.started.set_result(None)
