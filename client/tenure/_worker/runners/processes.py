"""Running a plain handler in child processes.

Each slot has a thread here and a child process, joined by a pipe. The thread sends a message,
carries out the settlements that the handler asks for, and receives the result. A job is interrupted
by killing its child, which is replaced before the slot's next job.
"""

import atexit
import contextvars
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from tenure._types.errors import TenureError
from tenure._types.records import Message
from tenure._worker import logs
from tenure._worker.handlers import FailedAttempt, Handler, describe, log
from tenure._worker.runners import child
from tenure._worker.runners.threads import Threads
from tenure._worker.slots import Invocation, Slots

_EXIT_S = 1.0
_START_TRIES = 3
_MIN_IMPORT_S, _MAX_IMPORT_S = 60.0, 600.0
"""Within these bounds, a child may take as long to import the handler as a job may take."""
_LIVENESS_CHECK_S = 0.5
"""A child's pipe outlives it if a process that it forked has inherited the other end."""

_reaping = threading.Lock()
"""Starting a process reaps all that have exited, and would race with reading an exit status."""


class Child:
    def __init__(self, handler: Handler) -> None:
        # gRPC does not survive a fork, and neither do most of a handler's own connections.
        spawning = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawning.Pipe()
        if os.name == "posix":
            # The pipe is a pair of sockets, which gevent makes non-blocking.
            for end in (self._pipe, theirs):
                os.set_blocking(end.fileno(), True)
        self._process = spawning.Process(
            target=child.serve,
            args=(
                child.PackedFunction(handler.function),
                handler.group,
                theirs,
                logs.are_configured(),
            ),
            name=f"tenure-{handler.name}",
        )
        self._killed = False
        self._killing = threading.Lock()
        with theirs, _reaping:
            self._process.start()

    def await_ready(self, limit_s: float, unwanted: Callable[[], bool]) -> None:
        deadline = time.monotonic() + limit_s
        try:
            while not self._pipe.poll(_LIVENESS_CHECK_S) and self._is_alive():
                if unwanted():
                    self.kill()
                elif time.monotonic() > deadline:
                    self.kill()
                    self.stop()
                    raise TenureError(f"it had not imported the handler after {limit_s:g} s")
            self._receive()
        except (EOFError, OSError):
            raise TenureError(f"it {self.stop()} while importing the handler") from None

    def is_usable(self) -> bool:
        with self._killing:
            return not self._killed and self._is_alive()

    def run(self, message: Message) -> FailedAttempt | None:
        try:
            self._pipe.send(child.pack(message))
            while isinstance(reply := self._receive(), child.SettleRequest):
                self._pipe.send(_carry_out(reply, message))
        except (EOFError, OSError):
            return FailedAttempt(f"the handler's process {self.stop()}")
        assert isinstance(reply, FailedAttempt | None)
        return reply

    def interrupt(self, invocation: Invocation) -> None:
        # Under the lock, or the slot could go on to its next job in a process about to die.
        with self._killing:
            if not invocation.ended:
                self.kill()

    def kill(self) -> None:
        """Kill it along with whatever it has started."""
        self._killed = True
        with _reaping:
            if self._process.pid and self._process.is_alive():
                if hasattr(os, "killpg"):
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(self._process.pid, signal.SIGKILL)
                self._process.kill()

    def stop(self) -> str:
        """Let it exit, and kill it if it does not. Returns how it ended, in words."""
        self._pipe.close()
        if not wait([self._process.sentinel], _EXIT_S):
            self.kill()
        elif self._process.pid and hasattr(os, "killpg"):
            # Kill what a crashed job had started, or that would keep running beside the retry.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._killed = True
        with _reaping:
            self._process.join(_EXIT_S)
            status = self._process.exitcode
        if status is None:
            self.kill()
            return "stopped answering"
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _is_alive(self) -> bool:
        with _reaping:
            return self._process.is_alive()

    def _receive(self) -> Any:
        while not self._pipe.poll(_LIVENESS_CHECK_S):
            if not self._is_alive() and not self._pipe.poll():
                raise EOFError
        return self._pipe.recv()


class Processes(Threads):
    can_interrupt = True

    def __init__(self, context: contextvars.Context, slots: Slots) -> None:
        super().__init__(context, slots)
        # A program that exits without stopping its worker would wait for the children for ever.
        atexit.register(slots.close_soon)

    def close(self) -> None:
        atexit.unregister(self._slots.close_soon)
        super().close()

    def _work(self) -> None:
        slots, process = self._slots, None
        try:
            while self._await_message():
                # The job begins only now, so a slow import uses up none of its time limit.
                process = self._usable(process)
                if invocation := slots.begin(process.interrupt):
                    slots.end(invocation, process.run(invocation.message))
        except Exception as error:
            why = error if isinstance(error, TenureError) else describe(error)
            name = slots.handler.name
            slots.abort(TenureError(f"cannot start a process for {name}: {why}"))
        finally:
            if process is not None:
                process.stop()

    def _usable(self, process: Child | None) -> Child:
        if process is not None:
            if process.is_usable():
                return process
            process.stop()
        for _ in range(_START_TRIES - 1):
            try:
                return self._start()
            except TenureError as error:
                if self._slots.receiver.stopped.done():
                    raise
                log.warning("replacing a process of %s: %s", self._slots.handler.name, error)
        return self._start()

    def _start(self) -> Child:
        handler = self._slots.handler
        limit_s = min(max(handler.timeout_s, _MIN_IMPORT_S), _MAX_IMPORT_S)
        process = Child(handler)
        process.await_ready(limit_s, lambda: self._closed)
        return process


def _carry_out(request: child.SettleRequest, message: Message) -> Exception | None:
    try:
        message._origin.settle(message, request.action, request.confirm, request.timeout_s)
    except TenureError as error:
        return error
    return None
