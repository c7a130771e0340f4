"""The calls of the Jobs service that declare, delete and list schedules.

The catalog's leader serves the changes. Each shard's leader lists the schedules that it fires,
since only it knows their next and last slots.
"""

from functools import partial

from tenure_cluster import timing
from tenure_cluster.api import outgoing, unary
from tenure_cluster.catalog import declarations, schedules
from tenure_cluster.leadership.replies import reply_to
from tenure_cluster.node.node import Node
from tenure_cluster.security.access import Right
from tenure_cluster.security.guard import caller
from tenure_proto import batches, limits
from tenure_proto.units import MIB
from tenure_proto.v1 import jobs_pb2 as pb
from tenure_proto.v1.admin_pb2 import DeleteResponse
from tenure_proto.v1.catalog_pb2 import CatalogEntry
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.settings_pb2 import ScheduleInfo

_SCHEDULES_PER_PAGE = 500
_PAGE_BYTES = MIB


class ScheduleCalls:
    def __init__(self, node: Node) -> None:
        self._router = node.router
        self._policy = node.policy
        self._gate = node.gate
        self._clocks = node.clocks

    async def declare_schedule(self, request: pb.ScheduleRequest) -> pb.Schedule:
        self._gate.require(2, "a schedule")
        entry = CatalogEntry()
        schedule = entry.declare_schedule.schedule
        schedule.name, schedule.target.stream = request.name, request.stream
        schedule.first_ms = timing.first_ms(request.timing, self._clocks.wall_ms())
        schedule.timing.CopyFrom(request.timing)
        [item] = outgoing.to_items([request.record], self._policy.max_payload_bytes)
        # Sorted, so that declaring the same again changes nothing.
        in_order = item._replace(headers=dict(sorted((item.headers or {}).items())))
        schedule.batch = batches.encode([batches.Item(*in_order).with_controls(item.controls)])
        schedules.check(schedule)
        await self._change_schedule(request.name, entry)
        return _shown(schedule)

    async def delete_schedule(self, request: pb.DeleteScheduleRequest) -> DeleteResponse:
        self._gate.require(2, "a schedule")
        limits.check_name("schedule", request.name)
        declarations.check_request_id(request.request_id)
        await self._change_schedule(request.name, CatalogEntry(delete_schedule=request))
        return DeleteResponse()

    async def list_schedules(self, request: pb.SchedulesRequest) -> pb.SchedulesResponse:
        limits.check_offset(request.cursor)
        leader, page = self._router.shard_leader(request.shard), pb.SchedulesResponse()
        await unary.catch_up(leader)
        size_bytes = 0
        for seen, state in enumerate(leader.shard.schedules.after(request.cursor), 1):
            if caller.get().allows(Right.ANY, state.info.target.stream):
                shown = page.schedules.add()
                shown.CopyFrom(_shown(state.info))
                if state.HasField("next_ms"):
                    shown.next_ms = state.next_ms
                if state.HasField("last_ms"):
                    shown.last_ms = state.last_ms
            size_bytes += len(state.info.batch)
            if seen == _SCHEDULES_PER_PAGE or size_bytes >= _PAGE_BYTES:
                page.cursor = state.info.id
                break
        return page

    async def _change_schedule(self, name: str, entry: CatalogEntry) -> None:
        """To replace or delete a schedule takes the right to publish where it does."""
        leader = self._router.catalog_leader()
        await reply_to(leader.read)
        if leader.redirect is None and (earlier := leader.catalog.schedules.get(name)):
            caller.get().require(Right.PUBLISH, earlier.target.stream)
        await reply_to(partial(leader.change, entry))


def _shown(schedule: ScheduleInfo) -> pb.Schedule:
    [item] = batches.items(Batch.FromString(schedule.batch))
    return pb.Schedule(
        name=schedule.name,
        stream=schedule.target.stream,
        timing=schedule.timing,
        record=outgoing.from_item(item),
    )
