"""Sending settlements, many to a command.

Every settlement of a message goes through `Settlements.settle`, whichever client, worker or thread
asked for it. First settlements with the same lease and action share one command. Anything else,
such as a second settlement of a message or an extension, gets a command of its own and closes the
shared ones, so the shard sees each message's settlements in the order they were made.

This module knows nothing of a lease's state. The window that holds a lease registers to be told
when one of its messages is settled.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from tenure._core.net.link import Links
from tenure._core.net.session import PendingCommand, Session
from tenure._core.promises import Waiter
from tenure._core.scheduler import log
from tenure._types import results
from tenure._types.errors import LeaseLost, TenureError
from tenure._types.failures import CLOSED
from tenure._types.records import Action, LeaseKey, Message
from tenure_proto.v1.commands_pb2 import EXTEND, Command, Outcome, Verb

_COMMAND_BYTES = 128
_RANGE_BYTES = 12


class _Caller(NamedTuple):
    waiter: Waiter[None]
    deadline: float
    offset: int


_new_caller = partial(tuple.__new__, _Caller)
"""Runs no Python code, unlike the constructor."""


class SettleCommand(PendingCommand[_Caller]):
    """One action on some offsets of one lease."""

    urgent = True

    def __init__(self, session: Session, lease: LeaseKey, action: Action) -> None:
        super().__init__(session)
        self.lease = lease
        self.action = action
        self.unawaited: list[int] = []
        """The offsets that no caller waits for. They have no deadline."""
        self.applied = False
        self.lost: dict[int, results.State | None] = {}
        """The offsets that the lease turned out not to hold, and where each record is instead."""

    def describe(self) -> str:
        return f"the {self._verb()} on {self.lease.stream!r}, shard {self.lease.shard},"

    def weight(self) -> tuple[int, int]:
        items = len(self.unawaited) + len(self.callers)
        return items, _COMMAND_BYTES + len(self.action.reason.encode()) + _RANGE_BYTES * items

    def encode(self, command: Command) -> bool:
        settle, action = command.settle, self.action
        settle.lease, settle.verb = self.lease.id, action.verb
        settle.duration_ms, settle.reason = action.duration_ms, action.reason
        # Cancelled callers count too, or their records would stay leased until they expire.
        settle.ranges.extend(_ranges({*self.unawaited, *[each.offset for each in self.callers]}))
        return True

    def answered(self, outcome: Outcome) -> None:
        self.applied = True
        lost = self.lost
        for run in outcome.settled.lost:
            offsets = range(run.first_offset, run.first_offset + run.count)
            lost.update(dict.fromkeys(offsets, results.state(run.state)))
        for caller in self.take():
            if caller.waiter.done():
                continue
            if caller.offset in lost:
                caller.waiter.set_exception(self._lease_lost(caller.offset))
            else:
                caller.waiter.set_result(None)
        if lost and (unreported := [offset for offset in self.unawaited if offset in lost]):
            self._log(len(unreported), self._lease_lost(unreported[0]))

    def fail(self, error: TenureError) -> None:
        super().fail(error)
        if self.unawaited and self.action.verb != EXTEND:
            self._log(len(self.unawaited), error)

    def abandoned(self) -> None:
        if not self.unawaited:
            super().abandoned()

    def _lease_lost(self, offset: int) -> LeaseLost:
        state, lease = self.lost[offset], self.lease
        now = f"the record is {state.title()}" if state else "its group is gone"
        error = LeaseLost(
            f"the lease on offset {offset} of {lease.stream!r}, shard {lease.shard}, is lost: {now}"
        )
        error.state = state
        return error

    def _verb(self) -> str:
        return Verb.Name(self.action.verb).lower()

    def _log(self, messages: int, error: TenureError) -> None:
        log.warning("could not %s %d message(s): %s", self._verb(), messages, error)


def _ranges(distinct: set[int]) -> list[int]:
    """Run-length encode offsets as first, count, first, count..."""
    offsets = sorted(distinct)
    if offsets[-1] - offsets[0] + 1 == len(offsets):
        return [offsets[0], len(offsets)]
    ranges: list[int] = []
    for offset in offsets:
        if ranges and ranges[-2] + ranges[-1] == offset:
            ranges[-1] += 1
        else:
            ranges += (offset, 1)
    return ranges


class _ErrorLogger:
    """The waiter for a settlement that nobody waits for."""

    def done(self) -> bool:
        return False

    def set_result(self, result: None) -> None:
        pass

    def set_exception(self, error: BaseException) -> None:
        log.warning("an unconfirmed settlement failed: %s", error)


class Settlements:
    def __init__(self, links: Links, timeout_s: float) -> None:
        self.listeners: dict[LeaseKey, Callable[[SettleCommand, int], None]] = {}
        """For each lease that a window holds, what to call with a settled offset's command."""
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
            command.add(_new_caller((waiter, deadline, offset)))
        if listener := self.listeners.get(lease):
            listener(command, offset)

    def settle_offsets(
        self, lease: LeaseKey, action: Action, offsets: Iterable[int]
    ) -> SettleCommand:
        """Queue a command of its own, which no later settlement overtakes. Tells no listener."""
        self._shared.clear()
        command = self._submit(lease, action)
        command.unawaited.extend(offsets)
        return command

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
