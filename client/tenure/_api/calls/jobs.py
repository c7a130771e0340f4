"""The calls that look at or change single jobs."""

import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from typing import TypeVar

from tenure._core import commands, rpcs
from tenure._core.core import Core, FeedPlan, Plan
from tenure._core.net import unary
from tenure._core.net.routes import Route
from tenure._core.net.rules import require_job_control
from tenure._core.readers import GroupReader
from tenure._types import arguments, replies
from tenure._types.arguments import Duration
from tenure._types.errors import InvalidArgument, JobFailed, NotFinished, NotFound
from tenure._types.records import Job, Record
from tenure._types.results import DeadLetter, Location, Receipt, State
from tenure_proto import routing
from tenure_proto.v1 import jobs_pb2 as pb
from tenure_proto.v1 import records_pb2
from tenure_proto.v1.admin_pb2 import LocateRequest
from tenure_proto.v1.commands_pb2 import Cancel, Command, Reschedule

T = TypeVar("T")

_LONG_POLL_S = 30
_PEEKED_STATES = {
    State.READY: records_pb2.READY,
    State.DELAYED: records_pb2.DELAYED,
    State.INFLIGHT: records_pb2.INFLIGHT,
}


def locate(
    stream: str, group: str, shard: int, offset: int, *, timeout: Duration | None = None
) -> Plan[Location]:
    """Say where one record stands in a group. Raises `NotFound` or `Unavailable`."""
    arguments.check_group(stream, group)
    shard, offset = arguments.shard_id(shard), arguments.offset(offset)
    request = LocateRequest(stream=stream, group=group, shard=shard, offset=offset)

    async def ask(core: Core, deadline: float) -> Location:
        found = await unary.call(core.cluster, shard, rpcs.LOCATE, request, deadline)
        return replace(replies.location(found), shard=shard, offset=offset)  # 0.1.0 lacks them.

    return _on_shard(stream, group, shard, timeout, ask)


def find(
    stream: str, group: str, id: str, *, key: str | None = None, timeout: Duration | None = None
) -> Plan[Location]:
    """Locate the newest record with this id that is unfinished or dead in a group, however old.

    If it was published with a `key`, giving that saves asking the other shards. Raises `NotFound`
    or `Unavailable`.
    """
    arguments.check_group(stream, group)
    if not arguments.text("id", id):
        raise InvalidArgument("id is empty; give the id that the job was published with")
    key, timeout_s = arguments.text("key", "" if key is None else key), arguments.timeout_s(timeout)

    async def plan(core: Core) -> Location:
        deadline = core.deadline(timeout_s)
        await require_job_control(core.cluster, "finding a job by its id", deadline)

        async def search(route: Route) -> Location:
            keyed_shard = routing.route(key, "", route.shard_ids)
            found, missing = [], []
            for shard in route.shard_ids if keyed_shard is None else [keyed_shard]:
                request = pb.FindRequest(stream=stream, group=group, shard=shard, id=id)
                try:
                    found.append(
                        await unary.call(core.cluster, shard, rpcs.FIND, request, deadline)
                    )
                except NotFound as error:
                    missing.append(error)
            if not found:
                raise missing[0]
            return replies.location(max(found, key=attrgetter("published_ms")))

        return await core.routes.attempt(stream, group, deadline, search)

    return plan


def peek(
    stream: str,
    group: str,
    state: State | str = "ready",
    key: str | None = None,
    *,
    timeout: Duration | None = None,
) -> FeedPlan[Job]:
    """Iterate a group's "ready", "delayed" or "inflight" records, or only those with a key.

    It leases nothing. On each shard they come by offset, which need not be the order of their
    leases. Raises `NotFound`, and `Unavailable` if a page takes longer than `timeout`.
    """
    arguments.check_group(stream, group)
    if arguments.text("state", state) not in _PEEKED_STATES:
        raise InvalidArgument(
            f"state is {str(state)!r}; it must be 'ready', 'delayed' or 'inflight'"
        )
    key = None if key is None else arguments.text("key", key)
    timeout_s = arguments.timeout_s(timeout)
    request = pb.PeekRequest(
        stream=stream, group=group, state=_PEEKED_STATES[State(state)], key=key
    )

    def jobs_of(page: pb.PeekResponse) -> Iterator[Job]:
        for peeked in page.records:
            job = Job._of(stream, peeked.record)
            job.location = replies.location(peeked.location)
            yield job

    return lambda core: GroupReader(core, rpcs.PEEK, request, jobs_of, timeout_s)


