"""The inside of a handler's process. It has no connection: its parent settles for it."""

import _thread
import contextvars
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from tenure._core.logs import Logger
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import LeaseLost
from tenure._types.records import Action, Message, Origin
from tenure._worker import handler_forks, logs
from tenure._worker.handlers import HandlerFunction, trace_of
from tenure._worker.runners.invoke import call_plain


class SettleRequest(NamedTuple):
    """A settlement that the handler asks for. The answer is an error or None."""

    action: Action
    confirm: bool
    timeout_s: float | None


class PackedMessage(NamedTuple):
    """A message on its way to a child."""

    origin: Origin
    payload: bytes


def pack(message: Message) -> PackedMessage:
    whole = message._origin
    origin = Origin(whole.stream, whole.shard, message.offset, whole.published_at_ms)
    origin.keys, origin.ids = [message.key or ""], [message.id or ""]
    origin.headers, origin.attempts = [message._cell(whole.headers) or ()], whole.attempts
    origin.lease, origin.age_ms, origin.priorities = whole.lease, whole.age_ms, [message.priority]
    return PackedMessage(origin, message.payload)


class PackedFunction:
    """It arrives in the child as bytes, so that the child chooses when to import the handler."""

    def __init__(self, function: HandlerFunction) -> None:
        self._function = function

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        # Not sooner: a lock or a queue in the handler can be pickled only while a child starts.
        return bytes, (bytes(ForkingPickler.dumps(self._function)),)


class _Parent:
    def __init__(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe = pipe
        self._pipe_lock = threading.Lock()
        self._message: Message | None = None

    def serve(self, function: HandlerFunction, group: str) -> None:
        self._pipe.send(None)
        while True:
            self._message = message = self._unpack(self._pipe.recv())
            failure = contextvars.copy_context().run(call_plain, function, group, message)
            # What the handler printed would be lost if a later job got this process killed.
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
            with self._pipe_lock:
                self._message = None
                self._pipe.send(
                    failure and replace(failure, error=None, trace=trace_of(failure.error))
                )

    def _unpack(self, packed: PackedMessage) -> Message:
        origin = packed.origin
        origin.settle = self._settle
        return Message(origin, origin.first_offset, packed.payload)

    def _settle(
        self, message: Message, action: Action, confirm: bool, timeout: Duration | None
    ) -> None:
        with self._pipe_lock:
            if message is not self._message:
                raise LeaseLost("the message was settled when its handler returned")
            self._pipe.send(SettleRequest(action, confirm, arguments.timeout_s(timeout)))
            if (error := self._pipe.recv()) is not None:
                raise error


def serve(packed: bytes, group: str, pipe: "Connection[Any, Any]", readable_logs: bool) -> None:
    if hasattr(os, "setsid"):
        os.setsid()
    # Unknown to `threading`: gevent cannot patch a module in mid-import if it sees a second thread.
    _thread.start_new_thread(_die_with_parent, ())
    # This imports the handler's module, which may never return. The bytes are the parent's own.
    function = pickle.loads(packed)
    # A service manager may signal every process, but only the parent may cut a job short.
    handler_forks.keep_from_children(_ignore)
    for number in handler_forks.STOP_SIGNALS:
        signal.signal(number, _ignore)
    Logger.overrule_disabled = True
    if readable_logs:
        logs.configure()
    with suppress(EOFError, ConnectionError):
        _Parent(pipe).serve(function, group)


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, a handler does not pass to the programs that a job runs."""


def _die_with_parent() -> None:
    """Nobody renews an orphan's lease, so its job would run beside its own retry."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
