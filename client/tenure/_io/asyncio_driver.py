"""Running a core on an asyncio event loop, over grpc.aio.

The core lives on the loop's thread, so callers enter it directly. Each gRPC call is an asyncio
task that reports to the core, and one loop timer stands for all of the core's. A driver belongs to
one loop and closes with it, even if the program never closes its client.
"""

import asyncio
import atexit
import contextvars
import gc
import math
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message as Proto

from tenure._core.core import HASTY_CLOSE_S, Core, Plan
from tenure._core.transport import Call, LinkCall, Reply, Rpc, Transport
from tenure._io import channels, forks, greenlets
from tenure._io.credentials import Credentials
from tenure._types.errors import TenureError
from tenure._types.failures import Failure
from tenure_proto import _fork_handlers
from tenure_proto.v1.link_pb2 import ClientFrame, ServerFrame

T = TypeVar("T")

_drivers: set["AsyncioDriver"] = set()
_first_pid: int | None = None
"""The process in which grpc.aio was first used."""
_closed_since_fork = False


class _LinkCall:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.reader: asyncio.Task[None]
        self._frames: deque[ClientFrame] = deque()
        self._loop = loop
        self._queued: asyncio.Future[None] = loop.create_future()
        """Done while there are frames to write."""

    def send(self, frame: ClientFrame) -> None:
        self._frames.append(frame)
        if not self._queued.done():
            self._queued.set_result(None)

    def cancel(self) -> None:
        self.reader.cancel()

    async def write(self, stream: Any) -> None:
        # The reading task gets the same error, and reports it.
        with suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.BaseError):
            while True:
                await self._queued
                while self._frames:
                    await stream.write(self._frames.popleft())
                self._queued = self._loop.create_future()


