"""Routing publishes to shards, and gathering them into batches.

A publish that waits its turn holds only a reference to its caller's payload. Bytes are copied
when a write is made, and the session's window bounds those.
"""

from functools import partial
from itertools import count, repeat

from tenure._cluster import ANY_NODE, Cluster
from tenure._directory import STALE_PAUSE_S, Directory, Route
from tenure._errors import TenureError, TooLarge, Unavailable
from tenure._link import Links
from tenure._results import Receipt
from tenure._scheduler import CLOSED, Signal, Waiter
from tenure._session import Callers, Errand, Session
from tenure._world import Failure
from tenure_proto import batches, limits, routing
from tenure_proto.batches import Item
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.commands_pb2 import Appended, Command, Outcome

Publish = tuple[int, Item, int]
"""Its place in the order given, the record, and at least its size in a batch."""

_COMMAND_BYTES = 512
_new_receipt = partial(tuple.__new__, Receipt)


class _Parcel(Errand[Publish]):
    """One Append."""

    def __init__(self, outlet: "_Outlet", session: Session, shard: int) -> None:
        super().__init__(session, outlet.held.what)
        self.size = _COMMAND_BYTES
        self.shard = shard
        self._outlet = outlet

    def weight(self) -> tuple[int, int]:
        return len(self.callers), self.size

    def fill(self, command: Command) -> bool:
        self.callers = [caller for caller in self.callers if not caller[0].done()]
        if self.size > self.session.max_payload_bytes:
            self._refuse_oversized(self.session.max_payload_bytes)
        if not self.callers:
            return False
        command.append.stream = self._outlet.stream
        command.append.batch = batches.encode([caller[2][1] for caller in self.callers])
        return True

    def answered(self, outcome: Outcome) -> None:
        callers = self.take()
        receipts = _receipts(self.shard, outcome.appended, len(callers))
        for (waiter, _, _), receipt in zip(callers, receipts, strict=True):
            if not waiter.done():
                waiter.set_result(receipt)

    def refused(self, failure: Failure) -> None:
        if failure.reason in ("NOT_FOUND", "WRONG_SHARD"):
            self._outlet.take_back(self, failure)
        else:
            super().refused(failure)

    def finished(self) -> None:
        self._outlet.forget(self)

    def _refuse_oversized(self, limit: int) -> None:
        """The shard would refuse the whole batch for one payload."""
        fitting = []
        for caller in self.callers:
            size = len(caller[2][1].payload)
            if size <= limit:
                fitting.append(caller)
            else:
                error = TooLarge(f"the payload has {size:,} bytes; the limit is {limit:,}")
                caller[0].set_exception(error)
        self.callers = fitting


def _receipts(shard: int, appended: Appended, size: int) -> list[Receipt]:
    offsets = count(appended.first_offset)
    if not appended.duplicate_indexes:
        return list(map(_new_receipt, zip(repeat(shard, size), offsets, repeat(False))))
    first = dict(zip(appended.duplicate_indexes, appended.duplicate_offsets, strict=True))
    return [
        Receipt(shard, first[index], True) if index in first else Receipt(shard, next(offsets))
        for index in range(size)
    ]


