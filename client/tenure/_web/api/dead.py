"""Listing, counting, redriving and discarding dead letters."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from typing_extensions import TypedDict

from tenure._api.calls import dead
from tenure._types.errors import InvalidArgument
from tenure._types.results import DeadLetter, DeadReason
from tenure._web.api import paging
from tenure._web.api.fields import (
    GROUP,
    MAX_ITEMS,
    Body,
    GroupName,
    KeyFilter,
    Offset,
    Shard,
    StreamName,
    Time,
    doc,
)
from tenure._web.api.groups import Count
from tenure._web.api.operations import Call, Routes
from tenure._web.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from tenure._web.dead_letters import Filter, letter_at, sweep_matching

routes = Routes("Dead letters")

_DEAD = GROUP + "/dead-letters"
_ReasonFilter = Annotated[str | None, doc("Only those with exactly this reason.")]


class ShardOffset(Body):
    """Where a dead letter's record is."""

    shard: Shard
    offset: Offset


class Selection(Body, total=False):
    """Either `letters`, or `all`, or any of `key`, `reason` and `died_by`, which must all match."""

    letters: Annotated[list[ShardOffset], doc("These letters.", max_length=MAX_ITEMS)]
    all: Annotated[bool, doc("Every letter.")]
    key: Annotated[str, doc("Those with exactly this key.")]
    reason: Annotated[str, doc("Those with exactly this reason.")]
    died_by: Annotated[Time, doc("Those that died no later than this time.")]


class DeadLetters(Page):
    """A page of dead letters. With a filter it may be empty, and yet not the last."""

    letters: Annotated[list[DeadLetter], doc("One shard after another, and on each by offset.")]


class DeadSummary(TypedDict):
    """A group's dead letters, counted by reason."""

    total: Annotated[int, doc("How many letters there are, whatever their reasons.")]
    reasons: Annotated[list[DeadReason], doc("The most frequent first.")]


@routes("GET", _DEAD)
async def list_dead_letters(
    call: Call,
    stream: StreamName,
    group: GroupName,
    key: KeyFilter = None,
    reason: _ReasonFilter = None,
    cursor: Cursor = "",
    limit: Limit = DEFAULT_LIMIT,
) -> DeadLetters:
    """List a group's dead letters"""
    listing = dead.dead_letters(stream, group, key=key, reason=reason, timeout=call.timeout)
    page, following = await paging.by_place(call, listing, cursor, limit)
    return {"letters": page, "next": following}


@routes("GET", _DEAD + "/summary")
async def dead_summary(
    call: Call,
    stream: StreamName,
    group: GroupName,
    limit: Annotated[Limit, doc("The most reasons to give.")] = DEFAULT_LIMIT,
) -> DeadSummary:
    """Count a group's dead letters by reason"""
    reasons = await call.client.dead_summary(stream, group, timeout=call.timeout)
    return {"total": sum(each.letters for each in reasons), "reasons": paging.cut(reasons, limit)}


@routes("POST", _DEAD + "/redrive")
async def redrive_dead(call: Call, stream: StreamName, group: GroupName, body: Selection) -> Count:
    """Make dead letters Ready again, at attempt 1"""
    sweep = partial(call.client.redrive_dead, timeout=call.timeout)
    return {"count": await _take(call, sweep, stream, group, body)}


@routes("POST", _DEAD + "/discard")
async def discard_dead(call: Call, stream: StreamName, group: GroupName, body: Selection) -> Count:
    """Drop dead letters"""
    sweep = partial(call.client.discard_dead, timeout=call.timeout)
    return {"count": await _take(call, sweep, stream, group, body)}


async def _take(
    call: Call, sweep: Callable[..., Awaitable[int]], stream: str, group: str, chosen: Selection
) -> int:
    only = Filter(key=chosen.get("key"), reason=chosen.get("reason"), died_by=chosen.get("died_by"))
    if ("letters" in chosen) + chosen.get("all", False) + (only != Filter()) != 1:
        raise InvalidArgument("give exactly one of: letters; all as true; key, reason or died_by")
    if chosen.get("all"):
        return await sweep(stream, group, all=True)
    if "letters" in chosen:
        return await sweep(stream, group, [letter_at(**place) for place in chosen["letters"]])
    return await sweep_matching(call.client, sweep, stream, group, only, call.timeout)
