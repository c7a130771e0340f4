"""One handler's slots: a receiver that takes a lease only when a job can start on it.

There are `concurrency` slots. A message takes one on arrival, waits until the runner begins an
invocation of the handler on it, and keeps it until that returns. This holds even if the message
was settled sooner.

An invocation that passes its time limit is interrupted. If it goes on all the same, as a thread
must, it is stuck: it gives up its slot, so that the next job runs. Only the end of the process
frees what it holds, so too many stuck invocations stop the worker.

The slots live on the client's thread. Every settlement is posted there, whether it comes from the
handler, from its return or from its time limit, so which came first is never in doubt.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from tenure._core.consume.lease_window import WindowOptions, pop_all
from tenure._core.promises import Callback, Promise
from tenure._core.scheduler import Timer
from tenure._io.side_thread import SideThread
from tenure._io.thread_driver import ThreadDriver
from tenure._types.errors import TenureError
from tenure._types.records import COMPLETION, Action, Message
from tenure._worker.handlers import FailedAttempt, Handler, default_backoff_ms, log
from tenure_proto.v1.commands_pb2 import FAIL, RETRY, RETRY_AFTER

_TIME_LIMIT_GRAIN_S = 0.02
"""Time limits this close together are enforced in one pass over the invocations."""
_STUCK_AFTER_S = 5.0
"""How long an interrupted invocation keeps its slot, to clean up, if its runner can stop it."""
_SPARE_STUCK = 8
"""A handler may have this many more stuck invocations than it has slots."""
_BACKOFF_PATIENCE_S = 5.0
_CUT_SHORT = Action(RETRY, reason="the worker stopped before the handler had finished")


@dataclass(slots=True, eq=False)
class Invocation:
    """One call of a handler."""

    message: Message
    deadline: float
    interrupt: Callable[["Invocation"], object]
    """The runner's way of stopping it."""
    interrupted: bool = False
    stuck: bool = False
    ended: bool = False


class Runner(Protocol):
    """Where a handler runs. It takes each message with `Slots.begin`, and reports to `end`."""

    can_interrupt: bool

    def wake(self, messages: int) -> None:
        """This many more messages are waiting."""

    def close(self) -> None: ...


