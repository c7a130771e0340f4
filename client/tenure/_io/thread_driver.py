"""Running a core on a thread of its own, over blocking grpcio.

Callers post work to that thread and never enter the core themselves. So it needs no locks,
and a KeyboardInterrupt cannot leave it half changed. A caller who wants a result waits on a
`Latch`. gRPC's threads, and a reader thread for each link, post what they receive in the same way.

Every call waits for these threads, so they run none of the program's code. Their log records are
written by a side thread. But the garbage collector runs finalizers on whichever thread it likes,
and there are two guards for that: a call from one of these threads does not wait, and no call
waits for ever on a thread that is held up.
"""

import atexit
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message as Proto

from tenure._core import logs
from tenure._core.core import HASTY_CLOSE_S, Core, Plan
from tenure._core.logs import log
from tenure._core.promises import Callback, Waiter
from tenure._core.scheduler import Task
from tenure._core.transport import Call, LinkCall, Reply, Rpc, Transport
from tenure._io import channels, forks, greenlets
from tenure._io.credentials import Credentials
from tenure._io.latch import TICK_S, Latch, exiting
from tenure._io.publish_delay import PublishDelay
from tenure._io.side_thread import log_writer
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import OutcomeUnknown, TenureError
from tenure._types.failures import Failure, Fault
from tenure._types.records import Action, Message
from tenure_proto.v1.link_pb2 import ClientFrame, ServerFrame

T = TypeVar("T")

_MAX_POSTS_PER_TURN = 4096
_MAX_SLEEP_S = 3600.0
_THREAD_EXIT_S = 1.0
_HELD_UP_S = 2.0
"""A call that is past its deadline gives up when the thread has spent this long on one turn."""
_HELD_UP_WITHOUT_DEADLINE_S = 30.0
"""The same for a call whose deadline only the core knows, or which has none."""

_drivers: set["ThreadDriver"] = set()
_served: ContextVar["ThreadDriver | None"] = ContextVar("served", default=None)
"""The driver that the current thread works for. gRPC's threads inherit it."""


class _Exchange:
    """A call or a link under way."""

    def __init__(self, channel: grpc.Channel, report: Callable[[Any], None]) -> None:
        self.channel = channel
        self.report = report
        self.frames: queue.SimpleQueue[ClientFrame | None] = greenlets.make_queue()
        self.rpc: Any = None
        self.reader: threading.Thread | None = None

    def send(self, frame: ClientFrame) -> None:
        self.frames.put(frame)

    def cancel(self) -> None:
        if self.rpc is not None:
            self.rpc.cancel()
        self.frames.put(None)


class _HandOnWaiter:
    """The waiter for an async handler's hand-on, which the handler may never await.

    A refusal makes the message unsettled again. This puts that off until the handler has seen the
    error, or its return would complete the message without the records.
    """

    def __init__(self, message: Message) -> None:
        self._message = message
        self._future = uncancellable_future()
        self._is_settled = True

    def done(self) -> bool:
        return False

    def set_result(self, result: None) -> None:
        self._future.set_result(None)

    def set_exception(self, error: BaseException) -> None:
        self._is_settled, self._message._settled = self._message._settled, True
        self._future.set_exception(error)

    async def wait(self) -> None:
        try:
            await greenlets.wrap_future(self._future)
        except TenureError:
            self._message._settled = self._is_settled
            raise


