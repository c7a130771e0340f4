"""Unary calls on a shard's leader, as coroutines over its callbacks.

A write joins the same request queue as those of links. It has no session, so a repeat of it is
not recognized. A poll opens a short-lived link inside the node, so that the dispatcher has only
one kind of consumer to serve.
"""

import asyncio
import secrets
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager

from tenure_cluster.api.allowance import allowance
from tenure_cluster.api.link_frames import next_frame
from tenure_cluster.leadership.replies import Reply, outcome_unknown, reply_to
from tenure_cluster.security.access import Right
from tenure_cluster.security.guard import caller
from tenure_cluster.shard.request_queue import NO_SESSION
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto import batches, limits, tokens
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.admin_pb2 import Location
from tenure_proto.v1.broker_pb2 import PollResponse, SettleResult
from tenure_proto.v1.commands_pb2 import Answer, Command, Outcome, Settle, Settled, Verb, Write
from tenure_proto.v1.link_pb2 import Attach, Delivery, Demand
from tenure_proto.v1.records_pb2 import Batch, Chunk, Record

CLASSIFY_PAUSE_S = 0.01
_MAX_CLASSIFY_WAIT_S = 5.0
_WRITE_BYTES = 2048
"""What even the smallest unary write takes while it waits."""


async def catch_up(leader: ShardLeader) -> None:
    """Wait for a ReadIndex round, after which the shard has every write confirmed before now."""
    await reply_to(leader.read)
    await allowance.get().time_slice()  # One round answers all who wait.
    if leader.redirect is not None:
        raise leader.redirect


async def reserve(leader: ShardLeader, size_bytes: int) -> None:
    await allowance.get().reserve(size_bytes)
    if leader.redirect is not None:
        raise leader.redirect


async def wait(
    leader: ShardLeader,
    stream: str,
    watching: Callable[[Callable[[], None]], AbstractContextManager[None]],
) -> None:
    """Wait until a watcher is woken, or the caller's rights on the stream may have changed."""
    access, woken = caller.get(), asyncio.Event()
    access.require(Right.CONSUME, stream)
    stop_watching = access.watch(woken.set)
    try:
        with watching(woken.set):
            await woken.wait()
    finally:
        stop_watching()
    await allowance.get().time_slice()
    if leader.redirect is not None:
        raise leader.redirect


async def wait_until_exact(leader: ShardLeader, stream: str, group: str) -> None:
    """Catch up, and wait a bounded time for a group's records to be in their true states.

    A group classifies a burst of delayed or keyed records over several entries, and until then
    counts them as Ready.
    """
    await catch_up(leader)
    clock = asyncio.get_running_loop().time
    deadline = clock() + _MAX_CLASSIFY_WAIT_S
    while not leader.shard.is_classified(stream, group) and clock() < deadline:
        await asyncio.sleep(CLASSIFY_PAUSE_S)
        await catch_up(leader)


def on_wall_clock(leader: ShardLeader, location: Location) -> Location:
    """Convert a location's times from the shard's time."""
    if location.HasField("deadline_ms"):
        location.deadline_ms = leader.wall_ms_at(location.deadline_ms)
    if location.HasField("expires_ms"):
        location.expires_ms = limits.nearest_time_ms(leader.wall_ms_at(location.expires_ms))
    return location


def settle_result(settled: Settled) -> SettleResult:
    if settled.lost:
        return SettleResult(status=SettleResult.LEASE_LOST, state=settled.lost[0].state)
    return SettleResult(status=SettleResult.SETTLED)


async def write(leader: ShardLeader, commands: Iterable[Command]) -> Sequence[Outcome]:
    return await commit(leader, Write(commands=commands))


async def commit(leader: ShardLeader, write: Write) -> Sequence[Outcome]:
    """Commit a write, and raise the first refusal among its outcomes."""

    def send(reply: Reply[Answer]) -> None:
        def answered(answer: Answer | RefusedError) -> None:
            release()
            reply(answer)

        # The write stays in the queue if its caller gives up, so it counts until it is answered.
        release = allowance.get().hold_request(_WRITE_BYTES)
        try:
            leader.requests.write(NO_SESSION, write, answered, caller.get())
        except RefusedError as error:
            answered(error)

    answer: Answer = await reply_to(send)
    for outcome in answer.outcomes:
        if outcome.HasField("refused"):
            raise RefusedError.from_proto(outcome.refused)
    return answer.outcomes


