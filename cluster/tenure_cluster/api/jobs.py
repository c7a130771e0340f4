"""The Jobs service: limits, hand-ons, results, and looking at and changing single jobs.

Its calls for schedules are in `schedules`. As in the other services, a call that reaches the wrong
node is refused with a redirect.
"""

import asyncio
import contextlib
from collections.abc import Awaitable
from functools import partial
from itertools import repeat

from tenure_cluster.api import outgoing, unary
from tenure_cluster.api.admin import AdminService
from tenure_cluster.api.allowance import allowance
from tenure_cluster.api.broker import BrokerService
from tenure_cluster.api.resolver import Resolver, checked_cursor, named_shard, only_shard
from tenure_cluster.api.schedules import ScheduleCalls
from tenure_cluster.catalog import declarations
from tenure_cluster.node.node import Node
from tenure_cluster.security.access import Right
from tenure_cluster.security.guard import caller
from tenure_cluster.shard import hand_ons
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto import _rules, batches, limits, routing, tokens
from tenure_proto.refusals import RefusedError, invalid
from tenure_proto.units import SECOND_MS
from tenure_proto.v1 import jobs_pb2 as pb
from tenure_proto.v1.admin_pb2 import (
    DeadLettersRequest,
    DeadLettersResponse,
    GroupRequest,
    Location,
)
from tenure_proto.v1.broker_pb2 import PublishRequest, PublishResponse, SettleResult
from tenure_proto.v1.commands_pb2 import Cancel, Changed, Command, Reschedule, Seek, Write
from tenure_proto.v1.records_pb2 import DELAYED, INFLIGHT, READY
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupInfo, StreamInfo

_MAX_STREAMS_PER_CALL = 1000
_CATALOG_PAUSE_S = 0.01
_MAX_CATALOG_PAUSES = 200


