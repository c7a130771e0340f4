"""One Complete command: completions of one lease, with their results and hand-ons."""

from collections.abc import Callable, Iterator
from itertools import islice

from tenure._core.consume.settle_command import SettleCaller, SettleCommand
from tenure._core.net.session import Session
from tenure._types.errors import TooLarge
from tenure._types.failures import Failure
from tenure._types.outgoing import Completion
from tenure._types.records import COMPLETION, LeaseKey
from tenure_proto import batches, limits
from tenure_proto.units import MIB
from tenure_proto.v1.commands_pb2 import Command

_SHARED_BYTES = MIB
_COMMAND_BYTES, _STREAM_BYTES, _OFFSET_BYTES = 128, 256, 12


class CompleteCommand(SettleCommand):
    def __init__(
        self,
        session: Session,
        lease: LeaseKey,
        streams: tuple[str, ...],
        on_refusal: Callable[["CompleteCommand", Failure], None],
    ) -> None:
        """Each of its completions publishes to exactly these `streams`."""
        super().__init__(session, lease, COMPLETION)
        self.streams = streams
        self.is_submitted = False
        self.lookups = 0
        """How many times its completions have waited for their streams to be looked up."""
        self._on_refusal = on_refusal
        self._completions: dict[int, Completion] = {}
        self._records = 0
        self._size = _COMMAND_BYTES + _STREAM_BYTES * len(streams)

    def has_room_for(self, completion: Completion) -> bool:
        return (
            not self.sent
            and self._size + completion.size <= _SHARED_BYTES
            and self._records + completion.records <= limits.MAX_HANDED_ON_RECORDS
        )

    def join(self, caller: SettleCaller, completion: Completion) -> None:
        self._completions[caller.offset] = completion
        self._records += completion.records
        self._size += completion.size + _OFFSET_BYTES * (1 + completion.records)
        self.add(caller)

    def split(self) -> Iterator[tuple[SettleCaller, Completion]]:
        """Take out the completions that have not timed out, to be sent anew."""
        for caller in self.take():
            if not caller.waiter.done():
                yield caller, self._completions[caller.offset]

    def submit(self) -> None:
        self.is_submitted = True
        self.session.submit(self)

    def weight(self) -> tuple[int, int]:
        return len(self.callers) + self._records, self._size

    def encode(self, command: Command) -> bool:
        if self._size > self.session.max_payload_bytes:
            self._refuse_oversized(self.session.max_payload_bytes)
        complete, offsets = command.complete, sorted(caller.offset for caller in self.callers)
        complete.lease = self.lease.id
        complete.offsets.extend(offsets)
        completions = [(offset, self._completions[offset]) for offset in offsets]
        for offset, completion in completions:
            if completion.result is not None:
                complete.results.add(offset=offset, value=completion.result)
        for stream in self.streams if offsets else ():
            items = [item for _, each in completions for item in each.items[stream]]
            causes = iter([offset for offset, each in completions for _ in each.items[stream]])
            for count, batch in batches.encode_in_parts(items):
                hand_on = complete.hand_ons.add(batch=batch, offsets=islice(causes, count))
                hand_on.target.stream = stream
        return bool(offsets)

    def refused(self, failure: Failure) -> None:
        self._on_refusal(self, failure)

    def abandoned(self) -> None:
        if self.is_submitted:
            super().abandoned()

    def _refuse_oversized(self, limit: int) -> None:
        """A payload past gRPC's own limit would break the link each time that it was sent."""
        for caller, completion in self.split():
            lists = completion.items.values()
            size = max((len(item.payload) for items in lists for item in items), default=0)
            if size <= limit:
                self.add(caller)
            else:
                error = TooLarge(f"the payload has {size:,} bytes; the limit is {limit:,}")
                caller.waiter.set_exception(error)
