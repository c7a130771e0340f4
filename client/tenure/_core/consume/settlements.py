"""Sending settlements, many to a command.

Every settlement of a message goes through `Settlements.settle`, whichever client, worker or thread
asked for it. First settlements with the same lease and action share one command. Anything else,
such as a second settlement of a message or an extension, gets a command of its own and closes the
shared ones, so the shard sees each message's settlements in the order they were made. A completion
with a result or a hand-on is passed to `completions`. A caller who has only the tokens of many
records, and no messages, uses `settle_bulk`.

This module knows nothing of a lease's state. The window that holds a lease registers to be told
when one of its messages is settled.
"""

import math
from collections.abc import Iterable

from tenure._core.consume.completions import Completions, LeaseListener
from tenure._core.consume.settle_command import BulkSettleCommand, SettleCommand, new_caller
from tenure._core.logs import log
from tenure._core.net.link import Links
from tenure._core.net.routes import Routes
from tenure._core.promises import Waiter
from tenure._types.errors import LeaseLost
from tenure._types.failures import CLOSED
from tenure._types.records import Action, LeaseKey, Message
from tenure_proto.v1.commands_pb2 import EXTEND


class _ErrorLogger:
    """The waiter for a settlement that nobody waits for."""

    def done(self) -> bool:
        return False

    def set_result(self, result: None) -> None:
        pass

    def set_exception(self, error: BaseException) -> None:
        log.warning("an unconfirmed settlement failed: %s", error)


class Settlements:
    def __init__(self, links: Links, routes: Routes, timeout_s: float) -> None:
        self.listeners: dict[LeaseKey, LeaseListener] = {}
        """One for each lease that a window holds."""
        self.completions = Completions(links, routes, self.listeners)
        self._scheduler = links.cluster.scheduler
        self._links = links
        self._timeout_s = timeout_s
        self._shared: dict[tuple[LeaseKey, Action], SettleCommand] = {}

    def settle(
        self,
        message: Message,
        action: Action,
        waiter: Waiter[None] | None = None,
        deadline: float = math.inf,
    ) -> None:
        """Queue one message's settlement. Without a waiter, a failure is logged."""
        lease, offset = message._origin.lease, message.offset
        if self._scheduler.closed:
            (waiter or _ErrorLogger()).set_exception(CLOSED.error())
            return
        if action.completion is not None:
            if waiter is None:
                deadline = self._scheduler.now() + self._timeout_s
            self.completions.complete(message, action.completion, waiter, deadline)
            return
        if message._settled or action.verb == EXTEND:
            command = self.settle_offsets(lease, action, ())
            if waiter is None:
                # A program can make any number of these, so they must time out to stay bounded.
                waiter, deadline = _ErrorLogger(), self._scheduler.now() + self._timeout_s
        else:
            message._settled = True
            shared = self._shared.get((lease, action))
            command = self._share(lease, action) if shared is None or shared.sent else shared
        if waiter is None:
            command.unawaited.append(offset)
        else:
            command.add(new_caller((waiter, deadline, offset)))
        if listener := self.listeners.get(lease):
            listener.settled(command, offset)

    def settle_offsets(
        self, lease: LeaseKey, action: Action, offsets: Iterable[int]
    ) -> SettleCommand:
        """Queue a command of its own, which no later settlement overtakes. Tells no listener."""
        self.stop_sharing()
        command = self._submit(lease, action)
        command.unawaited.extend(offsets)
        return command

    def settle_bulk(
        self,
        lease: LeaseKey,
        action: Action,
        offsets: set[int],
        waiter: Waiter[dict[int, LeaseLost]],
        deadline: float,
    ) -> None:
        """As `settle_offsets`, for a waiter that gets the error of each offset that was lost."""
        if self._scheduler.closed:
            waiter.set_exception(CLOSED.error())
            return
        self.stop_sharing()
        command = BulkSettleCommand(self._links[lease.shard].session, lease, action, offsets)
        command.answer_to(waiter, deadline)
        command.session.submit(command)

    def stop_sharing(self) -> None:
        """Let no later settlement join a command that is queued already."""
        self._shared.clear()
        self.completions.stop_sharing()

    def _share(self, lease: LeaseKey, action: Action) -> SettleCommand:
        def unshare() -> None:
            if self._shared.get((lease, action)) is command:
                del self._shared[lease, action]

        command = self._shared[lease, action] = self._submit(lease, action)
        command.on_finish.append(unshare)
        return command

    def _submit(self, lease: LeaseKey, action: Action) -> SettleCommand:
        command = SettleCommand(self._links[lease.shard].session, lease, action)
        command.session.submit(command)
        return command
