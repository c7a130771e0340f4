"""Declaring, changing and counting groups."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Annotated

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from tenure._api.reads import descriptions
from tenure._types.results import ConsumerInfo, GroupInfo, Ledger
from tenure._web.api import paging
from tenure._web.api.fields import (
    GROUP,
    MAX_DELAY_S,
    STREAM,
    Body,
    GroupName,
    LeaseLength,
    Start,
    StreamName,
    Time,
    doc,
)
from tenure._web.api.operations import Call, Routes
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from tenure_proto import limits

routes = Routes("Groups")

_Count = Annotated[int, Field(ge=0, le=limits.MAX_COUNT)]


def _text_or_zero(rate: object) -> object:
    """Give one plain message, where pydantic would give one for each member of the union."""
    if isinstance(rate, str) or (type(rate) is int and rate == 0):
        return rate
    raise ValueError("must be like '20/s' or '5/h', or 0 for no limit")


class GroupChanges(Body, total=False):
    """The settings that can change. A limit holds over all consumers, and 0 lifts it."""

    lease: Annotated[LeaseLength, doc("For how many seconds a message is leased.")]
    max_attempts: Annotated[
        int, doc("After so many, a record is a dead letter.", ge=1, le=limits.MAX_ATTEMPTS)
    ]
    max_inflight: Annotated[_Count, doc("The most records that may be Inflight.")]
    rate: Annotated[
        str | Annotated[int, Field(ge=0, le=0)],
        BeforeValidator(_text_or_zero),
        doc("How fast to lease, as in `20/s` or `5/h`."),
    ]
    burst: Annotated[_Count, doc("How many of the `rate` may be leased at once.")]
    max_per_key: Annotated[_Count, doc("The most records of one key that may be Inflight.")]
    fair: Annotated[bool, doc("Keys take turns.")]
    keep_results: Annotated[
        float, doc("For how many seconds results are kept.", ge=0, le=MAX_DELAY_S)
    ]


class GroupSettings(GroupChanges, total=False):
    """A group's settings. Those left out get their defaults, or stay as they are."""

    ordered: Annotated[bool, doc("The records of each key are leased one at a time, in order.")]
    start: Start


class Seek(Body):
    """Where the group is to start over."""

    start: Start


class Purge(Body, total=False):
    """Which Ready and Delayed records to discard. The default is all."""

    before: Annotated[Time | None, doc("Only those that were published before this time.")]


@dataclass(frozen=True, slots=True, kw_only=True)
class Group(GroupInfo):
    """A group's settings and its ledger. A limit of 0, or a `rate` of null, means none."""

    ledger: Ledger


class Groups(Page):
    """A page of a stream's groups."""

    groups: Annotated[list[GroupInfo], doc("By name.")]


class GroupLedger(TypedDict):
    """The ledger of one group."""

    stream: StreamName
    group: GroupName
    ledger: Ledger


class Ledgers(Page):
    """A page of ledgers."""

    ledgers: Annotated[list[GroupLedger], doc("By stream, then by group.")]


class Consumers(Page):
    """A page of those who are attached to a group."""

    consumers: Annotated[list[ConsumerInfo], doc("By name.")]


class Count(TypedDict):
    """The work is done."""

    count: Annotated[int, doc("How many records it took.")]


@routes("GET", GROUP)
async def get_group(call: Call, stream: StreamName, group: GroupName) -> Group:
    """Get a group's settings and ledger"""
    info = await call.run(descriptions.group(stream, group, call.timeout))
    settings = {field.name: getattr(info, field.name) for field in fields(info)}
    return Group(**settings, ledger=await call.client.ledger(stream, group, timeout=call.timeout))


@routes("PUT", GROUP)
async def declare_group(
    call: Call, stream: StreamName, group: GroupName, body: GroupSettings
) -> GroupInfo:
    """Declare a group

    Create it and, if need be, its stream, or check that it has the settings given. A setting that
    nobody has given before is set, unless it can never change. Any other difference is a CONFLICT.
    """
    return await call.client.declare_group(stream, group, **body, timeout=call.timeout)


@routes("PATCH", GROUP)
async def update_group(
    call: Call, stream: StreamName, group: GroupName, body: GroupChanges
) -> GroupInfo:
    """Change a group's settings"""
    return await call.client.update_group(stream, group, **body, timeout=call.timeout)


@routes("DELETE", GROUP)
async def delete_group(call: Call, stream: StreamName, group: GroupName) -> None:
    """Delete a group

    Its leases and dead letters go with it. For a day, only declaring brings it back.
    """
    await call.client.delete_group(stream, group, timeout=call.timeout)


@routes("GET", STREAM + "/groups")
async def list_groups(
    call: Call, stream: StreamName, cursor: Cursor = "", limit: Limit = DEFAULT_LIMIT
) -> Groups:
    """List a stream's groups"""
    found = await call.client.groups(stream, timeout=call.timeout)
    page, following = paging.by_name(found, attrgetter("name"), paging.as_is, cursor, limit)
    return {"groups": page, "next": following}


@routes("POST", GROUP + "/pause")
async def pause(call: Call, stream: StreamName, group: GroupName) -> GroupInfo:
    """Pause a group

    Nothing more is leased until it is resumed. Running jobs finish, and publishing goes on.
    """
    return await call.client.pause(stream, group, timeout=call.timeout)


@routes("POST", GROUP + "/resume")
async def resume(call: Call, stream: StreamName, group: GroupName) -> GroupInfo:
    """Resume a paused group"""
    return await call.client.resume(stream, group, timeout=call.timeout)


@routes("POST", GROUP + "/seek")
async def seek(call: Call, stream: StreamName, group: GroupName, body: Seek) -> None:
    """Start a group over

    Its ledger, dead letters and results are dropped. It must be paused, with nothing Inflight.
    """
    await call.client.seek(stream, group, body["start"], timeout=call.timeout)


@routes("POST", GROUP + "/purge")
async def purge(call: Call, stream: StreamName, group: GroupName, body: Purge) -> Count:
    """Discard a group's Ready and Delayed records"""
    return {"count": await call.client.purge(stream, group, **body, timeout=call.timeout)}


@routes("GET", GROUP + "/consumers")
async def list_consumers(
    call: Call,
    stream: StreamName,
    group: GroupName,
    cursor: Cursor = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Consumers:
    """List a group's workers and waiting polls"""
    found = await call.client.consumers(stream, group, timeout=call.timeout)
    page, following = paging.by_name(found, attrgetter("name"), paging.as_is, cursor, limit)
    return {"consumers": page, "next": following}


@routes("GET", "/v1/ledgers")
async def list_ledgers(
    call: Call,
    stream: Annotated[StreamName | None, doc("Only this stream's groups.")] = None,
    cursor: Cursor = "",
    limit: Limit = DEFAULT_LIMIT,
) -> Ledgers:
    """List the ledgers of all groups"""
    found = await call.client.ledgers(stream, timeout=call.timeout)

    def show(names: tuple[str, str]) -> GroupLedger:
        return {"stream": names[0], "group": names[1], "ledger": found[names]}

    # A comma sorts before every character of a name, so the order is by stream, then by group.
    page, following = paging.by_name(found, ",".join, show, cursor, limit)
    return {"ledgers": page, "next": following}