class ThreadDriver:
    def __init__(self, make_core: Callable[[Transport], Core], credentials: Credentials) -> None:
        forks.grpc_state.prepare()
        self._is_greenlet = greenlets.are_threads_patched()
        if self._is_greenlet:
            # A driver from before the patch cannot share gRPC with greenlets.
            _close([each for each in _drivers.copy() if not each._is_greenlet])
            greenlets.adapt_grpc()
        self.offline = False
        self.now = time.monotonic
        self.core = make_core(self)
        self.publish_delay = PublishDelay(self.now)
        self.pid = os.getpid()
        self._channels = channels.Channels[grpc.Channel](
            grpc, credentials, lambda channel: channel.close()
        )
        self._exchanges: set[_Exchange] = set()
        self._inbox: queue.SimpleQueue[Callback] = greenlets.make_queue()
        self._current_turn: object | None = None
        """A new object for each turn. None while the thread waits for work."""
        self._closing: Task[None] | None = None
        self._stopped = False
        self._after_stop = threading.RLock()
        self._thread = self._make_thread(self._serve)
        forks.drivers.add(self)
        try:
            self._thread.start()
        except RuntimeError:
            forks.drivers.discard(self)
            raise
        _drivers.add(self)

    def is_usable(self) -> bool:
        if self.core.scheduler.closed:
            return False
        return self._is_greenlet or not greenlets.are_threads_patched()

    def post(self, work: Callback) -> None:
        self._inbox.put(work)
        if self._stopped:
            self._refuse_late_work()

    def run(self, plan: Plan[T]) -> T:
        latch: Latch[T] = Latch()
        tasks: list[Task[T]] = []

        def start() -> None:
            tasks.append(self.core.start(plan))
            tasks[0].forward(latch)

        def cancel() -> None:
            if tasks:
                tasks[0].cancel()

        try:
            self.post(start)
            return self.wait(latch)
        except BaseException:
            if self._waits_for_caller():
                # Let it finish. Cancelling then only gives back what it got: a poll's leases.
                self.post(lambda: tasks[0].then(cancel))
            else:
                self.post(cancel)
            raise

    def wait(self, latch: Latch[T], deadline: float | None = None) -> T:
        """Wait for the result of posted work, unless this driver's thread cannot produce it."""
        if self._waits_for_caller() and not latch.done():
            raise OutcomeUnknown(
                "the call was queued but not awaited, because it interrupted the client itself, "
                "as a finalizer, a signal handler or a fork hook can"
            )
        turn, ticks = None, 0  # The driver's turn at the last tick, and how long it has lasted.

        def check_progress() -> None:
            nonlocal turn, ticks
            ticks = ticks + 1 if turn is self._current_turn is not None else 0
            turn = self._current_turn
            limit_s = _HELD_UP_WITHOUT_DEADLINE_S if deadline is None else _HELD_UP_S
            if ticks * TICK_S >= limit_s and self.now() >= (deadline or 0):
                raise OutcomeUnknown("the client's thread is held up, perhaps by a finalizer")

        return latch.wait(check_progress)

    def settle(
        self, message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> None:
        """Settle a message for a thread, which blocks until that is confirmed."""
        if self.pid != os.getpid():
            # A handler has forked. Its client makes a new driver for the child.
            self.core.settler()(message, action, confirm, timeout)
            return
        confirmed: Latch[None] | None = Latch() if confirm else None
        deadline = self._post_settlement(message, action, confirmed, timeout)
        if confirmed is not None:
            self.wait(confirmed, deadline)

    def settle_from_loop(
        self, message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> Coroutine[Any, Any, None]:
        """Settle a message for an async handler, which awaits the confirmation.

        It takes effect even if it is not awaited. Otherwise a `message.fail()` that lacks its
        `await` would end as a completion.
        """
        if confirm and action.completion is not None:
            waiter = _HandOnWaiter(message)
            self._post_settlement(message, action, waiter, timeout)
            return waiter.wait()
        confirmed: Future[None] | None = uncancellable_future() if confirm else None
        self._post_settlement(message, action, confirmed, timeout)
        return _await(confirmed)

    def close_soon(self, timeout_s: float) -> None:
        def begin() -> None:
            if self._closing is None:
                self._closing = self.core.start(lambda core: core.close(timeout_s))

        self.post(begin)

    def join(self, timeout_s: float) -> None:
        """After `close_soon`, wait for the thread to end and for its log to be written."""
        if not self._waits_for_caller():
            self._thread.join(min(timeout_s + _THREAD_EXIT_S, threading.TIMEOUT_MAX))
            log_writer.flush(_THREAD_EXIT_S)

    def pause(self) -> None:
        self._inbox.put(self._sit_out_forks)

    # The next five, with `now`, are the core's `Transport`.

    def wake(self) -> None:
        """Nothing to do: only posted work enters the core, and a turn follows each post."""

    def call(
        self, address: str, rpc: Rpc[Reply], request: Proto, done: Callable[[Reply | Failure], None]
    ) -> Call:
        def finished(future: Any) -> None:
            if future.cancelled():
                self._end(exchange, channels.DROPPED)
            else:
                self._end(
                    exchange, channels.failure(future) if future.exception() else future.result()
                )

        def start() -> None:
            exchange.rpc = self._channels.call(exchange.channel, rpc, request)
            exchange.rpc.add_done_callback(finished)

        exchange = self._exchange(address, done)
        return self._begin(exchange, start)

    def link(
        self, address: str, receive: Callable[[ServerFrame], None], ended: Callable[[Failure], None]
    ) -> LinkCall:
        def read() -> None:
            failure = channels.LINK_ENDED
            try:
                for frame in exchange.rpc:
                    self._inbox.put(partial(receive, frame))
            except grpc.RpcError as error:
                failure = channels.failure(error)
            except ValueError:  # The channel was closed.
                failure = channels.DROPPED
            self._end(exchange, failure)

        def start() -> None:
            exchange.rpc = self._channels.link(exchange.channel, iter(exchange.frames.get, None))
            reader = self._make_thread(read)
            reader.start()
            exchange.reader = reader

        exchange = self._exchange(address, ended)
        return self._begin(exchange, start)

    def is_connected(self, address: str) -> bool:
        return self._channels.is_connected(address)

    def redial(self, address: str) -> None:
        self._channels.redial(address)

    def _post_settlement(
        self,
        message: Message,
        action: Action,
        waiter: Waiter[None] | None,
        timeout: Duration | None,
    ) -> float:
        """Returns the settlement's deadline."""
        deadline = self.core.deadline(arguments.timeout_s(timeout)) if waiter else math.inf
        self.post(partial(self.core.settlements.settle, message, action, waiter, deadline))
        return deadline

    def _waits_for_caller(self) -> bool:
        """The driver waits for the current thread, which is one of its own or is in a fork."""
        return _served.get() is self or bool(forks.own_forks.get())

    def _make_thread(self, target: Callback) -> threading.Thread:
        def work() -> None:
            _served.set(self)
            logs.deferral.set(log_writer.submit)
            target()

        return threading.Thread(target=work, name="tenure", daemon=True)

    def _exchange(self, address: str, report: Callable[[Any], None]) -> _Exchange:
        forks.grpc_state.keep_running()
        return _Exchange(self._channels.borrow(address), report)

    def _begin(self, exchange: _Exchange, start: Callback) -> _Exchange:
        self._exchanges.add(exchange)
        try:
            start()
        except RuntimeError as error:  # No new thread can be had, as at interpreter exit.
            self._end(exchange, Failure(Fault.BROKEN, str(error)))
        return exchange

    def _end(self, exchange: _Exchange, outcome: object) -> None:
        self._inbox.put(partial(self._report, exchange, outcome))

    def _report(self, exchange: _Exchange, outcome: object) -> None:
        if exchange in self._exchanges:
            self._exchanges.remove(exchange)
            exchange.cancel()
            self._channels.give_back(exchange.channel)
            exchange.report(outcome)

    def _disconnect(self) -> None:
        exchanges = list(self._exchanges)
        for exchange in exchanges:
            self._report(exchange, channels.DROPPED)
        self._channels.close()
        for exchange in exchanges:
            if exchange.reader is not None:
                exchange.reader.join(_THREAD_EXIT_S)

    def _sit_out_forks(self) -> None:
        # A fork announces itself and then reads `offline`. This clears `offline` and then looks
        # for forks, so one of the two always sees the other.
        while forks.under_way and not self._stopped:
            self._disconnect()
            self.offline = True
            for over in forks.under_way.copy():
                over.wait()
            self.offline = False

    def _serve(self) -> None:
        self._sit_out_forks()
        due = math.inf
        while self._closing is None or not self._closing.done():
            try:
                due = self._turn(due)
            except Exception:
                # If this thread died, every caller would wait for ever.
                log.exception("the client's thread met an error")
                due = 0
        self._disconnect()
        self._stopped = True
        _drivers.discard(self)
        forks.drivers.discard(self)
        self._refuse_late_work()

    def _turn(self, due: float) -> float:
        self._current_turn = None
        try:
            first = self._inbox.get(timeout=min(max(due - self.now(), 0), _MAX_SLEEP_S))
        except queue.Empty:
            first = None
        self._current_turn = object()
        if first is not None:
            first()
            for _ in range(min(self._inbox.qsize(), _MAX_POSTS_PER_TURN)):
                self._inbox.get_nowait()()
        while hold_s := self.publish_delay.hold_s():  # Nothing is sent until the scheduler runs.
            with suppress(queue.Empty):
                self._inbox.get(timeout=hold_s)()
        return self.core.scheduler.run()

    def _refuse_late_work(self) -> None:
        """Run what was posted after the thread ended. The closed core fails it all at once."""
        with self._after_stop, suppress(queue.Empty):
            while True:
                self._inbox.get_nowait()()


def uncancellable_future() -> Future[None]:
    """A future that can still be set after a task that awaited it was cancelled."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


async def _await(future: Future[None] | None) -> None:
    if future is not None:
        await greenlets.wrap_future(future)


def _close(drivers: list[ThreadDriver]) -> None:
    for driver in drivers:
        driver.close_soon(HASTY_CLOSE_S)
    for driver in drivers:
        driver.join(HASTY_CLOSE_S)


@atexit.register
def _close_all() -> None:
    exiting.set()
    _close(list(_drivers))
    log_writer.flush(_THREAD_EXIT_S)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drivers.clear)
