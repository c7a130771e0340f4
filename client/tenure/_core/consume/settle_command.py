"""One Settle command: an action on some offsets of one lease, and the callers who wait for it."""

from functools import partial
from typing import Any, NamedTuple

from tenure._core.logs import log
from tenure._core.net.session import PendingCommand, Session
from tenure._core.promises import Waiter
from tenure._types import replies
from tenure._types.errors import LeaseLost, TenureError
from tenure._types.records import Action, LeaseKey
from tenure._types.results import State
from tenure_proto.v1.commands_pb2 import EXTEND, Command, Outcome, Verb

_COMMAND_BYTES = 128
_RANGE_BYTES = 12


class SettleCaller(NamedTuple):
    waiter: Waiter[Any]
    deadline: float
    offset: int


new_caller = partial(tuple.__new__, SettleCaller)
"""Runs no Python code, unlike the constructor."""


class SettleCommand(PendingCommand[SettleCaller]):
    urgent = True

    def __init__(self, session: Session, lease: LeaseKey, action: Action) -> None:
        super().__init__(session)
        self.lease = lease
        self.action = action
        self.unawaited: list[int] = []
        """The offsets that no caller waits for. They have no deadline."""
        self.applied = False
        self.lost: dict[int, State | None] = {}
        """The offsets that the lease turned out not to hold, and where each record is instead."""

    def describe(self) -> str:
        return f"the {self._verb()} on {self.lease.describe()}"

    def weight(self) -> tuple[int, int]:
        items = self._count()
        text_bytes = len((self.action.reason + self.action.traceback).encode())
        return items, _COMMAND_BYTES + text_bytes + _RANGE_BYTES * items

    def encode(self, command: Command) -> bool:
        settle, action = command.settle, self.action
        settle.lease, settle.verb = self.lease.id, action.verb
        settle.duration_ms, settle.reason = action.duration_ms, action.reason
        settle.traceback = action.traceback
        settle.ranges.extend(_ranges(self._offsets()))
        return True

    def answered(self, outcome: Outcome) -> None:
        lost = self._note_lost(outcome)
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

    def _count(self) -> int:
        return len(self.unawaited) + len(self.callers)

    def _offsets(self) -> set[int]:
        # Cancelled callers count too, or their records would stay leased until they expire.
        return {*self.unawaited, *[each.offset for each in self.callers]}

    def _note_lost(self, outcome: Outcome) -> dict[int, State | None]:
        self.applied = True
        for run in outcome.settled.lost:
            offsets = range(run.first_offset, run.first_offset + run.count)
            self.lost.update(dict.fromkeys(offsets, replies.state(run.state)))
        return self.lost

    def _lease_lost(self, offset: int) -> LeaseLost:
        state, lease = self.lost[offset], self.lease
        now = f"the record is {state.title()}" if state else "its group is gone"
        error = LeaseLost(f"the lease on offset {offset} of {lease.describe()} is lost: {now}")
        error.state = state
        return error

    def _verb(self) -> str:
        return Verb.Name(self.action.verb).lower()

    def _log(self, messages: int, error: TenureError) -> None:
        log.warning("could not %s %d message(s): %s", self._verb(), messages, error)


class BulkSettleCommand(SettleCommand):
    """Distinct offsets that share one caller, who is told which of them the lease had lost."""

    def __init__(
        self, session: Session, lease: LeaseKey, action: Action, offsets: set[int]
    ) -> None:
        super().__init__(session, lease, action)
        self._bulk = offsets

    def answer_to(self, waiter: Waiter[dict[int, LeaseLost]], deadline: float) -> None:
        self.add(SettleCaller(waiter, deadline, offset=min(self._bulk)))

    def answered(self, outcome: Outcome) -> None:
        lost = {offset: self._lease_lost(offset) for offset in self._note_lost(outcome)}
        for caller in self.take():
            if not caller.waiter.done():
                caller.waiter.set_result(lost)

    def _count(self) -> int:
        return len(self._bulk)

    def _offsets(self) -> set[int]:
        return self._bulk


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
