"""Purging, redriving and discarding, in steps that each do a bounded amount of work.

A shard answers a step with a cursor for the next. The steps go through the session, so one that is
sent again after a failover is still counted once.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tenure._core.core import Core
from tenure._core.net.session import PendingCommand, Session
from tenure._core.promises import Promise, Waiter
from tenure._types.errors import OutcomeUnknown, Unavailable
from tenure_proto import limits
from tenure_proto.v1.commands_pb2 import Command, Outcome, Sweep, Swept


class _Caller(NamedTuple):
    waiter: Waiter[Swept]
    deadline: float


class _Step(PendingCommand[_Caller]):
    def __init__(self, session: Session, request: Sweep) -> None:
        super().__init__(session)
        self._request = request

    def describe(self) -> str:
        action = Sweep.Action.Name(self._request.action).lower()
        return f"the {action} in group {self._request.group!r}"

    def weight(self) -> tuple[int, int]:
        return len(self._request.offsets), self._request.ByteSize()

    def encode(self, command: Command) -> bool:
        command.sweep.CopyFrom(self._request)
        return self.awaited()

    def answered(self, outcome: Outcome) -> None:
        for caller in self.take():
            if not caller.waiter.done():
                caller.waiter.set_result(outcome.swept)


async def sweep(
    core: Core, request: Sweep, offsets: Mapping[int, Collection[int]] | None, deadline: float
) -> int:
    """Act on these offsets of each shard, or on every shard whole. Returns how many records."""
    route = await core.routes.resolve(request.stream, request.group, deadline, fresh=True)
    for shard in offsets or ():
        route.check_shard(shard)
    steps = list(_first_steps(request, route.shard_ids, offsets))
    count = 0
    # A shard's first step fixes which records are affected, so all first steps go first.
    while steps:
        shard, step = steps.pop(0)
        try:
            swept = await _take_step(core.links[shard].session, step, deadline)
        except Unavailable as error:
            if count:
                raise OutcomeUnknown(f"{error}, after {count:,} records were taken") from None
            raise
        count += swept.count
        if swept.HasField("cursor"):
            step.cursor.CopyFrom(swept.cursor)
            steps.append((shard, step))
    return count


def _first_steps(
    request: Sweep, shard_ids: Collection[int], offsets: Mapping[int, Collection[int]] | None
) -> Iterator[tuple[int, Sweep]]:
    for shard in shard_ids if offsets is None else offsets:
        chosen = [] if offsets is None else sorted(offsets[shard])
        for first in range(0, len(chosen) or 1, limits.MAX_SWEEP_OFFSETS):
            step = Sweep(offsets=chosen[first : first + limits.MAX_SWEEP_OFFSETS])
            step.MergeFrom(request)
            yield shard, step


async def _take_step(session: Session, request: Sweep, deadline: float) -> Swept:
    swept: Promise[Swept] = Promise()
    step = _Step(session, request)
    step.add(_Caller(swept, deadline))
    session.submit(step)
    try:
        return await swept
    finally:
        # If the caller has left, this keeps an unsent step from being sent.
        swept.set_result(Swept())
