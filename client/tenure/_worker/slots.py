"""One handler's slots: a receiver that takes a lease only when there is room for the job.

There are `concurrency` slots, each for one invocation of the handler: on a message, or on a batch.
Messages wait in the lease window's buffer until a runner begins an invocation on them, and count as
taken until that returns. This holds even if they were settled sooner. So:

    taken <= concurrency * batch + prefetch

A slot is free for the next invocation as soon as the last has returned, without waiting for its
completion. With no prefetch the buffer is empty then, and the next message takes a round trip.

An invocation that passes its time limit is interrupted. If it goes on all the same, as a thread
must, it is stuck: it gives up its slot, so that the next job runs. Only the end of the process
frees what it holds, so too many stuck invocations stop the worker.

The slots live on the client's thread. Every settlement is posted there, whether it comes from the
handler, from its return or from its time limit, so which came first is never in doubt.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import Protocol

from tenure._core.consume.lease_window import WindowOptions
from tenure._core.promises import Callback, Promise
from tenure._core.scheduler import Timer
from tenure._io.thread_driver import ThreadDriver
from tenure._types.errors import TenureError
from tenure._types.records import COMPLETION, Action, Message, Settle
from tenure._worker.current import guard_hand_ons
from tenure._worker.failures import FailedAttempt, Outcome, describe
from tenure._worker.handlers import Handler
from tenure._worker.logs import log
from tenure._worker.retries import Retries
from tenure_proto.v1.commands_pb2 import COMPLETE, RETRY

_TIMER_GRAIN_S = 0.02
"""Time limits and lingering batches are looked at no more often than this."""
_STUCK_AFTER_S = 5.0
"""How long an interrupted invocation keeps its slot, to clean up, if its runner can stop it."""
_SPARE_STUCK = 8
"""A handler may have this many more stuck invocations than it has slots."""
_CUT_SHORT = Action(RETRY, reason="the worker stopped before the handler had finished")


@dataclass(slots=True, eq=False)
class Invocation:
    """One call of a handler."""

    messages: list[Message]
    began_at: float
    interrupt: Callable[["Invocation"], object]
    """The runner's way of stopping it."""
    interrupted: bool = False
    stuck: bool = False
    ended: bool = False
    took_s: float = 0
    completion: Action = COMPLETION
    failures: list[Action] | None = None
    """If the handler failed, each message's settlement in place of the completion."""