class _Outlet:
    """The publishes under way to one stream. Without a route, it holds them back in order."""

    def __init__(self, publisher: "Publisher", stream: str) -> None:
        self.stream = stream
        self.route = publisher.directory.cached(stream)
        self.held: Callers[Publish] = Callers(
            publisher.cluster.scheduler, f"the publish to {stream!r}", self._trouble
        )
        self._publisher = publisher
        self._scheduler = publisher.cluster.scheduler
        self._parcels: dict[_Parcel, None] = {}
        self._filling: dict[int, _Parcel] = {}
        self._stale: tuple[Route, Failure] | None = None
        self._resolving = False
        self._parcel_finished = Signal()

    def add(self, waiter: Waiter[Receipt], deadline: float, publish: Publish) -> None:
        route = self.route
        if route is None:
            self.held.add(waiter, deadline, publish)
            self._resolve_soon()
            return
        _, item, size = publish
        shard = routing.route(item[1], item[2], route.shard_ids) if item[1] or item[2] else None
        if shard is None:
            shard = route.next_shard()
        parcel = self._filling.get(shard)
        if (
            parcel is None
            or parcel.sent
            or parcel.size + size > limits.MAX_BATCH_BYTES
            or len(parcel.callers) == limits.MAX_BATCH_RECORDS
        ):
            parcel = self._new_parcel(shard)
        parcel.size += size
        parcel.add(waiter, deadline, publish)

    def take_back(self, parcel: _Parcel, failure: Failure) -> None:
        """A shard says that the route is stale. Hold all that has not been stored."""
        if self.route is not None:
            self._stale, self.route = (self.route, failure), None
        unsent = [each for each in self._parcels if not each.sent]
        for each in (parcel, *unsent):
            for caller in each.take():
                self.held.add(*caller)
        self._resolve_soon()
        for each in unsent:
            each.session.withdraw(each)

    def forget(self, parcel: _Parcel) -> None:
        del self._parcels[parcel]
        if self._filling.get(parcel.shard) is parcel:
            del self._filling[parcel.shard]
        self._parcel_finished.fire()
        self._retire_if_idle()

    def _new_parcel(self, shard: int) -> _Parcel:
        session = self._publisher.links[shard].session
        parcel = self._filling[shard] = _Parcel(self, session, shard)
        self._parcels[parcel] = None
        session.submit(parcel)
        return parcel

    def _resolve_soon(self) -> None:
        if not self._resolving:
            self._resolving = True
            self._scheduler.soon(lambda: self._scheduler.background(self._resolve()))

    async def _resolve(self) -> None:
        while self.route is None and self.held.callers:
            try:
                self.route = await self._look_up(max(caller[1] for caller in self.held.callers))
            except Unavailable:
                # The callers' own timer tells them, a moment from now.
                await self._scheduler.wait(until=self._scheduler.now() + STALE_PAUSE_S)
            except TenureError as error:
                self.held.fail(error)
        self._resolving = False
        for caller in sorted(self.held.take(), key=lambda caller: caller[2][0]):
            self.add(*caller)
        self._retire_if_idle()

    async def _look_up(self, deadline: float) -> Route:
        # What is still unanswered may come back too, and is ahead of what is held.
        while self._parcels:
            await self._parcel_finished.next()
        route = await self._publisher.directory.resolve(
            self.stream, "", deadline, create=True, fresh=self._stale is not None
        )
        if self._stale is not None and route.same_as(self._stale[0]):
            if self._stale[1].reason == "WRONG_SHARD":
                raise self._stale[1].error()
            await self._scheduler.wait(until=self._scheduler.now() + STALE_PAUSE_S)
        return route

    def _trouble(self) -> str:
        cluster = self._publisher.cluster
        return cluster.trouble(CATALOG if cluster.address_of(ANY_NODE) else ANY_NODE)

    def _retire_if_idle(self) -> None:
        if not self._parcels and not self._resolving:
            del self._publisher.outlets[self.stream]
            self._publisher.changed.fire()


class Publisher:
    def __init__(self, cluster: Cluster, directory: Directory, links: Links) -> None:
        self.cluster = cluster
        self.directory = directory
        self.links = links
        self.outlets: dict[str, _Outlet] = {}
        """Only for streams with a publish under way."""
        self.changed = Signal()
        self._serials = count()

    def publish(
        self, stream: str, item: Item, size: int, waiter: Waiter[Receipt], deadline: float
    ) -> None:
        outlet = self.outlets.get(stream)
        if outlet is None:
            if self.cluster.scheduler.closed:
                waiter.set_exception(Unavailable(CLOSED))
                return
            outlet = self.outlets[stream] = _Outlet(self, stream)
        outlet.add(waiter, deadline, (next(self._serials), item, size))

    def close(self) -> None:
        outlets, self.outlets = self.outlets, {}
        for outlet in outlets.values():
            outlet.held.fail(Unavailable(CLOSED))
