"""The inside of a handler's process. It has no connection: its parent settles for it."""

import _thread
import asyncio
import contextvars
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from tenure._api.options import shared_address_book
from tenure._core.logs import Logger
from tenure._core.net.address_book import Listing
from tenure._types import addresses, arguments
from tenure._types.arguments import Duration
from tenure._types.errors import LeaseLost, TenureError
from tenure._types.records import Action, Message, Origin
from tenure._worker import handler_forks, logs
from tenure._worker.current import guard_hand_ons
from tenure._worker.failures import FailedAttempt
from tenure._worker.hooks import Hooks
from tenure._worker.runners.invoke import Invoker


class SettleRequest(NamedTuple):
    """A settlement that the handler asks for. The answer is an error or None."""

    position: int
    """The message's place in its batch."""
    action: Action
    confirm: bool
    timeout_s: float | None


class PackedMessage(NamedTuple):
    """A message on its way to a child."""

    origin: Origin
    payload: bytes


def pack(message: Message) -> PackedMessage:
    """Give the message an origin of its own, so that the rest of its batch is not pickled too."""
    whole = message._origin
    origin = Origin(whole.stream, whole.shard, message.offset, whole.published_at_ms)
    origin.keys, origin.ids = [message.key or ""], [message.id or ""]
    origin.headers, origin.attempts = [message._cell(whole.headers) or ()], whole.attempts
    origin.lease, origin.age_ms, origin.priorities = whole.lease, whole.age_ms, [message.priority]
    return PackedMessage(origin, message.payload)


class Program(NamedTuple):
    """The user's code that a child runs."""

    invoker: Invoker
    hooks: Hooks


class PackedProgram:
    """It arrives in the child as bytes, so that the child chooses when to import the handler."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        # Not sooner: a lock or a queue in the handler can be pickled only while a child starts.
        return bytes, (bytes(ForkingPickler.dumps(self._program)),)


class _Parent:
    """The parent process, as the child sees it: it sends the jobs, and settles their messages."""

    def __init__(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe = pipe
        self._pipe_lock = threading.Lock()
        self._messages: list[Message] = []

    def serve(self, invoker: Invoker) -> None:
        self._pipe.send(None)
        while True:
            self._messages = [self._unpack(*each) for each in enumerate(self._pipe.recv())]
            outcome = contextvars.copy_context().run(invoker.call_plain, self._messages)
            if isinstance(outcome, FailedAttempt) and outcome.error is not None:
                # An exception loses its traceback when it is pickled, if it can be pickled at all.
                text = "".join(traceback.format_exception(outcome.error)).rstrip()
                outcome = replace(outcome, error=None, child_traceback=text)
            # What the handler printed would be lost if a later job got this process killed.
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
            with self._pipe_lock:
                self._messages = []
                self._pipe.send(outcome)

    def _unpack(self, position: int, packed: PackedMessage) -> Message:
        origin = packed.origin
        origin.settle = guard_hand_ons(partial(self._settle, position))
        return Message(origin, origin.first_offset, packed.payload)

    def _settle(
        self,
        position: int,
        message: Message,
        action: Action,
        confirm: bool,
        timeout: Duration | None,
    ) -> None:
        with self._pipe_lock:
            if position >= len(self._messages) or message is not self._messages[position]:
                raise LeaseLost("the message was settled when its handler returned")
            self._pipe.send(SettleRequest(position, action, confirm, arguments.timeout_s(timeout)))
            if (error := self._pipe.recv()) is not None:
                raise error


def serve(
    packed: bytes,
    pipe: "Connection[Any, Any]",
    readable_logs: bool,
    override: addresses.Override | None,
    listings: dict[tuple[str, ...], Listing],
) -> None:
    """A child's main function. It first sends None when it is ready, or a start-up hook's error."""
    shared_address_book.update(listings)
    if hasattr(os, "setsid"):
        os.setsid()
    # Not a `threading.Thread`: if gevent sees a second thread, it cannot patch during an import.
    _thread.start_new_thread(_die_with_parent, ())
    addresses.set_override(override)
    # This imports the handler's module, which may never return. The bytes are the parent's own.
    program: Program = pickle.loads(packed)
    # A service manager may signal every process, but only the parent may cut a job short.
    handler_forks.reset_in_children(_ignore)
    for number in handler_forks.STOP_SIGNALS:
        signal.signal(number, _ignore)
    Logger.overrule_disabled = True
    if readable_logs:
        logs.configure()
    # The loop is made for the first async hook, if there is one, and serves the others too.
    with closing(asyncio.Runner()) as loop:
        try:
            contextvars.copy_context().run(program.hooks.start_up, loop.run)
        except TenureError as error:
            pipe.send(error)
            return
        with suppress(EOFError, ConnectionError):
            _Parent(pipe).serve(program.invoker)
        program.hooks.shut_down(loop.run)


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, this is not inherited by the programs that a job runs."""


def _die_with_parent() -> None:
    """Nobody renews an orphan's lease, so its job would run beside its own retry."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