def unpack(chunks: Iterable[Chunk], shard: int) -> Generator[Record, None, None]:
    """Decodes a batch at a time, since small records take many times more memory once decoded."""
    for chunk in chunks:
        items = batches.iter_items(Batch.FromString(chunk.batch))
        for offset, item in enumerate(items, chunk.first_offset):
            yield Record(
                shard=shard,
                offset=offset,
                payload=item.payload,
                key=item.key,
                id=item.id,
                headers=item.headers,
                published_at_ms=chunk.published_at_ms,
                priority=item.controls.priority,
            )


def count_records(chunk: Chunk) -> int:
    return len(Batch.FromString(chunk.batch).payload_sizes)


class Poll:
    """A unary poll: a link with one consumer, which leaves after its first delivery."""

    def __init__(self, leader: ShardLeader, attach: Attach, limit: int, max_bytes: int) -> None:
        self._leader = leader
        self._access = caller.get()
        self._access.require(Right.CONSUME, attach.stream)  # It may have waited for the catalog.
        self._woken = asyncio.Event()
        self._link = leader.links.open(self._woken.set, strict=True)
        self._demand = Demand(
            consumer=secrets.token_hex(8), attach=attach, record_limit=limit, byte_limit=max_bytes
        )
        self._delivery = Delivery()

    async def run(self, wait_s: float) -> PollResponse:
        self._demand.attach.once, self._demand.detach = True, wait_s == 0
        self._link.receive_demand(self._demand)
        # The task outlives a caller who gives up, to release a lease that is granted meanwhile.
        finished = asyncio.create_task(self._finish())
        stop_watching = self._access.watch(self._detach_if_denied)
        try:
            await asyncio.wait([finished], timeout=wait_s or None)
            self._detach()
            await asyncio.shield(finished)
            await allowance.get().time_slice()
            self._access.require(Right.CONSUME, self._demand.attach.stream)
        except (asyncio.CancelledError, RefusedError):
            self._detach()
            finished.add_done_callback(self._release)
            raise
        finally:
            stop_watching()
        return self._response()

    def _detach_if_denied(self) -> None:
        if not self._access.allows(Right.CONSUME, self._demand.attach.stream):
            self._detach()

    def _detach(self) -> None:
        self._link.receive_demand(Demand(consumer=self._demand.consumer, detach=True))

    async def _finish(self) -> None:
        try:
            while frame := await next_frame(self._link, self._woken):
                if frame.deliveries:
                    self._delivery = frame.deliveries[0]
                for notice in frame.notices:
                    if notice.HasField("refused"):
                        raise RefusedError.from_proto(notice.refused)
                    if notice.detached:
                        return
            raise self._link.refusal or outcome_unknown()
        finally:
            self._link.close()

    def _response(self) -> PollResponse:
        response = PollResponse()
        for leased in self._delivery.leased:
            for record in unpack([leased.chunk], self._leader.shard_id):
                token = tokens.format_token(self._delivery.lease, record.offset)
                # Built in place: a constructor would encode and decode the record.
                message = response.messages.add(token=token, attempts=leased.attempts)
                message.age_ms = leased.age_ms
                message.record.CopyFrom(record)
        if self._delivery.order:
            places = {offset: place for place, offset in enumerate(self._delivery.order)}
            response.messages.sort(key=lambda message: places[message.record.offset])
        return response

    def _release(self, finished: "asyncio.Task[None]") -> None:
        if finished.cancelled() or finished.exception() or not self._delivery.lease:
            return
        release = Settle(lease=self._delivery.lease, verb=Verb.RELEASE)
        for leased in self._delivery.leased:
            release.ranges.extend((leased.chunk.first_offset, count_records(leased.chunk)))
        write = Write(commands=[Command(settle=release)])
        self._leader.requests.write(NO_SESSION, write, lambda _: None)
