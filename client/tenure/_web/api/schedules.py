"""Declaring, listing and deleting schedules."""

from datetime import datetime
from operator import attrgetter
from typing import Annotated, NotRequired

from pydantic import with_config

from tenure._types import arguments, results
from tenure._types.errors import InvalidArgument, NotFound
from tenure._web.api import paging
from tenure._web.api.fields import STRICT, ScheduleName, StreamName, doc
from tenure._web.api.operations import Call, Routes
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from tenure._web.api.records import FORMS, Payload, RecordFields, keywords, one_of, show_payload
from tenure_proto import limits

routes = Routes("Schedules")

_SCHEDULE = "/v1/schedules/{name:name}"
_CRON = "A cron line, such as `0 9 * * mon-fri`."
_EVERY = "How many seconds lie between its slots."
_EXPIRES = "For how many seconds each record may be leased."
_Zone = Annotated[str, doc("The time zone of `cron`, such as `Europe/Paris`. The default is UTC.")]


@with_config(STRICT | one_of("cron", "every"))
class NewSchedule(RecordFields):
    """Exactly one of `cron` and `every`, and the record to publish. Its payload may be left out."""

    stream: StreamName
    cron: NotRequired[Annotated[str, doc(_CRON)]]
    every: NotRequired[Annotated[float, doc(_EVERY, ge=limits.MIN_EVERY_MS / 1000)]]
    tz: NotRequired[_Zone]
    expires: NotRequired[Annotated[float | None, doc(_EXPIRES, gt=0)]]


class Schedule(Payload):
    """A schedule, and the record that it publishes."""

    name: ScheduleName
    stream: StreamName
    cron: Annotated[str | None, doc(_CRON)]
    every: Annotated[float | None, doc(_EVERY)]
    tz: _Zone
    key: Annotated[str | None, doc("The key of each record.")]
    headers: Annotated[dict[str, str], doc("The headers of each record.")]
    priority: Annotated[int, doc("The priority of each record.")]
    expires: Annotated[float | None, doc(_EXPIRES)]
    next_at: Annotated[datetime | None, doc("Its next slot. Null in the reply to a declaration.")]
    last_at: Annotated[datetime | None, doc("Its last slot. Null in the reply to a declaration.")]


class Schedules(Page):
    """A page of the schedules that the token may see."""

    schedules: Annotated[list[Schedule], doc("By name.")]


@routes("GET", "/v1/schedules")
async def list_schedules(
    call: Call, cursor: Cursor = "", limit: Limit = DEFAULT_LIMIT
) -> Schedules:
    """List the schedules"""
    found = await call.client.schedules(timeout=call.timeout)
    page, following = paging.by_name(found, attrgetter("name"), _show, cursor, limit)
    return {"schedules": page, "next": following}


@routes("GET", _SCHEDULE)
async def get_schedule(call: Call, name: ScheduleName) -> Schedule:
    """Get a schedule, with its next and last slots"""
    arguments.check_name("schedule", name)
    for schedule in await call.client.schedules(timeout=call.timeout):
        if schedule.name == name:
            return _show(schedule)
    raise NotFound(f"there is no schedule {name!r}")


@routes("PUT", _SCHEDULE)
async def declare_schedule(call: Call, name: ScheduleName, body: NewSchedule) -> Schedule:
    """Declare a schedule

    The cluster publishes its record at each slot, with the slot's time in the header
    `tenure-scheduled-for`. The stream is created if need be. Declaring a name again replaces it.
    """
    if ("cron" in body) == ("every" in body):
        raise InvalidArgument("give exactly one of cron and every")
    if body.keys().isdisjoint(FORMS):
        body["text"] = ""
    return _show(await call.client.declare_schedule(name, **keywords(body), timeout=call.timeout))


@routes("DELETE", _SCHEDULE)
async def delete_schedule(call: Call, name: ScheduleName) -> None:
    """Delete a schedule"""
    await call.client.delete_schedule(name, timeout=call.timeout)


def _show(schedule: results.Schedule) -> Schedule:
    return {
        "name": schedule.name,
        "stream": schedule.stream,
        "cron": schedule.cron,
        "every": schedule.every,
        "tz": schedule.tz,
        "key": schedule.key,
        "headers": dict(schedule.headers),
        "priority": schedule.priority,
        "expires": schedule.expires,
        "next_at": schedule.next_at,
        "last_at": schedule.last_at,
        **show_payload(schedule.payload),
    }
