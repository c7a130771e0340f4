"""One Complete command: completions of one lease, with their results and hand-ons.

Unlike a plain settlement it can be refused, as when a stream is full. All of it is then, so only
completions that publish to the same streams share one. Their messages count as unsettled again.

The shard's leader routes the records, but creates no stream. If it lacks one, the command stays out
of the session until that has been created, and is then sent anew.
"""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from tenure._core.consume.settle_command import SettleCommand, new_caller
from tenure._core.net.routes import STALE_PAUSE_S, Routes
from tenure._core.net.rules import require_job_control
from tenure._core.net.session import Session
from tenure._core.promises import Waiter
from tenure._types.errors import LeaseLost, OutcomeUnknown, TenureError
from tenure._types.failures import Failure
from tenure._types.outgoing import Completion
from tenure._types.records import COMPLETION, LeaseKey, Message
from tenure_proto import batches, limits
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.commands_pb2 import Command
from tenure_proto.v1.refusal_pb2 import Refusal

_SHARED_BYTES = MIB
_SMALL_BYTES = 64 * KIB
_COMMAND_BYTES, _STREAM_BYTES, _OFFSET_BYTES = 128, 256, 12


class _Returning(NamedTuple):
    """A caller's waiter, which makes the message unsettled again if nothing has happened."""

    waiter: Waiter[None]
    message: Message
    returned: set[int]

    def done(self) -> bool:
        return self.waiter.done()

    def set_result(self, result: None) -> None:
        self.waiter.set_result(result)

    def set_exception(self, error: BaseException) -> None:
        if not isinstance(error, LeaseLost | OutcomeUnknown):
            self.message._settled = False
            self.returned.add(self.message.offset)
        self.waiter.set_exception(error)


class CompleteCommand(SettleCommand):
    def __init__(
        self,
        session: Session,
        lease: LeaseKey,
        streams: tuple[str, ...],
        prepare_soon: Callable[["CompleteCommand"], None],
    ) -> None:
        """`prepare_soon` must run `prepare` in the background."""
        super().__init__(session, lease, COMPLETION)
        self.is_preparing = False
        self._returned: set[int] = set()
        self.returned = self._returned
        self._streams = streams
        self._prepare_soon = prepare_soon
        self._completions: dict[int, Completion] = {}
        self._records = 0
        self._size = _COMMAND_BYTES + _STREAM_BYTES * len(streams)
        self._refusals = 0

    def has_room_for(self, completion: Completion) -> bool:
        """A large record goes alone, since the shard may find it too large."""
        small_bytes = min(_SMALL_BYTES, self.session.max_payload_bytes)
        return (
            not self.sent
            and completion.size <= small_bytes
            and self._size + completion.size <= _SHARED_BYTES
            and self._records + completion.records <= limits.MAX_HANDED_ON_RECORDS
        )

    def join(
        self,
        message: Message,
        completion: Completion,
        waiter: Waiter[None],
        deadline: float,
        *,
        may_return: bool,
    ) -> None:
        self._completions[message.offset] = completion
        self._records += completion.records
        self._size += completion.size + _OFFSET_BYTES * (1 + completion.records)
        if may_return:
            waiter = _Returning(waiter, message, self._returned)
        self.add(new_caller((waiter, deadline, message.offset)))

    def weight(self) -> tuple[int, int]:
        return len(self.callers) + self._records, self._size

    def encode(self, command: Command) -> bool:
        complete, offsets = command.complete, sorted(caller.offset for caller in self.callers)
        complete.lease = self.lease.id
        complete.offsets.extend(offsets)
        completions = [(offset, self._completions[offset]) for offset in offsets]
        for offset, completion in completions:
            if completion.result is not None:
                complete.results.add(offset=offset, value=completion.result)
        for stream in self._streams if offsets else ():
            items = [item for _, each in completions for item in each.items[stream]]
            causes = iter([offset for offset, each in completions for _ in each.items[stream]])
            for count, batch in batches.encode_in_parts(items):
                hand_on = complete.hand_ons.add(batch=batch, offsets=islice(causes, count))
                hand_on.target.stream = stream
        return bool(offsets)

    def refused(self, failure: Failure) -> None:
        if failure.reason in (Refusal.NOT_FOUND, Refusal.BUSY) and self.awaited():
            self._refusals += 1
            self.sent = False
            self._prepare_soon(self)
        else:
            super().refused(failure)

    def abandoned(self) -> None:
        if not self.is_preparing:
            super().abandoned()

    def finish(self) -> None:
        if not self.is_preparing:
            super().finish()

    async def prepare(self, routes: Routes) -> None:
        """See that the cluster has the rules and the streams for it, and then submit it."""
        cluster = routes.cluster
        deadline = max((caller.deadline for caller in self.callers), default=0)
        try:
            await require_job_control(cluster, "a result or a hand-on", deadline)
            for stream in self._streams if self._refusals else ():
                await routes.resolve(stream, "", deadline, create=True, fresh=True)
            if self._refusals > 1:
                await cluster.scheduler.wait(until=cluster.scheduler.now() + STALE_PAUSE_S)
        except TenureError as error:
            self.fail(error)
        self.is_preparing = False
        if self.callers:
            self.session.submit(self)
        else:
            self.finish()