class OutcomeLabel(StrEnum):
    """How an invocation ended, as the `outcome` label of the metrics gives it."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"


Observer = Callable[[OutcomeLabel, int, float], None]
"""Is told how an invocation ended, how many messages it had, and how many seconds it took."""


class Runner(Protocol):
    """Where a handler runs. It calls `Slots.begin` and `Slots.end` until no message waits."""

    can_interrupt: bool

    def wake(self) -> None:
        """There may be invocations to begin."""

    def close(self) -> None: ...

    def is_shutting_down(self) -> bool:
        """After `close`, whether processes of its own are still running their shutdown hooks."""


class Slots:
    def __init__(
        self,
        driver: ThreadDriver,
        handler: Handler,
        make_runner: Callable[["Slots"], Runner],
        observer: Observer | None,
    ) -> None:
        self.handler = handler
        self.stuck = 0
        """How many invocations have given up their slots and have yet to return."""
        self.retries = Retries(driver, handler, self._settle)
        options = WindowOptions(
            stream=handler.stream,
            group=handler.group,
            size=handler.max_held,
            max_hold_s=math.inf,
            on_ready=self._wake_runner,
            busy_slots=lambda: self.taken,
        )
        settle: Settle = driver.settle_from_loop if handler.is_async else driver.settle
        self.receiver = driver.core.receiver(options, guard_hand_ons(settle))
        self._window = self.receiver.window
        self._core = driver.core
        self._post = driver.post
        self._observer = observer
        self._closed: Promise[None] = Promise()
        self._beginning = threading.Lock()
        """It keeps two runner threads from taking one slot. The client's thread never takes it."""
        self._in_slots: set[Invocation] = set()
        self._invocations: set[Invocation] = set()
        """Those in slots, those that are stuck, and those whose end is posted but not yet seen."""
        self._ended_messages = 0
        """How many messages have ever been in invocations that ended or got stuck."""
        self._interrupted = 0
        """How many messages are in invocations that were interrupted and still have their slots."""
        self._time_limit = Timer()
        self._linger = Timer()
        self.runner = make_runner(self)

    # Runners call these, from any thread.

    @property
    def running(self) -> int:
        return len(self._in_slots)

    @property
    def waiting(self) -> int:
        """How many invocations could begin now, if there were slots for them all."""
        window, handler = self._window, self.handler
        if not window.ready():
            return 0
        full, rest = divmod(window.buffered(), handler.batch or 1)
        if rest and not window.is_shut():
            return full + (window.waiting_since() + handler.linger_s <= time.monotonic())
        return full + bool(rest)

    def begin(self, interrupt: Callable[[Invocation], object]) -> Invocation | None:
        """Take the next message or batch, if there is one and a slot, and start its time limit."""
        handler = self.handler
        with self._beginning:
            if len(self._in_slots) >= handler.concurrency:
                return None
            if handler.batch is None:
                messages = [] if (message := self._window.take()) is None else [message]
            else:
                size = handler.batch if self.waiting else 0
                messages = list(islice(iter(self._window.take, None), size))
            if not messages:
                return None
            invocation = Invocation(messages, time.monotonic(), interrupt)
            self._in_slots.add(invocation)
        self._invocations.add(invocation)
        return invocation

    def end(self, invocation: Invocation, outcome: Outcome) -> None:
        if self._observer:
            invocation.took_s = time.monotonic() - invocation.began_at
        # An interrupted invocation's messages are settled without it, whatever its outcome.
        if outcome is not None and not invocation.interrupted:
            if isinstance(outcome, FailedAttempt):
                invocation.failures = self.retries.actions_after(invocation.messages, outcome)
            else:
                invocation.completion = Action(COMPLETE, completion=outcome)
        # Only now, so that the time limit covers the backoff function and the log's handlers.
        invocation.ended = True
        self._in_slots.discard(invocation)
        self._post(partial(self._settle_outcome, invocation))

    def abort(self, error: TenureError) -> None:
        """Stop the worker, because the handler cannot be run any more."""
        self._post(partial(self.receiver.stop, error))

    def close_soon(self) -> None:
        self._post(self.close)

    def report_change(self) -> None:
        """Wake the drain, which may be waiting for the runner."""
        self._post(self.receiver.wake)

    # The rest runs on the client's thread.

    @property
    def taken(self) -> int:
        """How many messages are waiting, or in an invocation that has a slot."""
        return self._window.offered - self._ended_messages

    @property
    def unfinished(self) -> int:
        """How many messages a stopping worker waits for: all but the interrupted ones."""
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
        self._linger.cancel()
        for invocation in self._still_running():
            job = self.handler.name_job(invocation.messages)
            log.warning("%s was cut short: the worker is stopping", job)
            self._interrupt(invocation)
            for message in invocation.messages:
                self._settle(message, _CUT_SHORT)
        self.retries.close()
        self.runner.close()
        self.receiver.close()

    def _wake_runner(self) -> None:
        if self.waiting:
            self.runner.wake()
        if self.handler.linger_s:
            # Runners take batches without telling this thread, so keep a timer while any waits.
            self._linger.cancel()
            left_s = self._window.waiting_since() + self.handler.linger_s - time.monotonic()
            left_s = _TIMER_GRAIN_S if left_s <= 0 else left_s
            self._linger = self.after(left_s, self._wake_runner)

    def _settle_outcome(self, invocation: Invocation) -> None:
        messages = invocation.messages
        self._invocations.remove(invocation)
        if invocation.stuck:
            self.stuck -= 1
        else:
            self._ended_messages += len(messages)
            if invocation.interrupted:
                self._interrupted -= len(messages)
        if not (invocation.interrupted or self._closed.done()):
            if invocation.failures is None:
                for message in messages:
                    self._settle(message, invocation.completion)
            else:
                for message, action in zip(messages, invocation.failures, strict=True):
                    self._settle(message, action)
            if self._observer:
                label = OutcomeLabel.FAILED if invocation.failures else OutcomeLabel.SUCCEEDED
                self._observer(label, len(messages), invocation.took_s)
        self.receiver.wake()

    def _settle(self, message: Message, action: Action) -> None:
        if message._settled:
            # The handler may have settled it through a client of its own, unknown to the window.
            self._window.forget([message])
            if action.completion is not None and action.completion.records:
                job = self.handler.name_job([message])
                log.warning("%s had settled its message, so it has handed on nothing", job)
        elif action.completion is None:
            self._core.settlements.settle(message, action)
        else:
            answer: Promise[None] = Promise()
            answer.then(partial(self._check_completion, message, answer))
            self._core.settlements.settle(message, action, answer)

    def _check_completion(self, message: Message, answer: Promise[None]) -> None:
        """A completion with a result or a hand-on can be refused, which fails the attempt."""
        if answer.error is None:
            return
        if message._settled:
            job = self.handler.name_job([message])
            log.warning("could not complete %s: %s", job, answer.error)
        else:
            failure = FailedAttempt(describe(answer.error))
            self._core.scheduler.soon(partial(self.retries.retry_soon, [message], failure))

    def _still_running(self) -> list[Invocation]:
        return [each for each in self._invocations.copy() if not (each.ended or each.interrupted)]

    def _enforce_time_limit(self) -> None:
        """Time out the overdue invocations, and set the timer for the next.

        One timer serves them all, since an invocation that begins later is also due later.
        """
        now, limit_s = time.monotonic(), self.handler.timeout_s
        due = now + limit_s
        for invocation in self._still_running():
            if invocation.began_at + limit_s > now:
                due = min(due, invocation.began_at + limit_s)
            else:
                self._time_out(invocation)
        due = max(due, now + _TIMER_GRAIN_S)
        self._time_limit = self._core.scheduler.at(due, self._enforce_time_limit)

    def _time_out(self, invocation: Invocation) -> None:
        messages, limit_s = invocation.messages, self.handler.timeout_s
        self.retries.retry_soon(messages, FailedAttempt(f"timed out after {limit_s:g} s"))
        self._interrupt(invocation)
        if self._observer:
            self._observer(OutcomeLabel.TIMED_OUT, len(messages), limit_s)
        patience_s = _STUCK_AFTER_S if self.runner.can_interrupt else 0
        self.after(patience_s, partial(self._give_up_on, invocation))

    def _interrupt(self, invocation: Invocation) -> None:
        invocation.interrupted = True
        self._interrupted += len(invocation.messages)
        invocation.interrupt(invocation)
        self.receiver.wake()

    def _give_up_on(self, invocation: Invocation) -> None:
        """If an interrupted invocation still runs, count it as stuck and free its slot."""
        if invocation.ended or self._closed.done():
            return
        invocation.stuck = True
        self.stuck += 1
        self._in_slots.discard(invocation)
        self._ended_messages += len(invocation.messages)
        self._interrupted -= len(invocation.messages)
        name, allowed = self.handler.name, self.handler.concurrency + _SPARE_STUCK
        if self.stuck > allowed:
            why = "are stuck past their time limit, and only a restart can end them"
            self.receiver.stop(TenureError(f"{self.stuck} jobs of {name} {why}"))
        else:
            log.warning(
                "%s is stuck, and its slot goes to the next job; the worker stops after %d more",
                *(self.handler.name_job(invocation.messages), allowed + 1 - self.stuck),
            )
        self._wake_runner()
        self.receiver.wake()
