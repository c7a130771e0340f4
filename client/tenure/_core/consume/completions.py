"""Sending the completions that have a result or a hand-on.

Those of one lease that publish to the same streams share a command. Unlike a plain settlement it
can be refused, as when a stream is full, and then none of it has happened. So:

- If the shard's leader lacks a stream, that is looked up or created, and all are sent anew. They
  wait outside the session meanwhile, so a later settlement of the same message overtakes them.
- After any other refusal of a shared command each is sent alone, and gets an answer of its own.
- A caller who is told that nothing happened has the message back, to settle it some other way.

A failure that reaches no caller is logged, and its message stays settled until the lease lapses.
Otherwise a worker would complete it, without its records, when the handler returns.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tenure._core.consume.complete_command import CompleteCommand
from tenure._core.consume.settle_command import SettleCaller, SettleCommand
from tenure._core.logs import log
from tenure._core.net.link import Links
from tenure._core.net.routes import STALE_PAUSE_S, Routes
from tenure._core.net.rules import JOB_CONTROL, require_job_control
from tenure._core.promises import Callback, Promise, Waiter
from tenure._types.errors import LeaseLost, OutcomeUnknown, TenureError
from tenure._types.failures import CLOSED, Failure
from tenure._types.outgoing import Completion
from tenure._types.records import LeaseKey, Message
from tenure_proto.v1.refusal_pb2 import Refusal


class LeaseListener(NamedTuple):
    """How the window that holds a lease is told of its offsets."""

    settled: Callable[[SettleCommand, int], None]
    """An offset has joined a command."""
    returned: Callable[[int], None]
    """An offset's completion was refused, and user code has the message back."""


class _CompletionWaiter(NamedTuple):
    """The waiter for one completion, which goes ahead even if its caller has left."""

    caller: Waiter[None] | None
    unsettle: Callback | None
    """Lets user code settle the message again. None if it had been settled before this."""

    def done(self) -> bool:
        return False

    def set_result(self, result: None) -> None:
        if self.caller is not None and not self.caller.done():
            self.caller.set_result(None)

    def set_exception(self, error: BaseException) -> None:
        if self.caller is None or self.caller.done():
            log.warning("an unconfirmed settlement failed: %s", error)
            return
        if self.unsettle is not None and not isinstance(error, LeaseLost | OutcomeUnknown):
            self.unsettle()
        self.caller.set_exception(error)


class Completions:
    def __init__(
        self, links: Links, routes: Routes, listeners: dict[LeaseKey, LeaseListener]
    ) -> None:
        self.preparing: dict[CompleteCommand, Promise[None]] = {}
        """The commands that wait outside their sessions."""
        self._links = links
        self._routes = routes
        self._listeners = listeners
        self._cluster = links.cluster
        self._scheduler = links.cluster.scheduler
        self._shared: dict[tuple[LeaseKey, tuple[str, ...]], CompleteCommand] = {}
        """By lease, and the streams that they publish to."""

    def complete(
        self, message: Message, completion: Completion, waiter: Waiter[None] | None, deadline: float
    ) -> None:
        lease, is_first = message._origin.lease, not message._settled
        message._settled = True
        unsettle = partial(self._unsettle, message) if is_first else None
        caller = SettleCaller(_CompletionWaiter(waiter, unsettle), deadline, message.offset)
        key = lease, tuple(completion.items)
        shared = self._shared.get(key)
        if is_first and shared is not None and shared.has_room_for(completion):
            self._join(shared, caller, completion)
            return
        command = self._command(*key, [(caller, completion)])
        if self._cluster.rules < JOB_CONTROL:
            self._prepare_soon(command)
            return
        command.submit()
        if is_first:
            self._shared[key] = command
            command.on_finish.append(partial(self._unshare, command))

    def stop_sharing(self) -> None:
        """Let no later completion join a command that is queued already."""
        self._shared.clear()

    def close(self) -> None:
        for command in list(self.preparing):
            command.fail(CLOSED.error())

    def _command(
        self,
        lease: LeaseKey,
        streams: tuple[str, ...],
        parts: Sequence[tuple[SettleCaller, Completion]],
    ) -> CompleteCommand:
        command = CompleteCommand(self._links[lease.shard].session, lease, streams, self._refused)
        for caller, completion in parts:
            self._join(command, caller, completion)
        return command

    def _join(self, command: CompleteCommand, caller: SettleCaller, completion: Completion) -> None:
        command.join(caller, completion)
        if listener := self._listeners.get(command.lease):
            listener.settled(command, caller.offset)

    def _unshare(self, command: CompleteCommand) -> None:
        if self._shared.get((command.lease, command.streams)) is command:
            del self._shared[command.lease, command.streams]

    def _unsettle(self, message: Message) -> None:
        message._settled = False
        if listener := self._listeners.get(message._origin.lease):
            listener.returned(message.offset)

    def _refused(self, refused: CompleteCommand, failure: Failure) -> None:
        anew = partial(self._command, refused.lease, refused.streams)
        if failure.reason in (Refusal.NOT_FOUND, Refusal.BUSY) and refused.awaited():
            command = anew(list(refused.split()))
            command.lookups = refused.lookups + 1
            self._prepare_soon(command)
        elif len(refused.callers) > 1:
            for part in refused.split():
                anew([part]).submit()
        else:
            refused.fail(failure.error())

    def _prepare_soon(self, command: CompleteCommand) -> None:
        def begin() -> None:
            self._scheduler.background(self._prepare(command)).forward(prepared)

        prepared = self.preparing[command] = Promise()
        prepared.then(lambda: self.preparing.pop(command))
        self._scheduler.soon(begin)

    async def _prepare(self, command: CompleteCommand) -> None:
        """See that the cluster has the rules and the streams for a command, and then submit it."""
        deadline = max((caller.deadline for caller in command.callers), default=0)
        try:
            await require_job_control(self._cluster, "a result or a hand-on", deadline)
            for stream in command.streams if command.lookups else ():
                await self._routes.resolve(stream, "", deadline, create=True, fresh=True)
            if command.lookups > 1:
                await self._scheduler.wait(until=self._scheduler.now() + STALE_PAUSE_S)
        except TenureError as error:
            command.fail(error)
        if command.callers:
            command.submit()
        else:
            command.finish()