class AsyncioDriver:
    def __init__(self, make_core: Callable[[Transport], Core], credentials: Credentials) -> None:
        _check_grpc_aio_can_work()
        forks.grpc_state.prepare()
        _fork_handlers.decide()
        self.loop = asyncio.get_running_loop()
        self.now = time.monotonic
        self.closing: asyncio.Task[None] | None = None
        self.core = make_core(self)
        self._channels = channels.Channels[grpc.aio.Channel](
            grpc.aio, credentials, lambda channel: self._spawn(channel.close(None))
        )
        # Work done for all callers must not keep the context variables of the first.
        self._context = contextvars.Context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._shutdown_hook = self._close_with_loop()
        with suppress(StopIteration):
            self._shutdown_hook.asend(None).send(None)
        _drivers.difference_update([each for each in list(_drivers) if each.loop.is_closed()])
        _drivers.add(self)
        forks.channel_holders.add(self)

    async def run(self, plan: Plan[T]) -> T:
        task = self.core.start(plan)
        if task.done():
            return task.result()
        result: asyncio.Future[T] = self.loop.create_future()
        task.forward(result)
        try:
            return await result
        except asyncio.CancelledError:
            task.cancel()
            raise

    def close_soon(self, timeout_s: float) -> None:
        """Begin to close, from any thread."""
        with suppress(RuntimeError):  # The loop is closed already.
            self.loop.call_soon_threadsafe(self._begin_closing, timeout_s)

    async def close(self, timeout_s: float) -> None:
        await asyncio.shield(self._begin_closing(timeout_s))

    # The next five, with `now`, are the core's `Transport`.

    def wake(self) -> None:
        self.loop.call_soon(self._run_core, context=self._context)

    def call(
        self, address: str, rpc: Rpc[Reply], request: Proto, done: Callable[[Reply | Failure], None]
    ) -> Call:
        async def ask(channel: grpc.aio.Channel) -> None:
            done(await self._channels.call(channel, rpc, request))

        return self._use_channel(address, ask, done)

    def link(
        self, address: str, receive: Callable[[ServerFrame], None], ended: Callable[[Failure], None]
    ) -> LinkCall:
        async def read(channel: grpc.aio.Channel) -> None:
            stream = self._channels.link(channel)
            writer = self._spawn(call.write(stream))
            try:
                while isinstance(frame := await stream.read(), ServerFrame):
                    receive(frame)
            finally:
                writer.cancel()
                stream.cancel()

        call = _LinkCall(self.loop)
        call.reader = self._use_channel(address, read, ended)
        return call

    def is_connected(self, address: str) -> bool:
        return self._channels.is_connected(address)

    def redial(self, address: str) -> None:
        self._channels.redial(address)

    def _use_channel(
        self,
        address: str,
        use: Callable[[grpc.aio.Channel], Coroutine[Any, Any, None]],
        failed: Callable[[Failure], None],
    ) -> asyncio.Task[None]:
        """Run a call, and call `failed` however it ends. After a reply, the core ignores that."""

        failure = channels.DROPPED

        # A task that ended by raising would hold the gRPC call in a cycle, through its traceback.
        # That would keep a closed channel's socket open until the garbage collector came by.
        async def run() -> None:
            nonlocal failure
            failure = channels.LINK_ENDED
            try:
                await use(channel)
            except asyncio.CancelledError:
                failure = channels.DROPPED
            except grpc.RpcError as error:
                failure = channels.failure(error)

        def finish(task: asyncio.Task[None]) -> None:
            self._channels.give_back(channel)
            failed(failure)
            if not task.cancelled():
                task.result()

        channel = self._channels.borrow(address)
        task = self._spawn(run())
        task.add_done_callback(finish, context=self._context)
        return task

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # Not through the loop's task factory: an eager one would call back into the core.
        task = asyncio.Task(coroutine, loop=self.loop, name="tenure", context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _run_core(self) -> None:
        due = self.core.scheduler.run()
        if due < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = due
            # uvloop's timers count whole milliseconds, and would fire early again and again.
            self._timer = self.loop.call_later(max(due - self.now(), 0.001), self._timer_fired)

    def _timer_fired(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self._run_core()

    def _begin_closing(self, timeout_s: float) -> asyncio.Task[None]:
        # A loop that is ending cancels every task, this one too.
        if self.closing is None or self.closing.cancelled():
            self.closing = self.loop.create_task(self._close(timeout_s), name="tenure")
        return self.closing

    async def _close(self, timeout_s: float) -> None:
        global _closed_since_fork
        if not self.core.scheduler.closed:
            await self.run(lambda core: core.close(timeout_s))
        self._channels.close()
        if self._timer is not None:
            self._timer.cancel()
        while self._tasks:
            await asyncio.wait(self._tasks)
        await _await_last_events()
        _drivers.discard(self)
        forks.channel_holders.discard(self)
        _closed_since_fork = True
        with suppress(RuntimeError):  # The generator is running: it called this.
            await self._shutdown_hook.aclose()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """asyncio has no shutdown hook, but it finalizes async generators before a loop closes."""
        try:
            yield
        finally:
            # In a forked child the connections are the parent's.
            if self in _drivers and not self.loop.is_closed() and _first_pid == os.getpid():
                await self.close(HASTY_CLOSE_S)


async def _await_last_events() -> None:
    """Let the last events of cancelled calls arrive. gRPC logs an error if the loop is gone.

    All its events pass through one queue, so this waits for a later one: the closing of a
    channel that never connects.
    """
    async with grpc.aio.insecure_channel("127.0.0.1:0") as channel:
        closed = asyncio.ensure_future(channel.wait_for_state_change(channel.get_state()))
        await asyncio.sleep(0)
    await closed


def _check_grpc_aio_can_work() -> None:
    global _first_pid
    if greenlets.are_threads_patched():
        raise TenureError(
            "AsyncClient cannot work once gevent has patched threads, because grpc.aio needs a "
            "real one. Use tenure.Client."
        )
    if _first_pid is None:
        _first_pid = os.getpid()
    elif _first_pid != os.getpid():
        raise TenureError(
            "AsyncClient cannot work in a process that was forked after its parent had used one, "
            "because grpc.aio does not survive a fork. Use tenure.Client before forking, or "
            "start the child with the 'spawn' method."
        )


def _before_fork() -> None:
    """Free closed channels now. Freeing the last one in a forked child would crash grpc.aio."""
    global _closed_since_fork
    if _closed_since_fork:
        _closed_since_fork = False
        gc.collect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


@atexit.register
def _close_all() -> None:
    """Close what was used on a loop that nobody shut down."""
    if _first_pid == os.getpid():
        for driver in list(_drivers):
            if not driver.loop.is_closed() and not driver.loop.is_running():
                driver.loop.run_until_complete(driver.close(HASTY_CLOSE_S))
