"""Running one command on a shard. It goes through the session, so a failover cannot repeat it."""

from typing import NamedTuple

from tenure._core.core import Core
from tenure._core.net.routes import STALE_PAUSE_S
from tenure._core.net.session import PendingCommand, Session
from tenure._core.promises import Promise, Waiter
from tenure._types.failures import Failure
from tenure_proto.v1.commands_pb2 import Command, Outcome
from tenure_proto.v1.refusal_pb2 import Refusal


class _Caller(NamedTuple):
    waiter: Waiter[Outcome | Failure]
    deadline: float


class _Single(PendingCommand[_Caller]):
    def __init__(self, session: Session, command: Command, what: str) -> None:
        super().__init__(session)
        self._command = command
        self._what = what

    def describe(self) -> str:
        return self._what

    def weight(self) -> tuple[int, int]:
        return max(1, len(self._command.sweep.offsets)), self._command.ByteSize()

    def encode(self, command: Command) -> bool:
        command.CopyFrom(self._command)
        return self.awaited()

    def answered(self, outcome: Outcome | Failure) -> None:
        for caller in self.take():
            if not caller.waiter.done():
                caller.waiter.set_result(outcome)

    def refused(self, failure: Failure) -> None:
        self.answered(failure)


async def run(core: Core, shard: int, command: Command, what: str, deadline: float) -> Outcome:
    """`what` names the command in the message of a timeout. While the shard is BUSY, try again."""
    session, scheduler = core.links[shard].session, core.scheduler
    while True:
        answer: Promise[Outcome | Failure] = Promise()
        pending = _Single(session, command, what)
        pending.add(_Caller(answer, deadline))
        session.submit(pending)
        try:
            outcome = await answer
        finally:
            answer.set_result(Outcome())  # If the caller has left, this keeps it from being sent.
        if isinstance(outcome, Outcome):
            return outcome
        retry_at = scheduler.now() + STALE_PAUSE_S
        if outcome.reason != Refusal.BUSY or retry_at >= deadline:
            raise outcome.error()
        await scheduler.wait(until=retry_at)