class JobsService:
    def __init__(
        self, node: Node, resolver: Resolver, broker: BrokerService, admin: AdminService
    ) -> None:
        self._router = node.router
        self._policy = node.policy
        self._gate = node.gate
        self._resolver = resolver
        self._broker = broker
        self._admin = admin
        schedules = ScheduleCalls(node)
        self.declare_schedule = schedules.declare_schedule
        self.delete_schedule = schedules.delete_schedule
        self.list_schedules = schedules.list_schedules

    # The newer forms of older calls.

    async def declare_group(self, request: GroupRequest) -> GroupInfo:
        if request.settings.HasField("paused"):
            raise invalid("only an update can pause or resume a group")
        self._require_rules_for(request)
        return await self._admin.declare_group_with_limits(request)

    async def update_group(self, request: GroupRequest) -> GroupInfo:
        self._require_rules_for(request)
        return await self._admin.update_group_with_limits(request)

    def publish(self, request: PublishRequest) -> Awaitable[PublishResponse]:
        if any(each.controls.ListFields() for each in request.records):
            self._gate.require(2, _rules.CONTROLS)  # Before the stream is created.
        return self._broker.publish_with_controls(request)

    # Changes.

    async def complete(self, request: pb.CompleteRequest) -> SettleResult:
        self._gate.require(2, "a result or a hand-on")
        self._policy.require_groups()
        lease, offset = tokens.parse_token(request.token)
        self._router.shard_leader(lease.shard)  # The wrong node must create no stream.
        write = Write()
        complete = write.commands.add().complete
        complete.lease = str(lease)
        complete.offsets.append(offset)
        if request.HasField("result"):
            complete.results.add(offset=offset, value=request.result)
        limits.check_size("the request", len(request.publish), limits.MAX_HAND_ONS, "streams")
        count = sum(len(each.records) for each in request.publish)
        limits.check_size("the hand-on", count, limits.MAX_HANDED_ON_RECORDS, "records")
        for each in request.publish:
            caller.get().require(Right.PUBLISH, each.stream)
            items = outgoing.to_items(each.records, self._policy.max_payload_bytes)
            for count, batch in batches.encode_in_parts(items) if items else ():
                hand_on = complete.hand_ons.add(batch=batch, offsets=repeat(offset, count))
                hand_on.target.stream = each.stream
        del request
        # A call that is bound to be refused must create no stream.
        hand_ons.check(complete, self._policy.max_payload_bytes)
        for hand_on in complete.hand_ons:
            self._resolver.check_names(hand_on.target.stream)
            batches.check(hand_on.batch, self._policy.max_payload_bytes)
        for stream in {each.target.stream: None for each in complete.hand_ons}:
            await self._create_stream(stream)
        [outcome] = await unary.commit(self._router.shard_leader(lease.shard), write)
        return unary.settle_result(outcome.settled)

    async def cancel(self, request: pb.CancelRequest) -> Changed:
        return await self._change(Command(cancel=request.cancel), request.cancel, request)

    async def reschedule(self, request: pb.RescheduleRequest) -> Changed:
        command = Command(reschedule=request.reschedule)
        return await self._change(command, request.reschedule, request)

    async def seek(self, request: pb.SeekRequest) -> Changed:
        return await self._change(Command(seek=request.seek), request.seek, request)

    # Reads.

    async def get_result(self, request: pb.ResultRequest) -> pb.ResultResponse:
        self._gate.require(2, "a result")
        limits.check_offset(request.offset)
        limits.check_duration("wait", request.wait_ms, 0, limits.MAX_WAIT_MS)
        return await self._resolver.serve(
            partial(_await_result, request),
            request.stream,
            request.group,
            shard=named_shard(request),
        )

    async def find(self, request: pb.FindRequest) -> Location:
        self._gate.require(2, "finding a job by its id")
        if not request.id:
            raise invalid("give the id to find")
        batches.check_item(batches.Item(b"", request.key, request.id), 0)

        async def find(leader: ShardLeader) -> Location:
            await unary.wait_until_exact(leader, request.stream, request.group)
            _require_activated(leader)
            location = leader.shard.find(request.stream, request.group, request.id)
            return unary.on_wall_clock(leader, location)

        def routed(stream: StreamInfo) -> int:
            shard = routing.route(request.key, request.id, stream.shard_ids)
            return only_shard(stream) if shard is None else shard

        return await self._resolver.serve(
            find, request.stream, request.group, shard=named_shard(request), choose=routed
        )

    async def peek(self, request: pb.PeekRequest) -> pb.PeekResponse:
        if request.state not in (READY, DELAYED, INFLIGHT):
            raise invalid("state must be READY, DELAYED or INFLIGHT")
        key, cursor = request.key if request.HasField("key") else None, checked_cursor(request)

        def read(leader: ShardLeader) -> pb.PeekResponse:
            page = leader.shard.peek(request.stream, request.group, request.state, key, cursor)
            response = pb.PeekResponse(cursor=page.cursor)
            for chunk, location in page.records:
                peeked = response.records.add(location=unary.on_wall_clock(leader, location))
                peeked.record.CopyFrom(next(unary.unpack([chunk], leader.shard_id)))
            return response

        return await self._resolver.read_group(request, read)

    async def search_dead_letters(
        self, request: pb.SearchDeadLettersRequest
    ) -> DeadLettersResponse:
        cursor = checked_cursor(request)
        key = request.key if request.HasField("key") else None
        reason = request.reason if request.HasField("reason") else None

        def read(leader: ShardLeader) -> DeadLettersResponse:
            stream, group = request.stream, request.group
            return leader.shard.dead_letters(stream, group, cursor, key=key, reason=reason)

        return await self._resolver.read_group(request, read)

    async def count_dead_letters(self, request: DeadLettersRequest) -> pb.DeadLetterCounts:
        cursor = checked_cursor(request)
        return await self._resolver.read_group(
            request, lambda leader: leader.shard.count_dead(request.stream, request.group, cursor)
        )

    async def list_consumers(self, request: pb.ConsumersRequest) -> pb.ConsumersResponse:
        async def read(leader: ShardLeader) -> pb.ConsumersResponse:
            await unary.catch_up(leader)
            group_id = leader.shard.group(request.stream, request.group).id
            return pb.ConsumersResponse(consumers=leader.dispatcher.consumers(group_id))

        return await self._resolver.serve(
            read, request.stream, request.group, shard=named_shard(request)
        )

    async def get_stream_sizes(self, request: pb.StreamSizesRequest) -> pb.StreamSizesResponse:
        limits.check_size("the request", len(request.streams), _MAX_STREAMS_PER_CALL, "streams")
        for stream in request.streams or [""]:  # To name none is to name a bad one.
            caller.get().require(Right.ANY, stream)
            self._resolver.check_names(stream)
        leader, response = self._router.shard_leader(request.shard), pb.StreamSizesResponse()
        await unary.catch_up(leader)
        for index, stream in enumerate(request.streams):
            await allowance.get().time_slice(mid_work=True)
            if leader.redirect is not None:
                raise leader.redirect
            with contextlib.suppress(RefusedError):
                size = leader.shard.stream_size(stream)
                response.sizes[index].CopyFrom(size)
        return response

    def _require_rules_for(self, request: GroupRequest) -> None:
        if names := declarations.newer_names(request.settings):
            feature = "pausing a group" if names[0] == "paused" else f"the setting {names[0]}"
            self._gate.require(2, feature)

    async def _change(
        self,
        command: Command,
        names: Cancel | Reschedule | Seek,
        request: pb.CancelRequest | pb.RescheduleRequest | pb.SeekRequest,
    ) -> Changed:
        async def change(leader: ShardLeader) -> Changed:
            [outcome] = await unary.write(leader, [command])
            return outcome.changed

        return await self._resolver.serve(
            change, names.stream, names.group, shard=named_shard(request)
        )

    async def _create_stream(self, stream: str) -> None:
        """Wait until this node's copy of the catalog has it, since hand-ons are routed by that."""
        for pause in range(_MAX_CATALOG_PAUSES):
            if self._resolver.resolve_locally(stream, ""):
                return
            if pause:
                await asyncio.sleep(_CATALOG_PAUSE_S)
            else:
                await self._resolver.create_stream(stream)
        raise RefusedError(Refusal.BUSY, f"this node has yet to hear of {stream!r}; try again")


async def _await_result(request: pb.ResultRequest, leader: ShardLeader) -> pb.ResultResponse:
    shard, stream, group, offset = leader.shard, request.stream, request.group, request.offset
    await unary.catch_up(leader)
    _require_activated(leader)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(request.wait_ms / SECOND_MS):
            while request.wait_ms and shard.is_unfinished(stream, group, offset):
                group_id = shard.group(stream, group).id
                await unary.wait(
                    leader, stream, partial(leader.job_watchers.watching, group_id, offset)
                )
    if leader.redirect is not None:
        raise leader.redirect
    if not shard.is_unfinished(stream, group, offset):
        await unary.reserve(leader, len(shard.result(stream, group, offset).result))
    return shard.result(stream, group, offset, leader.now_ms())


def _require_activated(leader: ShardLeader) -> None:
    """A shard follows the cluster's rules with its next entry, but a read makes none."""
    if leader.shard.rules < 2:
        raise RefusedError(Refusal.BUSY, "rules 2 are being activated; try again")
