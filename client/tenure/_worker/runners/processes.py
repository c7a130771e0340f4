"""Running a plain handler in child processes.

Each slot has a thread here and a child process, joined by a pipe. The thread sends the messages,
carries out the settlements that the handler asks for, and receives the outcome. A job is
interrupted by killing its child. A child that has run `max_jobs` is told to exit, by closing its
pipe. Either is replaced before the slot's next job.
"""

import atexit
import contextvars
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from tenure._api.options import shared_address_book
from tenure._types import addresses
from tenure._types.errors import TenureError
from tenure._types.records import Message
from tenure._worker import logs
from tenure._worker.failures import FailedAttempt, Outcome, describe
from tenure._worker.hooks import SHUTDOWN_S, Hooks
from tenure._worker.logs import log
from tenure._worker.runners import child
from tenure._worker.runners.threads import Threads
from tenure._worker.slots import Invocation, Slots

_EXIT_S = 1.0
_START_TRIES = 3
_MIN_IMPORT_S, _MAX_IMPORT_S = 60.0, 600.0
"""Within these bounds, a child may take as long to import the handler as a job may take."""
_LIVENESS_CHECK_S = 0.5
"""How often to check that a child lives. Its pipe stays open if a process that it forked has it."""

_reaping = threading.Lock()
"""Starting a process reaps all that have exited, and would race with reading an exit status."""


class Child:
    def __init__(self, name: str, program: child.Program) -> None:
        self.jobs = 0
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
                child.PackedProgram(program),
                theirs,
                logs.are_configured(),
                addresses.override(),
                shared_address_book.copy(),
            ),
            name=f"tenure-{name}",
        )
        self._shutdown_s = SHUTDOWN_S if program.hooks.on_shutdown else _EXIT_S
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
            hooks_error = self._receive()
        except (EOFError, OSError):
            raise TenureError(f"it {self.stop()} while importing the handler") from None
        if hooks_error is not None:
            self.stop()
            raise hooks_error

    def is_usable(self) -> bool:
        with self._killing:
            return not self._killed and self._is_alive()

    def run(self, messages: list[Message]) -> Outcome:
        self.jobs += len(messages)
        try:
            self._pipe.send(list(map(child.pack, messages)))
            while isinstance(reply := self._receive(), child.SettleRequest):
                self._pipe.send(_carry_out(reply, messages[reply.position]))
        except (EOFError, OSError):
            return FailedAttempt(f"the handler's process {self.stop()}")
        assert isinstance(reply, Outcome)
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
            if self._process.is_alive():
                self._kill_process_group()
                self._process.kill()

    def retire(self) -> None:
        """Stop it between jobs, which gives it time for its shutdown hooks."""
        self.stop(self._shutdown_s if self.is_usable() else _EXIT_S)

    def stop(self, patience_s: float = _EXIT_S) -> str:
        """Let it exit, and kill it if it does not. Returns how it ended, in words."""
        self._pipe.close()
        if not wait([self._process.sentinel], patience_s):
            self.kill()
        else:
            # Kill what a crashed job had started, or that would keep running beside the retry.
            self._kill_process_group()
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

    def _kill_process_group(self) -> None:
        if self._process.pid and hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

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

    def __init__(self, context: contextvars.Context, hooks: Hooks, slots: Slots) -> None:
        super().__init__(context, hooks, slots)
        self._program = child.Program(self._invoker, hooks)
        self._children: set[Child] = set()
        """It includes those that are still starting, since they may yet run their hooks."""
        # A program that exits without stopping its worker would wait for the children for ever.
        atexit.register(slots.close_soon)

    def close(self) -> None:
        atexit.unregister(self._slots.close_soon)
        super().close()

    def is_shutting_down(self) -> bool:
        return bool(self._program.hooks.on_shutdown and self._children)

    def _work(self) -> None:
        slots, process = self._slots, None
        max_jobs = slots.handler.max_jobs or math.inf
        try:
            while self._await_message():
                while slots.waiting:
                    # The job begins only now, so a slow import uses up none of its time limit.
                    process = self._usable(process)
                    if (invocation := slots.begin(process.interrupt)) is None:
                        break
                    slots.end(invocation, process.run(invocation.messages))
                    if process.jobs >= max_jobs:
                        self._retire(process)
                        process = None
        except Exception as error:
            why = error if isinstance(error, TenureError) else describe(error)
            name = slots.handler.name
            slots.abort(TenureError(f"cannot start a process for {name}: {why}"))
        finally:
            if process is not None:
                self._retire(process)

    def _retire(self, process: Child) -> None:
        if process in self._children:
            process.retire()
            self._forget(process)

    def _forget(self, process: Child) -> None:
        self._children.remove(process)
        self._slots.report_change()

    def _usable(self, process: Child | None) -> Child:
        if process is not None:
            if process.is_usable():
                return process
            self._retire(process)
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
        process = Child(handler.name, self._program)
        self._children.add(process)
        try:
            process.await_ready(limit_s, lambda: self._closed)
        except TenureError:
            self._forget(process)
            raise
        return process


def _carry_out(request: child.SettleRequest, message: Message) -> Exception | None:
    try:
        message._origin.settle(message, request.action, request.confirm, request.timeout_s)
    except TenureError as error:
        return error
    return None
