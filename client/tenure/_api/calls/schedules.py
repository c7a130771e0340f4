"""The calls on schedules."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from tenure._api.calls import changes
from tenure._api.reads import leaderless, listings
from tenure._core import rpcs
from tenure._core.core import Core, Plan
from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE
from tenure._core.net.rules import JOB_CONTROL
from tenure._types import arguments, replies
from tenure._types.arguments import Duration
from tenure._types.errors import InvalidArgument
from tenure._types.outgoing import UNSET, Payload, prepare
from tenure._types.results import Schedule
from tenure_proto.v1 import jobs_pb2 as pb
from tenure_proto.v1.admin_pb2 import StatusRequest
from tenure_proto.v1.records_pb2 import Controls

_FEATURE = "a schedule"


def declare_schedule(
    name: str,
    stream: str,
    *,
    cron: str | None = None,
    every: Duration | None = None,
    tz: str = "UTC",
    payload: Payload | None = None,
    json: Any = UNSET,
    key: str | None = None,
    headers: Mapping[str, str] | None = None,
    priority: int = 0,
    expires: Duration | None = None,
    timeout: Duration | None = None,
) -> Plan[Schedule]:
    """Have the cluster publish a record at each slot of a `cron` line in `tz`, or `every` so long.

    The record is as for `publish`, and empty by default. Its header "tenure-scheduled-for" has the
    slot's time. The stream is created if need be. Declaring a name again replaces its schedule.
    Only `schedules` gives `next_at` and `last_at`.

    Raises `InvalidArgument` for a bad cron line or time zone, `Unavailable` or `OutcomeUnknown`.
    """
    arguments.check_name("schedule", name)
    arguments.check_stream(stream)
    if (cron is None) == (every is None):
        raise TypeError("give exactly one of cron and every")
    request = pb.ScheduleRequest(name=name, stream=stream)
    request.timing.tz = arguments.text("tz", tz)
    if cron is not None:
        request.timing.cron = arguments.text("cron", cron)
    if every is not None:
        request.timing.every_ms = arguments.milliseconds("every", every)
    if expires is not None and not arguments.seconds("expires", expires):
        raise InvalidArgument("expires is 0, so no record of the schedule would ever run")
    if payload is None and json is UNSET:
        payload = b""
    item, _ = prepare(payload, json, key, None, headers, None, priority, expires)
    record = request.record
    record.payload, record.key = item.payload, item.key
    record.headers.update(headers or {})  # Not those of the trace that happens to be active.
    record.controls.CopyFrom(Controls(**item.controls._asdict()))
    return changes.change(
        rpcs.DECLARE_SCHEDULE, request, stream, replies.schedule, timeout, _FEATURE
    )


def delete_schedule(name: str, *, timeout: Duration | None = None) -> Plan[None]:
    """Stop a schedule. Raises `NotFound`, `Unavailable` or `OutcomeUnknown`."""
    arguments.check_name("schedule", name)
    request = pb.DeleteScheduleRequest(name=name)
    return changes.delete(rpcs.DELETE_SCHEDULE, request, "", timeout, _FEATURE)


def schedules(*, timeout: Duration | None = None) -> Plan[list[Schedule]]:
    """List the schedules by name, with their next and last slots. Raises `Unavailable`."""
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> list[Schedule]:
        cluster, deadline = core.cluster, core.deadline(timeout_s)
        status = await unary.call(cluster, ANY_NODE, rpcs.STATUS, StatusRequest(), deadline)
        found: list[Schedule] = []
        if status.cluster_id and max(status.rules, cluster.rules) < JOB_CONTROL:
            return found
        left_s = deadline - core.scheduler.now()
        shards = await leaderless.within(core, left_s, listings.list_shards(core))
        requests = [pb.SchedulesRequest(shard=shard) for shard in shards]
        while requests:
            request = requests.pop()
            page = await unary.call(cluster, request.shard, rpcs.LIST_SCHEDULES, request, deadline)
            found += map(replies.schedule, page.schedules)
            if page.cursor:
                requests.append(pb.SchedulesRequest(shard=request.shard, cursor=page.cursor))
        return sorted(found, key=attrgetter("name"))

    return plan
