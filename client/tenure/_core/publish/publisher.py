"""Routing publishes to shards, and gathering them into batches.

A publish joins the open batch of its stream and shard, which stays open until the session sends
it. While it waits it holds only a reference to its caller's payload. Bytes are copied when a write
is made, and the session bounds the writes in flight. `unsent` bounds what waits.

Publishes to one shard are stored in the order made, even across a stale route. When a shard refuses
a batch for that reason, it and all unsent batches are taken apart and held back. Once the batches
in flight have been answered, the route is looked up and the held publishes are sent in order.
A record with controls (a priority, an expiry, a due date or `unique`) is held in the same way,
until the cluster is known to support them.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from tenure._core.net.callers import Callers, Deadlines
from tenure._core.net.leaders import ANY_NODE, Cluster
from tenure._core.net.link import Links
from tenure._core.net.routes import STALE_PAUSE_S, Route, Routes
from tenure._core.net.rules import JOB_CONTROL, require_job_control
from tenure._core.promises import Gather, GatherItem, GatherSlice, Signal, Waiter
from tenure._core.publish.batching import COMMAND_BYTES, Batch, BulkBatch, Publish, new_publish
from tenure._core.publish.unsent import CALLER_BYTES, SHARE_BYTES, StallWatch, UnsentLimit
from tenure._types.errors import TenureError, Unavailable, Unsupported
from tenure._types.failures import CLOSED, Failure
from tenure._types.outgoing import Prepared
from tenure._types.results import Receipt
from tenure_proto import _rules, limits, routing
from tenure_proto.batches import NO_CONTROLS, Item
from tenure_proto.refusals import CATALOG
from tenure_proto.units import DAY_MS
from tenure_proto.v1.refusal_pb2 import Refusal

_MIN_BULK_RECORDS = 64
"""Fewer records gain more by sharing a batch with those of other callers."""
_MIN_STREAMS_TO_PRUNE = 1024


class _RefusedRoute(NamedTuple):
    route: Route
    failure: Failure


class _Held(Callers[Publish]):
    """The publishes that wait for a stream's route."""

    def __init__(self, deadlines: Deadlines, stream: str, cluster: Cluster) -> None:
        super().__init__(deadlines)
        self._stream = stream
        self._cluster = cluster

    def describe(self) -> str:
        return f"the publish to {self._stream!r}"

    def diagnose(self) -> str:
        return self._cluster.diagnose(CATALOG if self._cluster.address_of(ANY_NODE) else ANY_NODE)


