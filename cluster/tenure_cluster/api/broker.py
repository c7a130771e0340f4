"""The Broker service: publishing, consuming and reading.

There are two ways in. Tenure's own client opens a link: one bidirectional stream to each shard's
leader, with a session that makes retries safe (see `shard.client_link`). `link` only moves its
frames, with one task for each direction. Any other gRPC client can use the unary calls, which
have no session. Both end up in the same request queue and dispatcher.

`read`, `fetch` and `subscribe` add nothing to the log. They read the leader's state after a
ReadIndex round, so they see every write that was confirmed before the call.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Iterable
from functools import partial

from tenure_cluster.api import outgoing, unary
from tenure_cluster.api.allowance import allowance
from tenure_cluster.api.binding import StreamingCall
from tenure_cluster.api.link_frames import next_frame, read_into
from tenure_cluster.api.resolver import Resolver, named_shard
from tenure_cluster.config.policy import Policy
from tenure_cluster.node.routing import Router
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.security.guard import caller
from tenure_cluster.shard.admission import check_settle
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto import batches, limits, routing, tokens
from tenure_proto.refusals import invalid, not_found
from tenure_proto.units import MIB, SECOND_MS
from tenure_proto.v1 import broker_pb2 as pb
from tenure_proto.v1.commands_pb2 import Appended, Command, Settle, Write
from tenure_proto.v1.link_pb2 import Attach, ClientFrame, ServerFrame
from tenure_proto.v1.records_pb2 import Position, Record
from tenure_proto.v1.settings_pb2 import StreamInfo

_DEFAULT_POLL_BYTES = 3 * MIB
_SUBSCRIBE_BYTES = MIB // 4
_PAGE_LIFE_S = 1.0
"""The records that a subscriber has not taken by then are dropped, and read again later."""


class BrokerService:
    def __init__(self, router: Router, resolver: Resolver, policy: Policy, gate: RulesGate) -> None:
        self._router = router
        self._resolver = resolver
        self._policy = policy
        self._gate = gate

    def publish(self, request: pb.PublishRequest) -> Awaitable[pb.PublishResponse]:
        if any(each.HasField("controls") for each in request.records):
            raise invalid("records with controls are for Jobs.Publish")
        return self.publish_with_controls(request)

    async def publish_with_controls(self, request: pb.PublishRequest) -> pb.PublishResponse:
        name, shard, count = request.stream, named_shard(request), len(request.records)
        if not count:
            raise invalid("give at least one record")
        limits.check_size("the request", count, limits.MAX_BATCH_RECORDS, "records")
        keys_and_ids = {(each.key, each.id) for each in request.records}
        encoded = batches.encode(outgoing.to_items(request.records, self._policy.max_payload_bytes))
        del request  # With many headers it takes far more memory than has been counted for it.
        await allowance.get().time_slice(mid_work=True)
        batches.check(encoded, self._policy.max_payload_bytes)
        write = Write()  # Built in place: a constructor would copy the batch once more.
        append = write.commands.add().append
        append.stream, append.batch = name, encoded
        del encoded

        async def store(leader: ShardLeader) -> pb.PublishResponse:
            [outcome] = await unary.commit(leader, write)
            return pb.PublishResponse(receipts=_receipts(leader.shard_id, count, outcome.appended))

        choose = partial(self._shard_for, keys_and_ids)
        return await self._resolver.serve(store, name, shard=shard, choose=choose, create=True)

    async def poll(self, request: pb.PollRequest) -> pb.PollResponse:
        limits.check_size(
            "the poll", request.limit, limits.MAX_LEASE_RECORDS, "records as its limit"
        )
        limits.check_duration("wait", request.wait_ms, 0, limits.MAX_WAIT_MS)
        if request.lease_ms:
            limits.check_lease(request.lease_ms)
        attach = Attach(stream=request.stream, group=request.group, lease_ms=request.lease_ms)
        max_bytes = min(request.max_bytes or _DEFAULT_POLL_BYTES, limits.MAX_ENTRY_BYTES)

        async def lease(leader: ShardLeader) -> pb.PollResponse:
            poll = unary.Poll(leader, attach, request.limit or 1, max_bytes)
            return await poll.run(request.wait_ms / SECOND_MS)

        return await self._resolver.serve(
            lease, request.stream, request.group, shard=named_shard(request), create=True
        )

    async def settle(self, request: pb.SettleRequest) -> pb.SettleResponse:
        self._policy.require_groups()
        count = len(request.settlements)
        limits.check_size("the request", count, limits.MAX_WRITE_COMMANDS, "settlements")
        commands, shards = [], set()
        for each in request.settlements:
            lease, offset = tokens.parse_token(each.token)
            settle = Settle(
                lease=str(lease),
                verb=each.verb,
                ranges=(offset, 1),
                duration_ms=each.duration_ms,
                reason=each.reason,
                traceback=each.traceback,
            )
            check_settle(settle, self._gate.require)
            commands.append(Command(settle=settle))
            shards.add(lease.shard)
        if len(shards) != 1:
            raise invalid(f"give tokens of one shard; these are of shards {sorted(shards)}")
        outcomes = await unary.write(self._router.shard_leader(shards.pop()), commands)
        return pb.SettleResponse(
            results=[unary.settle_result(outcome.settled) for outcome in outcomes]
        )

    async def read(self, request: pb.ReadRequest) -> Record:
        limits.check_offset(request.offset)

        async def read(leader: ShardLeader) -> Record:
            await unary.catch_up(leader)
            await unary.reserve(
                leader, leader.shard.chunks_bytes(request.stream, request.offset, 0)
            )
            chunk = leader.shard.read(request.stream, request.offset)
            return next(unary.unpack([chunk], leader.shard_id))

        return await self._resolver.serve(read, request.stream, shard=named_shard(request))

    async def fetch(self, request: pb.FetchRequest) -> pb.FetchResponse:
        limits.check_offset(request.start.offset)
        limits.check_duration("wait", request.wait_ms, 0, limits.MAX_WAIT_MS)
        return await self._resolver.serve(
            lambda leader: _fetch(leader, request), request.stream, shard=named_shard(request)
        )

    async def subscribe(self, request: pb.SubscribeRequest, stream: StreamingCall) -> None:
        limits.check_offset(request.start.offset)

        async def first_fetch(leader: ShardLeader) -> tuple[ShardLeader, pb.FetchRequest]:
            await unary.catch_up(leader)
            return leader, pb.FetchRequest(
                stream=request.stream,
                stream_id=leader.shard.stream(request.stream).id,
                start=Position(offset=leader.shard.offset_at(request.stream, request.start)),
                max_bytes=_SUBSCRIBE_BYTES,
                wait_ms=limits.MAX_WAIT_MS,
            )

        leader, fetch = await self._resolver.serve(
            first_fetch, request.stream, shard=named_shard(request), create=True
        )
        while True:
            fetch.start.offset = await _send_page(leader, fetch, stream)

    async def link(self, stream: StreamingCall) -> None:
        first: ClientFrame | None = await stream.read()
        if first is None or not first.HasField("open"):
            raise invalid("a link's first frame must hold `open`")
        caller.get().require_current()  # The first frame may have been long in coming.
        writable, readable = asyncio.Event(), asyncio.Event()

        def wake() -> None:
            writable.set()
            readable.set()

        link = self._router.shard_leader(first.open.shard).links.open(wake, caller.get())
        link.open_session(first.open.session)
        del first  # Nothing counts it from here on, and it may have been padded.
        reader = asyncio.create_task(read_into(link, stream, readable))

        async def take() -> ServerFrame:
            if (frame := await next_frame(link, writable)) is None:
                if reader.done():
                    reader.result()  # Raises what has ended it, such as damage that it met.
                raise link.refusal or ConnectionResetError
            readable.set()
            return frame

        try:
            while True:
                await stream.write(await take())  # No variable keeps the frame while it is sent.
        finally:
            reader.cancel()
            link.close()

    def _shard_for(self, keys_and_ids: Iterable[tuple[str, str]], stream: StreamInfo) -> int:
        """The shard that the keys and ids route to. If there are none, prefer a local leader."""
        routes = {routing.route(*each, stream.shard_ids) for each in keys_and_ids}
        routed = sorted(shard for shard in routes if shard is not None)
        if len(routed) > 1:
            raise invalid(f"the records belong on shards {routed}; one call serves one shard")
        led = [shard for shard in self._router.led_shards() if shard in stream.shard_ids]
        return (routed or led or stream.shard_ids)[0]


async def _send_page(leader: ShardLeader, fetch: pb.FetchRequest, stream: StreamingCall) -> int:
    """Send a subscriber its next records, and return the offset after the last that was sent."""
    call, offset = allowance.get(), fetch.start.offset
    fetched = await _fetch(leader, fetch)
    page, end = unary.unpack(fetched.chunks, leader.shard_id), fetched.next_offset
    del fetched
    if end == offset + 1:
        # It may be large. Its room passes to the write, and no variable keeps another copy.
        await stream.write(list(page).pop())
        return end
    release = call.hold_reserved()

    def drop_page() -> None:
        page.close()
        release()

    # A slow subscriber may take minutes over a page, and must not hold its room for that long.
    expiry = asyncio.get_running_loop().call_later(_PAGE_LIFE_S, drop_page)
    try:
        for record in page:
            offset, written = record.offset + 1, stream.write(record)
            del record
            await written
            await call.time_slice()
    finally:
        expiry.cancel()
        drop_page()
    return offset


async def _fetch(leader: ShardLeader, request: pb.FetchRequest) -> pb.FetchResponse:
    shard, name = leader.shard, request.stream
    await unary.catch_up(leader)
    stream_id = request.stream_id or shard.stream(name).id

    def check_same_stream() -> None:
        if shard.stream(name).id != stream_id:
            raise not_found(f"stream {name!r} was deleted")

    check_same_stream()
    offset = shard.offset_at(name, request.start)
    if request.max_bytes and request.wait_ms:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(request.wait_ms / SECOND_MS):
                while shard.end_offset(name) <= offset:
                    await unary.wait(leader, name, partial(leader.watchers.watching, name))
                    check_same_stream()
        if leader.redirect is not None:
            raise leader.redirect
        check_same_stream()
    max_bytes, room_bytes = min(request.max_bytes, limits.MAX_DELIVERY_BYTES), 0
    while max_bytes and (size_bytes := shard.chunks_bytes(name, offset, max_bytes)) > room_bytes:
        # The stream may grow while this waits, but the reply must not.
        room_bytes, max_bytes = size_bytes, min(max_bytes, size_bytes)
        await unary.reserve(leader, room_bytes)
        check_same_stream()
        if not request.start.HasField("beginning"):
            break
        offset = shard.offset_at(name, request.start)  # Retention may have moved it meanwhile.
    fetched = pb.FetchResponse(next_offset=offset, end_offset=shard.end_offset(name))
    if max_bytes and offset < fetched.end_offset:
        for chunk in shard.chunks(name, offset, max_bytes):
            fetched.chunks.add().CopyFrom(chunk)  # `extend` would encode and decode it.
        last = fetched.chunks[-1]
        fetched.next_offset = last.first_offset + unary.count_records(last)
    return fetched


def _receipts(shard: int, count: int, appended: Appended) -> list[pb.Receipt]:
    repeats = dict(zip(appended.duplicate_indexes, appended.duplicate_offsets, strict=True))
    offsets = itertools.count(appended.first_offset)
    return [
        pb.Receipt(shard=shard, offset=repeats[index], duplicate=True)
        if index in repeats
        else pb.Receipt(shard=shard, offset=next(offsets))
        for index in range(count)
    ]
