"""Looking at and changing single jobs."""

from typing import Annotated, Literal

from typing_extensions import TypedDict

from tenure._api.calls import jobs
from tenure._types.errors import JobFailed, NotFinished
from tenure._types.results import Location, Receipt
from tenure._web.api import paging
from tenure._web.api.fields import (
    GROUP,
    Body,
    GroupName,
    KeyFilter,
    Offset,
    SecondsOrTime,
    Shard,
    StreamName,
    Wait,
    doc,
)
from tenure._web.api.operations import Call, Routes
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from tenure._web.api.records import Payload, Record, show_payload, show_record

routes = Routes("Jobs")

_JOB = GROUP + "/jobs/{shard}/{offset}"


class Reschedule(Body):
    """When the job is to be due."""

    delay: Annotated[SecondsOrTime, doc("After these seconds, or at this time. 0 is now.")]


class Job(Record):
    """A record, and where it stands in the group. It is not leased."""

    location: Location


class Jobs(Page):
    """A page of jobs. With a `key` it may be empty, and yet not the last."""

    jobs: Annotated[list[Job], doc("One shard after another, and on each by offset.")]


class Changed(TypedDict):
    """The shard has answered."""

    changed: Annotated[bool, doc("False if the job was neither Ready nor Delayed.")]


class Completed(TypedDict):
    """The job was completed."""

    state: Literal["completed"]
    result: Annotated[Payload | None, doc("Null if it was completed without one.")]


class Failed(TypedDict):
    """The job ended in another way."""

    state: Literal["failed"]
    reason: Annotated[
        str, doc("A dead letter's reason, or `cancelled`, `purged`, `discarded` or `expired`.")
    ]
    traceback: Annotated[str | None, doc("That of its last attempt.")]


class Unfinished(TypedDict):
    """The job is still Ready, Delayed or Inflight."""

    state: Literal["unfinished"]


Outcome = Annotated[Completed | Failed | Unfinished, doc("How the job ended, if it has.")]


@routes("GET", GROUP + "/jobs")
async def peek(
    call: Call,
    stream: StreamName,
    group: GroupName,
    state: Annotated[Literal["ready", "delayed", "inflight"], doc("Which jobs to list.")] = "ready",
    key: KeyFilter = None,
    cursor: Cursor = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Jobs:
    """List a group's jobs in one state"""
    listing = jobs.peek(stream, group, state, key, timeout=call.timeout)
    page, following = await paging.by_place(call, listing, cursor, limit)
    shown: list[Job] = [{"location": job.location, **show_record(job)} for job in page]
    return {"jobs": shown, "next": following}


@routes("GET", GROUP + "/find")
async def find(
    call: Call,
    stream: StreamName,
    group: GroupName,
    id: Annotated[str, doc("The id that the job was published with.", min_length=1)],
    key: Annotated[str | None, doc("Its key, which saves asking the other shards.")] = None,
) -> Location:
    """Find a job by its id

    It finds the newest record with this id that is unfinished or dead in the group, however old.
    """
    return await call.client.find(stream, group, id, key=key, timeout=call.timeout)


@routes("GET", _JOB)
async def locate(
    call: Call, stream: StreamName, group: GroupName, shard: Shard, offset: Offset
) -> Location:
    """Say where a job stands"""
    return await call.client.locate(stream, group, shard, offset, timeout=call.timeout)


@routes("POST", _JOB + "/cancel")
async def cancel(
    call: Call, stream: StreamName, group: GroupName, shard: Shard, offset: Offset
) -> Changed:
    """Discard a job that is Ready or Delayed"""
    job = Receipt(shard, offset)
    return {"changed": await call.client.cancel(stream, group, job, timeout=call.timeout)}


@routes("POST", _JOB + "/reschedule")
async def reschedule(
    call: Call, stream: StreamName, group: GroupName, shard: Shard, offset: Offset, body: Reschedule
) -> Changed:
    """Change when a Ready or Delayed job is due

    It keeps its expiry, so one that is made due after that never runs.
    """
    job, delay = Receipt(shard, offset), body["delay"]
    changed = await call.client.reschedule(stream, group, job, delay, timeout=call.timeout)
    return {"changed": changed}


@routes("GET", _JOB + "/result")
async def result(
    call: Call, stream: StreamName, group: GroupName, shard: Shard, offset: Offset, wait: Wait = 0
) -> Outcome:
    """Get a job's result, or wait for it

    A job that has failed or not finished is a state, not an error. After the group's
    `keep_results` it is NOT_FOUND.
    """
    job = Receipt(shard, offset)
    if wait:
        call.will_wait()
        async with call.interruptible():
            return await _outcome(call, stream, group, job, wait)
    return await _outcome(call, stream, group, job, 0)


async def _outcome(call: Call, stream: str, group: str, job: Receipt, wait_s: float) -> Outcome:
    try:
        value = await call.client.result(stream, group, job, wait_s, timeout=call.timeout)
    except JobFailed as failure:
        return Failed(state="failed", reason=failure.reason, traceback=failure.traceback)
    except NotFinished:
        return Unfinished(state="unfinished")
    return Completed(state="completed", result=None if value is None else show_payload(value))
