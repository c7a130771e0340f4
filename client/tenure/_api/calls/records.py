"""The calls that move records: publishing many, leasing, completing many, and reading."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Generic

from tenure._api.calls.prepared import publish_prepared
from tenure._core.consume.consumer import Consumer
from tenure._core.consume.lease_window import MAX_SLOTS, WindowOptions
from tenure._core.consume.poll import poll
from tenure._core.core import Core, Feed, FeedPlan, Plan
from tenure._core.net import unary
from tenure._core.net.routes import Route
from tenure._core.promises import Gather, GatherItem
from tenure._core.readers import LogReader
from tenure._core.rpcs import READ
from tenure._types import arguments
from tenure._types.arguments import Duration, wrong_type
from tenure._types.errors import LeaseLost, OutcomeUnknown, TenureError, Unavailable
from tenure._types.failures import CLOSED
from tenure._types.outgoing import Outgoing, Payload, prepare_many
from tenure._types.records import COMPLETION, Message, Record, Settled
from tenure._types.results import Receipt, Start
from tenure_proto.v1.broker_pb2 import ReadRequest


def publish_many(
    stream: str, items: Iterable[Payload | Outgoing], *, timeout: Duration | None = None
) -> Plan[list[Receipt]]:
    """Store any number of records, and return their receipts in order.

    An item is bytes, a str or an `Outgoing`. The call is not atomic: if any item fails it
    raises what `publish` would, and the error's `results` has a receipt or an error for each.
    """
    arguments.check_stream(stream)
    timeout_s = arguments.timeout_s(timeout)
    if isinstance(items, Payload | Outgoing | dict):
        raise wrong_type("items", "a list or another iterable of records", items)
    publish = publish_prepared(stream, prepare_many(list(items)), timeout_s)

    async def plan(core: Core) -> list[Receipt]:
        return _receipts(await publish(core))

    return plan


class Leasing(Generic[Settled]):
    """The calls that return messages. The class lets each client give them its own type."""

    @staticmethod
    def poll(
        stream: str,
        group: str,
        *,
        limit: int = 1,
        wait: Duration = 0,
        lease: Duration | None = None,
        shard: int | None = None,
        timeout: Duration | None = None,
    ) -> Plan[list[Message[Settled]]]:
        """Lease up to `limit` Ready records, creating the stream and the group if need be.

        It returns as soon as any is Ready, or with an empty list after `wait`. The leases last
        for `lease`, by default the group's, and are not renewed. Raises `Unavailable` after `wait`
        plus `timeout`, `NotFound` if the group was deleted, and `NoDurableStorage`.
        """
        arguments.check_group(stream, group)
        size = arguments.integer("limit", limit, 1, MAX_SLOTS)
        options = WindowOptions(stream=stream, group=group, size=size)
        wait_s, timeout_s = arguments.seconds_left("wait", wait), arguments.timeout_s(timeout)
        lease_ms = 0 if lease is None else arguments.lease_ms("lease", lease)
        shard = None if shard is None else arguments.shard_id(shard)

        async def plan(core: Core) -> list[Message]:
            task = core.scheduler.current
            assert task is not None
            core.on_close(partial(task.cancel, CLOSED.message), unless=task)
            receiver, deadline = core.receiver(options, core.settler()), core.deadline(timeout_s)
            messages = await poll(receiver, shard, lease_ms, wait_s, deadline)
            task.undo = partial(receiver.give_back, messages)
            return messages

        return plan

    @staticmethod
    def consume(
        stream: str,
        group: str,
        *,
        prefetch: int = 32,
        max_hold: Duration = 3600,
        timeout: Duration | None = None,
    ) -> FeedPlan[Message[Settled]]:
        """Return a context manager that iterates the group's messages without end.

        At most `prefetch` are unsettled at a time, and each lease is renewed for up to `max_hold`.
        Leaving releases the messages that were never handed out, and retries those left unsettled.

        Entering creates the stream and the group if need be, and raises `Unavailable` after
        `timeout`, or `NoDurableStorage`. Iterating waits through any outage, and raises `NotFound`
        if the group is deleted.
        """
        arguments.check_group(stream, group)
        max_hold_s = arguments.seconds_left("max_hold", max_hold)
        options = WindowOptions(
            stream=stream,
            group=group,
            size=arguments.integer("prefetch", prefetch, 1, MAX_SLOTS),
            max_hold_s=max_hold_s,
            # Whoever holds messages without limit expects long jobs.
            warn_if_stuck=max_hold_s < math.inf,
        )
        timeout_s = arguments.timeout_s(timeout)
        return lambda core: Consumer(
            core.receiver(options, core.settler()), core.deadline(timeout_s)
        )


def set_prefetch(feed: Feed[object] | None, prefetch: int) -> Plan[None]:
    size = arguments.integer("prefetch", prefetch, 0, MAX_SLOTS)
    if not isinstance(feed, Consumer):
        raise RuntimeError("only consume() has a prefetch, and it is set inside its block")
    return lambda core: feed.set_prefetch(size)


def complete_many(
    messages: Iterable[Message], *, timeout: Duration | None = None
) -> Plan[list[Message]]:
    """Complete messages together, and return those whose lease was lost.

    Raises `Unavailable` or `OutcomeUnknown` after `timeout`, when some may be completed.
    """
    timeout_s = arguments.timeout_s(timeout)
    batch = list(messages)
    for message in batch:
        if not isinstance(message, Message):
            raise wrong_type("each message", "a Message", message)

    async def plan(core: Core) -> list[Message]:
        deadline = core.deadline(timeout_s)
        gather: Gather[None] = Gather(len(batch))
        for index, message in enumerate(batch):
            core.settlements.settle(message, COMPLETION, GatherItem(gather, index), deadline)
        outcomes = await gather
        if failures := [e for e in outcomes if e is not None and not isinstance(e, LeaseLost)]:
            raise _most_serious(failures)
        return [message for message, lost in zip(batch, outcomes, strict=True) if lost]

    return plan


def subscribe(
    stream: str, *, start: Start = "new", timeout: Duration | None = None
) -> FeedPlan[Record]:
    """Return a context manager that iterates every record from `start` on, without end.

    `start` is "new" (as of entering), "beginning", a datetime, or `{shard: offset}`, where a
    shard left out starts at its beginning.

    Entering creates the stream if need be, and raises `Unavailable` after `timeout`. Iterating
    waits through any outage, and raises `NotFound` if the stream is deleted or retention
    overtakes the subscriber.
    """
    return _log_reader(stream, start, timeout, endless=True)


def replay(
    stream: str, *, start: Start = "beginning", timeout: Duration | None = None
) -> FeedPlan[Record]:
    """Iterate the records from `start` up to the present end, one shard after another.

    `start` is as for `subscribe`. Raises `NotFound` if there is no such stream or retention has
    removed an offset, and `Unavailable` if a page takes longer than `timeout`.
    """
    return _log_reader(stream, start, timeout, endless=False)


def read(stream: str, shard: int, offset: int, *, timeout: Duration | None = None) -> Plan[Record]:
    """Return one record. Raises `NotFound` if it is not there, and `Unavailable`."""
    arguments.check_stream(stream)
    timeout_s = arguments.timeout_s(timeout)
    request = ReadRequest(
        stream=stream, shard=arguments.shard_id(shard), offset=arguments.offset(offset)
    )

    async def plan(core: Core) -> Record:
        deadline = core.deadline(timeout_s)

        async def ask(route: Route) -> Record:
            route.check_shard(shard)
            reply = await unary.call(core.cluster, shard, READ, request, deadline)
            return Record._of(stream, reply)

        return await core.routes.attempt(stream, "", deadline, ask)

    return plan


def _log_reader(
    stream: str, start: Start, timeout: Duration | None, *, endless: bool
) -> FeedPlan[Record]:
    arguments.check_stream(stream)
    position, timeout_s = arguments.start(start), arguments.timeout_s(timeout)
    return lambda core: LogReader(core, stream, position, timeout_s, endless=endless)


def _receipts(results: list[Receipt | TenureError]) -> list[Receipt]:
    receipts = [result for result in results if isinstance(result, Receipt)]
    if len(receipts) == len(results):
        return receipts
    failures = [result for result in results if isinstance(result, TenureError)]
    worst = _most_serious(failures)
    # Unavailable promises that nothing was stored, which the call as a whole cannot.
    kind = OutcomeUnknown if receipts and isinstance(worst, Unavailable) else type(worst)
    error = kind(f"{len(failures):,} of {len(results):,} records failed: {worst}")
    error.results = results
    raise error


def _most_serious(failures: list[TenureError]) -> TenureError:
    """The one to raise. If any outcome is unknown, the caller must hear that."""
    return next((each for each in failures if isinstance(each, OutcomeUnknown)), failures[0])