def cancel(
    stream: str, group: str, job: Receipt | Location | Record, *, timeout: Duration | None = None
) -> Plan[bool]:
    """Discard a job. Return True if it was Ready or Delayed, and now will never run in the group.

    Raises `NotFound` if there is no such group, `Unavailable` or `OutcomeUnknown`.
    """
    arguments.check_group(stream, group)
    shard, offset = shard_and_offset(stream, job)
    command = Command(cancel=Cancel(stream=stream, group=group, offset=offset))
    return _amend(stream, group, shard, command, timeout)


def reschedule(
    stream: str,
    group: str,
    job: Receipt | Location | Record,
    delay: Duration | datetime,
    *,
    timeout: Duration | None = None,
) -> Plan[bool]:
    """Make a job due after `delay`, or at that time. Return True if it was Ready or Delayed.

    It keeps its expiry, so one that is made due after that never runs.

    Raises `NotFound` if there is no such group, `Unavailable` or `OutcomeUnknown`.
    """
    arguments.check_group(stream, group)
    shard, offset = shard_and_offset(stream, job)
    command = Command(reschedule=Reschedule(stream=stream, group=group, offset=offset))
    if isinstance(delay, datetime):
        command.reschedule.due_at_ms = arguments.date_ms("delay", delay)
    else:
        command.reschedule.delay_ms = arguments.delay_ms(delay)
    return _amend(stream, group, shard, command, timeout)


def result(
    stream: str,
    group: str,
    receipt: Receipt | Location | Record,
    wait: Duration = 0,
    *,
    timeout: Duration | None = None,
) -> Plan[bytes | None]:
    """Return the result that a job was completed with, or None if it was completed without one.

    Raises `JobFailed` if it ended any other way, `NotFinished` if it has not ended after `wait`,
    `NotFound` once the group's `keep_results` has passed, and `Unavailable` after `wait` plus
    `timeout`.
    """
    arguments.check_group(stream, group)
    (shard, offset), wait_s = (
        shard_and_offset(stream, receipt),
        arguments.seconds_left("wait", wait),
    )
    name = f"the job at offset {offset} of {stream!r}, shard {shard},"

    async def ask(core: Core, deadline: float) -> bytes | None:
        now = core.scheduler.now
        wait_ends, deadline = now() + wait_s, deadline + wait_s
        request = pb.ResultRequest(stream=stream, group=group, shard=shard, offset=offset)

        def set_wait(address: str) -> None:
            request.wait_ms = math.ceil(1000 * max(0, min(wait_ends - now(), _LONG_POLL_S)))

        while True:
            reply = await unary.call(
                core.cluster, shard, rpcs.GET_RESULT, request, deadline, before_attempt=set_wait
            )
            if reply.status == pb.ResultResponse.COMPLETED:
                return reply.result if reply.HasField("result") else None
            if reply.status == pb.ResultResponse.FAILED:
                error = JobFailed(f"{name} failed: {reply.reason or 'no reason was given'}")
                error.reason, error.traceback = reply.reason, reply.traceback or None
                raise error
            if now() >= wait_ends:
                raise NotFinished(f"{name} has not finished in group {group!r}")

    return _on_shard(stream, group, shard, timeout, ask, "a result")


def shard_and_offset(stream: str, job: object) -> tuple[int, int]:
    if not isinstance(job, Receipt | Location | Record | DeadLetter):
        raise arguments.wrong_type("the job", "a Receipt, a Location or a Record", job)
    if isinstance(job, Record) and job.stream != stream:
        raise InvalidArgument(f"the job is a record of stream {job.stream!r}, not of {stream!r}")
    return arguments.shard_id(job.shard), arguments.offset(job.offset)


def _amend(
    stream: str, group: str, shard: int, command: Command, timeout: Duration | None
) -> Plan[bool]:
    kind = command.WhichOneof("kind")

    async def change(core: Core, deadline: float) -> bool:
        what = f"the {kind} in group {group!r}"
        return (await commands.run(core, shard, command, what, deadline)).changed.changed

    return _on_shard(stream, group, shard, timeout, change, f"a {kind}")


def _on_shard(
    stream: str,
    group: str,
    shard: int,
    timeout: Duration | None,
    act: Callable[[Core, float], Awaitable[T]],
    new_feature: str = "",
) -> Plan[T]:
    """Act on one shard of a group, by a deadline. `new_feature` names it if it needs rules 2."""
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> T:
        deadline = core.deadline(timeout_s)
        if new_feature:
            await require_job_control(core.cluster, new_feature, deadline)

        async def on_route(route: Route) -> T:
            route.check_shard(shard)
            return await act(core, deadline)

        return await core.routes.attempt(stream, group, deadline, on_route)

    return plan