class Slots:
    def __init__(
        self, driver: ThreadDriver, handler: Handler, make_runner: Callable[["Slots"], Runner]
    ) -> None:
        self.handler = handler
        self.max_attempts = 0
        """The group's setting when the worker started. Only the log uses it."""
        self.waiting: deque[Message] = deque()
        """The messages that have a slot, and whose invocation has not begun."""
        self.taken = 0
        """How many slots are in use."""
        self.stuck = 0
        """How many invocations have given up their slots and have yet to return."""
        options = WindowOptions(
            stream=handler.stream,
            group=handler.group,
            size=handler.concurrency,
            max_hold_s=math.inf,
            on_arrival=self._fill,
            busy_slots=lambda: self.taken,
        )
        settle = driver.settle_from_loop if handler.is_async else driver.settle
        self.receiver = driver.core.receiver(options, settle)
        self.receiver.stopped.then(self._give_back_waiting)
        self._core = driver.core
        self._post = driver.post
        self._closed: Promise[None] = Promise()
        self._invocations: set[Invocation] = set()
        self._interrupted = 0
        """How many invocations were interrupted and still have their slots."""
        self._timed_out: set[Invocation] = set()
        """Those whose settlement waits for the handler's backoff function."""
        self._backoffs = SideThread(f"tenure-{handler.name}-backoff")
        self._time_limit = Timer()
        self._runner = make_runner(self)

    # Runners call the next four, from any thread.

    def begin(self, interrupt: Callable[[Invocation], object]) -> Invocation | None:
        """Take the next waiting message, if there is one, and start its time limit."""
        try:
            message = self.waiting.popleft()
        except IndexError:
            return None
        invocation = Invocation(message, time.monotonic() + self.handler.timeout_s, interrupt)
        self._invocations.add(invocation)
        return invocation

    def end(self, invocation: Invocation, failure: FailedAttempt | None) -> None:
        action, message = COMPLETION, invocation.message
        # An interrupted invocation's message is settled without it, so its action does not matter.
        if failure is not None and not invocation.interrupted:
            delay_ms = 0 if failure.final else self.handler.backoff_ms(message.attempts)
            action = self._action_after(message, failure, delay_ms)
        # Only now, so that the time limit covers the backoff function and the log's handlers.
        invocation.ended = True
        self._post(partial(self._vacate, invocation, action))

    def abort(self, error: TenureError) -> None:
        """Stop the worker, because the handler cannot be run any more."""
        self._post(partial(self.receiver.stop, error))

    def close_soon(self) -> None:
        self._post(self.close)

    # The rest runs on the client's thread.

    @property
    def unfinished(self) -> int:
        """How many jobs are worth waiting for."""
        return self.taken - self._interrupted

    def after(self, delay_s: float, callback: Callback) -> Timer:
        scheduler = self._core.scheduler
        return scheduler.at(scheduler.now() + delay_s, callback)

    async def open(self) -> None:
        self._enforce_time_limit()
        self._core.on_close(self.close, unless=self._closed)
        await self.receiver.start(math.inf)

    def close(self) -> None:
        """Interrupt the invocations that still run, and retry their messages."""
        if self._closed.done():
            return
        self._closed.set_result(None)
        self.receiver.stop()
        self._time_limit.cancel()
        for invocation in self._running():
            log.warning("%s was cut short: the worker is stopping", self._name(invocation.message))
            self._interrupt(invocation)
            self._settle(invocation.message, _CUT_SHORT)
        for invocation in list(self._timed_out):
            self._retry_timed_out(invocation, None)
        self._runner.close()
        self.receiver.close()

    def _fill(self) -> None:
        messages = self.receiver.window.take_all()
        self.taken += len(messages)
        self.waiting.extend(messages)
        self._runner.wake(len(messages))

    def _give_back_waiting(self) -> None:
        messages = pop_all(self.waiting)
        self.taken -= len(messages)
        self.receiver.give_back(messages)

    def _vacate(self, invocation: Invocation, action: Action) -> None:
        message = invocation.message
        self._invocations.remove(invocation)
        if invocation.stuck:
            self.stuck -= 1
        else:
            self.taken -= 1
            self._interrupted -= invocation.interrupted
        if not (invocation.interrupted or self._closed.done()):
            self._settle(message, action)
        self.receiver.wake()

    def _settle(self, message: Message, action: Action) -> None:
        if message._settled:
            # The handler may have settled it through a client of its own, unknown to the window.
            self.receiver.window.forget([message])
        else:
            self._core.settlements.settle(message, action)

    def _running(self) -> list[Invocation]:
        return [each for each in self._invocations.copy() if not (each.ended or each.interrupted)]

    def _enforce_time_limit(self) -> None:
        """One timer serves all invocations: one that begins later cannot be due before it fires."""
        now, limit_s = time.monotonic(), self.handler.timeout_s
        due = now + limit_s
        for invocation in self._running():
            if invocation.deadline > now:
                due = min(due, invocation.deadline)
            else:
                self._time_out(invocation)
        due = max(due, now + _TIME_LIMIT_GRAIN_S)
        self._time_limit = self._core.scheduler.at(due, self._enforce_time_limit)

    def _time_out(self, invocation: Invocation) -> None:
        handler, attempts = self.handler, invocation.message.attempts
        self._timed_out.add(invocation)
        retry = partial(self._retry_timed_out, invocation)
        if callable(handler.backoff):
            # It is the program's code, which may block or call a client.
            self._backoffs.submit(lambda: self._post(partial(retry, handler.backoff_ms(attempts))))
            self.after(_BACKOFF_PATIENCE_S, partial(retry, None))
        else:
            retry(handler.backoff_ms(attempts))
        self._interrupt(invocation)
        patience_s = _STUCK_AFTER_S if self._runner.can_interrupt else 0
        self.after(patience_s, partial(self._give_up_on, invocation))

    def _retry_timed_out(self, invocation: Invocation, delay_ms: int | None) -> None:
        """The first call counts. None means that the backoff function has not answered."""
        if invocation in self._timed_out:
            self._timed_out.remove(invocation)
            message = invocation.message
            if delay_ms is None:
                name = self.handler.name
                log.warning("the backoff of %s has not returned, so the default applies", name)
                delay_ms = default_backoff_ms(message.attempts)
            failure = FailedAttempt(f"timed out after {self.handler.timeout_s:g} s")
            self._settle(message, self._action_after(message, failure, delay_ms))

    def _interrupt(self, invocation: Invocation) -> None:
        invocation.interrupted = True
        self._interrupted += 1
        invocation.interrupt(invocation)
        self.receiver.wake()

    def _give_up_on(self, invocation: Invocation) -> None:
        if invocation.ended or self._closed.done():
            return
        invocation.stuck = True
        self.stuck += 1
        self.taken -= 1
        self._interrupted -= 1
        name, allowed = self.handler.name, self.handler.concurrency + _SPARE_STUCK
        if self.stuck > allowed:
            why = "are stuck past their time limit, and only a restart can end them"
            self.receiver.stop(TenureError(f"{self.stuck} jobs of {name} {why}"))
        else:
            log.warning(
                "%s is stuck, and its slot goes to the next job; the worker stops after %d more",
                *(self._name(invocation.message), allowed + 1 - self.stuck),
            )
        self.receiver.wake()

    def _action_after(self, message: Message, failure: FailedAttempt, delay_ms: int) -> Action:
        """Choose the settlement for a failed attempt, and log it."""
        if message._settled:
            fate = "it had settled the message already"
        elif failure.final or message.attempts == self.max_attempts:
            fate = "now a dead letter"
        else:
            fate = f"next attempt in {delay_ms / 1000:.4g} s"
        log.warning(
            "%s failed with %r; %s%s",
            *(self._name(message), failure.reason, fate, failure.trace and f"\n{failure.trace}"),
            exc_info=failure.error,
        )
        verb = FAIL if failure.final else RETRY_AFTER if delay_ms else RETRY
        return Action(verb, delay_ms, failure.reason, failure.kept_trace)

    def _name(self, message: Message) -> str:
        handler = self.handler
        where = f"{handler.stream}/{handler.group} shard {message.shard} offset {message.offset}"
        return f"{handler.name} ({where}, attempt {message.attempts})"
