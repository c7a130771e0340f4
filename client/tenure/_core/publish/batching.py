"""The publishes that travel together as one Append command."""

from collections.abc import Callable
from functools import partial
from itertools import count, repeat
from typing import Any, NamedTuple

from tenure._core.net.routes import Route
from tenure._core.net.session import PendingCommand, Session
from tenure._core.promises import GatherItem, GatherSlice, Waiter
from tenure._types.errors import TooLarge
from tenure._types.failures import Failure
from tenure._types.results import Receipt
from tenure_proto import batches
from tenure_proto.batches import Item
from tenure_proto.v1.commands_pb2 import Append, Appended, Command, Outcome
from tenure_proto.v1.refusal_pb2 import Refusal

COMMAND_BYTES = 512
"""An upper bound on the size of an Append without its records."""


class Publish(NamedTuple):
    """One record, and the caller who waits for its receipt."""

    waiter: Waiter[Any]
    deadline: float
    serial: int
    """Counts the client's publishes, so that their order can be restored after a refusal."""
    item: Item
    size: int
    """An upper bound on what the record adds to a batch."""


# Unlike the constructors, these run no Python code.
new_publish = partial(tuple.__new__, Publish)
_new_receipt = partial(tuple.__new__, Receipt)


class Batch(PendingCommand[Publish]):
    """Records for one stream on one shard, each with a caller of its own."""

    def __init__(
        self,
        session: Session,
        route: Route,
        shard: int,
        on_stale_route: Callable[["Batch", Failure], None],
        unique_in_flight: set[int],
    ) -> None:
        """`unique_in_flight` has the shards where a `unique` record of the stream is unanswered."""
        super().__init__(session)
        self.size = COMMAND_BYTES
        self.shard = shard
        self._route = route
        self._on_stale_route = on_stale_route
        self._unique_in_flight = unique_in_flight

    def describe(self) -> str:
        return f"the publish to {self._route.stream!r}"

    def weight(self) -> tuple[int, int]:
        return len(self.callers), self.size

    def encode(self, command: Command) -> bool:
        self.callers = [publish for publish in self.callers if not publish.waiter.done()]
        if self.size > self.session.max_payload_bytes:
            self._refuse_oversized(self.session.max_payload_bytes)
        if not self.callers:
            return False
        self._encode_items(command.append, [publish.item for publish in self.callers])
        return True

    def answered(self, outcome: Outcome) -> None:
        publishes = self.take()
        receipts = _receipts(self.shard, outcome.appended, len(publishes))
        for publish, receipt in zip(publishes, receipts, strict=True):
            if not publish.waiter.done():
                publish.waiter.set_result(receipt)

    def must_wait(self) -> bool:
        # A shard may refuse a batch with a unique record as BUSY, and that one is then sent again.
        # A later batch that had been sent meanwhile would be stored ahead of it.
        return self.shard in self._unique_in_flight

    def refused(self, failure: Failure) -> None:
        if failure.reason in (Refusal.NOT_FOUND, Refusal.WRONG_SHARD, Refusal.BUSY):
            self._on_stale_route(self, failure)
        else:
            super().refused(failure)

    def split(self) -> list[Publish]:
        """Take the publishes out, one for each record, to be routed again."""
        return self.take()

    def drop_abandoned(self) -> None:
        """Before it is sent, let go of the records whose callers have left."""
        self.callers = [publish for publish in self.callers if not publish.waiter.done()]
        self.size = COMMAND_BYTES + self._records_bytes()
        if not self.callers:
            self.take()
            self.abandoned()

    def _records_bytes(self) -> int:
        return sum(publish.size for publish in self.callers)

    def _encode_items(self, append: Append, items: list[Item]) -> None:
        append.stream, append.stream_id = self._route.stream, self._route.stream_id
        append.batch = batches.encode(items)
        # Only a subclass of Item has controls, so plain records need no Python loop.
        if set(map(type, items)) != {Item} and any(item.controls.unique for item in items):
            self._unique_in_flight.add(self.shard)
            self.on_finish.append(partial(self._unique_in_flight.remove, self.shard))

    def _refuse_oversized(self, limit: int) -> None:
        """Fail the payloads that are too large, for which the shard would refuse the batch."""
        fitting = []
        for publish in self.callers:
            size = len(publish.item.payload)
            if size <= limit:
                fitting.append(publish)
            else:
                error = TooLarge(f"the payload has {size:,} bytes; the limit is {limit:,}")
                publish.waiter.set_exception(error)
        self.callers = fitting


class BulkBatch(Batch):
    """Consecutive records of one `publish_many`. One caller for all saves a loop over them."""

    def load(
        self, waiter: GatherSlice, deadline: float, serial: int, items: list[Item], sizes: list[int]
    ) -> None:
        self._waiter, self._items, self._sizes = waiter, items, sizes
        self.size += sum(sizes)
        # The first record's publish stands for them all.
        self.add(Publish(waiter, deadline, serial, items[0], sizes[0]))

    def weight(self) -> tuple[int, int]:
        return len(self._items), self.size

    def encode(self, command: Command) -> bool:
        if not self.awaited():
            return False
        self._encode_items(command.append, self._items)
        return True

    def answered(self, outcome: Outcome) -> None:
        if self.awaited():
            self._waiter.set_result(_receipts(self.shard, outcome.appended, len(self._items)))
        self.take()

    def split(self) -> list[Publish]:
        gather, start = self._waiter.gather, self._waiter.indexes.start
        return [
            Publish(GatherItem(gather, start + n), first.deadline, first.serial + n, item, size)
            for first in self.take()
            if not first.waiter.done()
            for n, (item, size) in enumerate(zip(self._items, self._sizes, strict=True))
        ]

    def _records_bytes(self) -> int:
        return sum(self._sizes)


def _receipts(shard: int, appended: Appended, size: int) -> list[Receipt]:
    offsets = count(appended.first_offset)
    if not appended.duplicate_indexes:
        return list(map(_new_receipt, zip(repeat(shard, size), offsets, repeat(False))))
    first = dict(zip(appended.duplicate_indexes, appended.duplicate_offsets, strict=True))
    return [
        Receipt(shard, first[index], True) if index in first else Receipt(shard, next(offsets))
        for index in range(size)
    ]
