"""Pausing and resuming a group, changing its limits, purging it and seeking.

An action that asks first has two routes at one path: a GET that shows the question, and the POST.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from starlette.responses import Response

from tenure._display import formatting
from tenure._display.parsing import parse_limit, parse_seconds, parse_start, parse_time
from tenure._types.results import GroupInfo
from tenure._web.dashboard import urls
from tenure._web.dashboard.pages import group_reads
from tenure._web.dashboard.pages.group_reads import PATH
from tenure._web.dashboard.routing import action, page
from tenure._web.dashboard.visit import Visit


class _Limit(NamedTuple):
    """One field of the form. Its name is that of the argument of `update_group`."""

    label: str
    hint: str
    parse: Callable[[str], object]
    write: Callable[[Any], str] = str


_LIMITS = {
    "max_inflight": _Limit("Max inflight", "Over all workers together", parse_limit),
    "max_per_key": _Limit("Max per key", "Inflight jobs of one key", parse_limit),
    "rate": _Limit("Rate", "Such as 20/s, 100/m or 5/h", str),
    "burst": _Limit("Burst", "Leases that the rate allows at once", parse_limit),
    "lease": _Limit("Lease", "Such as 30s or 5m", parse_seconds, formatting.duration),
    "max_attempts": _Limit("Max attempts", "Before a job is a dead letter", parse_limit),
    "keep_results": _Limit("Keep results", "Such as 1h or 7d", parse_seconds, formatting.duration),
}


async def _pause(visit: Visit) -> Response:
    with visit.client() as client:
        return _changed(visit, "Paused", await client.pause(*visit.group_key))


async def _resume(visit: Visit) -> Response:
    with visit.client() as client:
        return _changed(visit, "Resumed", await client.resume(*visit.group_key))


async def _ask_limits(visit: Visit) -> Response:
    group = await group_reads.group_now(visit)
    values = {
        name: limit.write(value) if (value := getattr(group.info, name)) else ""
        for name, limit in _LIMITS.items()
    }
    return visit.render("dialogs/limits.html", group=group, limits=_LIMITS, values=values)


async def _change_limits(visit: Visit) -> Response:
    """Send only what was edited, so that what somebody else has changed meanwhile stays."""
    form = visit.form
    edited: dict[str, Any] = {
        name: visit.field(name, limit.label, limit.parse, if_empty="0")
        for name, limit in _LIMITS.items()
        if form.get(name, "").strip() != form.get(f"was_{name}", "")
    }
    if form.get("fair", "") != form.get("was_fair", ""):
        edited["fair"] = bool(form.get("fair"))
    if not edited:
        return visit.done("Nothing was changed.", urls.group(visit.group_key))
    with visit.client() as client:
        info = await client.update_group(*visit.group_key, **edited)
    return _changed(visit, "Changed the limits of", info)


async def _ask_purge(visit: Visit) -> Response:
    counted_at = datetime.now(UTC)  # First, so that the count covers every job that is purged.
    group = await group_reads.group_now(visit)
    return visit.render("dialogs/purge.html", group=group, counted_at=counted_at)


async def _purge(visit: Visit) -> Response:
    """Jobs that were published after the question was asked were not counted in it, and stay."""
    before = visit.field("before", "The time", parse_time)
    with visit.client() as client:
        count = await client.purge(*visit.group_key, before=before)
    return visit.done_changing_jobs(f"Purged {formatting.counted(count, 'job')}.")


async def _ask_seek(visit: Visit) -> Response:
    return visit.render("dialogs/seek.html", group=await group_reads.group_now(visit))


async def _seek(visit: Visit) -> Response:
    start = visit.field("start", "Start", parse_start)
    with visit.client() as client:
        await client.seek(*visit.group_key, start)
    return visit.done_changing_jobs("The group has started over. It is still paused.")


def _changed(visit: Visit, verb: str, info: GroupInfo) -> Response:
    visit.monitor.note_change(info)
    return visit.done(f"{verb} {info.stream}/{info.name}.", urls.group(visit.group_key))


ROUTES = [
    action(f"{PATH}/pause", _pause),
    action(f"{PATH}/resume", _resume),
    page(f"{PATH}/limits", _ask_limits),
    action(f"{PATH}/limits", _change_limits),
    page(f"{PATH}/purge", _ask_purge),
    action(f"{PATH}/purge", _purge),
    page(f"{PATH}/seek", _ask_seek),
    action(f"{PATH}/seek", _seek),
]