class _StreamPublisher:
    """The publishes under way to one stream. When there are none it is idle, until `resume`."""

    def __init__(
        self,
        stream: str,
        routes: Routes,
        links: Links,
        deadlines: Deadlines,
        changed: Signal,
        wall_s: Callable[[], float],
    ) -> None:
        self.idle = True
        self._stream = stream
        self._routes = routes
        self._links = links
        self._changed = changed
        self._wall_s = wall_s
        self._cluster = links.cluster
        self._scheduler = links.cluster.scheduler
        self._route: Route | None = None
        self._refused: _RefusedRoute | None = None
        self._resolving = False
        self._batches: dict[Batch, None] = {}
        """Those that are queued or in flight."""
        self._open_batches: dict[int, Batch] = {}
        """By shard."""
        self._unique_in_flight: set[int] = set()
        self.held = _Held(deadlines, stream, links.cluster)
        self._held_bytes = 0
        self.allowance_bytes = SHARE_BYTES
        """How much more may be added before the unsent bytes are counted again."""
        self.past_bound_from: float = math.inf
        """The serial of the first publish that was let in past `max_unsent_bytes`, if any was."""
        self.watch = StallWatch(self._scheduler, self._progress_marks)

    def resume(self) -> None:
        self.idle = False
        self._route, self._refused = self._routes.cached(self._stream), None
        self.allowance_bytes, self.past_bound_from = SHARE_BYTES, math.inf

    def unsent_bytes(self) -> int:
        unsent = [batch for batch in self._batches if not batch.sent]
        callers = len(self.held.callers) + sum(len(batch.callers) for batch in unsent)
        return self._held_bytes + sum(batch.size for batch in unsent) + CALLER_BYTES * callers

    def drop_abandoned(self) -> None:
        self.held.callers = [each for each in self.held.callers if not each.waiter.done()]
        self._held_bytes = sum(publish.size for publish in self.held.callers)
        for batch in [batch for batch in self._batches if not batch.sent]:
            batch.drop_abandoned()

    def refuse_past_bound(self, why: str) -> None:
        first, self.past_bound_from = self.past_bound_from, math.inf
        for queue in [self.held, *(batch for batch in self._batches if not batch.sent)]:
            refused = [each for each in queue.callers if each.serial >= first]
            queue.callers = [each for each in queue.callers if each.serial < first]
            for publish in refused:
                if not publish.waiter.done():
                    publish.waiter.set_exception(Unavailable(why))
        self.allowance_bytes = 0
        self.drop_abandoned()

    def add(self, publish: Publish) -> None:
        route, item = self._route, publish.item
        has_controls = item.controls is not NO_CONTROLS
        if route is None or (has_controls and self._cluster.rules < JOB_CONTROL):
            self._route = None
            self._hold(publish)
            self._resolve_soon()
            return
        shard = routing.route(item.key, item.id, route.shard_ids) if item.key or item.id else None
        if shard is None:
            shard = route.next_shard()
        batch = self._open_batches.get(shard)
        # A shard refuses a batch as a whole, so a record that it may refuse gets its own.
        goes_alone = has_controls and self._may_be_due_too_late(item)
        if (
            batch is None
            or goes_alone
            or batch.sent
            or batch.size + publish.size > route.batch_bytes
            or len(batch.callers) == limits.MAX_BATCH_RECORDS
        ):
            session = self._links[shard].session
            batch = Batch(session, route, shard, self._reroute, self._unique_in_flight)
            self._open_batches[shard] = batch
            self._submit(batch)
        batch.size += publish.size
        batch.add(publish)
        if goes_alone:
            del self._open_batches[shard]

    def add_bulk(
        self, records: Prepared, gather: Gather[Receipt], deadline: float, serial: int
    ) -> bool:
        """Add the records as whole batches. Returns False unless one shard can take them all."""
        route, items, sizes = self._route, records.items, records.sizes
        if route is None or len(route.shard_ids) > 1:
            return False
        if self._cluster.rules < JOB_CONTROL and any(map(_has_controls, items)):
            return False
        (shard,) = route.shard_ids
        session = self._links[shard].session
        if not session.id or max(sizes) > session.max_payload_bytes:
            return False
        self._open_batches.pop(shard, None)  # Or later publishes would overtake these.
        for part in _batch_slices(sizes, route.batch_bytes):
            batch = BulkBatch(session, route, shard, self._reroute, self._unique_in_flight)
            waiter = GatherSlice(gather, part)
            batch.load(waiter, deadline, serial + part.start, items[part], sizes[part])
            self._submit(batch)
        return True

    def _may_be_due_too_late(self, item: Item) -> bool:
        """Whether its date is near the longest delay, or past it. The leader's clock decides."""
        return item.controls.due_at_ms > self._wall_s() * 1000 + limits.MAX_DELAY_MS - DAY_MS

    def _progress_marks(self) -> set[tuple[int, int]]:
        """Each shard that is waited for, and how many writes it has answered, of any stream."""
        marks = {(batch.shard, batch.session.answers) for batch in self._batches}
        return marks or {(CATALOG, 0)}

    def _hold(self, publish: Publish) -> None:
        self.held.add(publish)
        self._held_bytes += publish.size

    def _submit(self, batch: Batch) -> None:
        self._batches[batch] = None
        batch.on_finish.append(partial(self._remove, batch))
        batch.session.submit(batch)

    def _remove(self, batch: Batch) -> None:
        del self._batches[batch]
        if self._open_batches.get(batch.shard) is batch:
            del self._open_batches[batch.shard]
        self._report_progress()

    def _reroute(self, refused: Batch, failure: Failure) -> None:
        """Hold the publishes of a refused batch, and of all unsent ones, for a new route."""
        if self._route is not None:
            self._refused, self._route = _RefusedRoute(self._route, failure), None
        unsent = [batch for batch in self._batches if not batch.sent]
        for batch in (refused, *unsent):
            for publish in batch.split():
                self._hold(publish)
        self._resolve_soon()
        for batch in unsent:
            batch.session.withdraw(batch)

    def _resolve_soon(self) -> None:
        if not self._resolving:
            self._resolving = True
            self._scheduler.soon(lambda: self._scheduler.background(self._resolve()))

    async def _resolve(self) -> None:
        while self._route is None and self.held.callers:
            try:
                deadline = max(each.deadline for each in self.held.callers)
                route = await self._look_up(deadline)
                await self._refuse_unsupported(deadline)
                self._route = route
            except Unavailable:
                # The held publishes' own timer is about to fail them.
                await self._scheduler.wait(until=self._scheduler.now() + STALE_PAUSE_S)
            except TenureError as error:
                self.held.fail(error)
        self._resolving, self._held_bytes = False, 0
        for publish in sorted(self.held.take(), key=attrgetter("serial")):
            self.add(publish)
        self._report_progress()

    async def _look_up(self, deadline: float) -> Route:
        # A batch in flight may be refused too, and its records come before the held ones.
        # One whose callers have all timed out may never be sent again, so it is not waited for.
        while any(batch.awaited() for batch in self._batches):
            recheck_at = self._scheduler.now() + STALE_PAUSE_S
            await self._scheduler.wait(self._changed.next(), until=recheck_at)
        refused = self._refused
        route = await self._routes.resolve(
            self._stream, "", deadline, create=True, fresh=refused is not None
        )
        if refused is not None and route.same_as(refused.route):
            if refused.failure.reason == Refusal.WRONG_SHARD:
                raise refused.failure.error()
            await self._scheduler.wait(until=self._scheduler.now() + STALE_PAUSE_S)
        return route

    async def _refuse_unsupported(self, deadline: float) -> None:
        """Fail the held records that have controls, if the cluster's rules are too old for them."""
        if not any(_has_controls(each.item) for each in self.held.callers):
            return
        try:
            await require_job_control(self._cluster, _rules.CONTROLS, deadline)
        except Unsupported as error:
            for publish in self.held.take():
                if not _has_controls(publish.item):
                    self.held.add(publish)
                elif not publish.waiter.done():
                    publish.waiter.set_exception(Unsupported(*error.args))

    def _report_progress(self) -> None:
        if not self._batches and not self._resolving:
            self.idle = True
            self.watch.stop()
        self._changed.wake()


def _has_controls(item: Item) -> bool:
    return item.controls is not NO_CONTROLS


def _batch_slices(sizes: list[int], max_bytes: int) -> Iterator[slice]:
    """Cut records into runs that each fit in a batch. One that is too large goes alone."""
    totals = list(accumulate(sizes, initial=0))
    start = 0
    while start < len(sizes):
        fitting = bisect_right(totals, totals[start] + max_bytes - COMMAND_BYTES) - 1
        stop = max(min(fitting, start + limits.MAX_BATCH_RECORDS), start + 1)
        yield slice(start, stop)
        start = stop


class Publisher:
    def __init__(
        self, routes: Routes, links: Links, max_unsent_bytes: int, wall_s: Callable[[], float]
    ) -> None:
        self.streams: dict[str, _StreamPublisher] = {}
        """Those with a publish under way, and idle ones, since most streams are used again."""
        self.changed = Signal()
        """Wakes when a batch has finished, or the search for a route has."""
        self._routes = routes
        self._links = links
        self._scheduler = links.cluster.scheduler
        self._wall_s = wall_s
        self._unsent = UnsentLimit(self.streams, max_unsent_bytes, self._scheduler.now)
        self._deadlines = Deadlines(self._scheduler)
        self._prune_at = _MIN_STREAMS_TO_PRUNE
        self._serial = 0

    def publish(
        self, stream: str, item: Item, size: int, waiter: Waiter[Receipt], deadline: float
    ) -> None:
        publisher = self.streams.get(stream)
        if publisher is None or publisher.allowance_bytes <= 0:
            try:
                publisher = self._admit(stream)
            except TenureError as error:
                waiter.set_exception(error)
                return
        elif publisher.idle:
            publisher.resume()
        publisher.allowance_bytes -= size + CALLER_BYTES
        publisher.add(new_publish((waiter, deadline, self._serial, item, size)))
        self._serial += 1

    def publish_many(
        self, stream: str, records: Prepared, gather: Gather[Receipt], deadline: float
    ) -> None:
        items, sizes, errors = records
        if len(errors) < len(items):
            try:
                publisher = self._admit(stream)
                publisher.allowance_bytes -= sum(sizes) + CALLER_BYTES * len(items)
            except TenureError as error:
                errors = dict.fromkeys(range(len(items)), error) | errors
        first, self._serial = self._serial, self._serial + len(items)
        in_bulk = len(items) >= _MIN_BULK_RECORDS and not errors
        if in_bulk and publisher.add_bulk(records, gather, deadline, first):
            return
        for index, (item, size) in enumerate(zip(items, sizes, strict=True)):
            waiter = GatherItem(gather, index)
            if index in errors:
                waiter.set_exception(errors[index])
            else:
                publisher.add(new_publish((waiter, deadline, first + index, item, size)))

    def awaits_route(self) -> bool:
        return any(publisher.held.awaited() for publisher in self.streams.values())

    def close(self) -> None:
        for publisher in self.streams.values():
            publisher.held.fail(CLOSED.error())
        self.streams.clear()

    def _admit(self, stream: str) -> _StreamPublisher:
        """Return the stream's publisher, or raise if the client can take no more for it."""
        if self._scheduler.closed:
            raise CLOSED.error()
        publisher = self._active(stream)
        if publisher.allowance_bytes <= 0:
            self._drop_idle()  # So that adding up the unsent bytes need not visit them.
            allowance_bytes = self._unsent.allowance_bytes(stream)
            # Dropping abandoned publishes may have left the publisher idle.
            publisher = self._active(stream)
            if allowance_bytes:
                publisher.past_bound_from = math.inf
            elif publisher.watch.is_stalled():
                raise Unavailable(self._why_refused(stream))
            else:
                publisher.past_bound_from = min(publisher.past_bound_from, self._serial)
            publisher.allowance_bytes = allowance_bytes or SHARE_BYTES
            publisher.watch.start(partial(self._shed, stream))
        return publisher

    def _shed(self, stream: str) -> None:
        """Bring a stream that has stalled back within the bound."""
        publisher = self.streams[stream]
        if publisher.past_bound_from < math.inf and not self._unsent.allowance_bytes(stream):
            publisher.refuse_past_bound(self._why_refused(stream))

    def _why_refused(self, stream: str) -> str:
        return (
            f"the publish to {stream!r} was not sent: the stream has stalled, and this client's "
            f"max_unsent_bytes, {self._unsent.max_bytes:,}, are taken up by publishes that wait"
        )

    def _active(self, stream: str) -> _StreamPublisher:
        publisher = self.streams.get(stream)
        if publisher is None:
            if len(self.streams) >= self._prune_at:
                self._drop_idle()
            publisher = self.streams[stream] = _StreamPublisher(
                stream, self._routes, self._links, self._deadlines, self.changed, self._wall_s
            )
        if publisher.idle:
            publisher.resume()
        return publisher

    def _drop_idle(self) -> None:
        for stream in [stream for stream, publisher in self.streams.items() if publisher.idle]:
            del self.streams[stream]
        self._prune_at = 2 * len(self.streams) + _MIN_STREAMS_TO_PRUNE
