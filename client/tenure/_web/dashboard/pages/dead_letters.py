"""Redriving and discarding dead letters: the chosen ones, those with one reason, or all.

The question says how many letters there are, and the form carries the time at which the last of
them died. So a letter that dies while somebody reads the question is left alone.

The reason travels in the URL, since a browser would change the line breaks in a form's field.
"""

from functools import partial
from typing import Literal

from starlette.responses import Response

from tenure._display import formatting
from tenure._display.parsing import parse_shard_offset, parse_time
from tenure._types.errors import InvalidArgument
from tenure._types.results import DeadLetter
from tenure._web import dead_letters
from tenure._web.dashboard.pages import group_reads
from tenure._web.dashboard.routing import action, page
from tenure._web.dashboard.visit import Visit, required

_Verb = Literal["redrive", "discard"]
_VERBS: dict[_Verb, str] = {"redrive": "Redrove", "discard": "Discarded"}


def _chosen(visit: Visit) -> list[DeadLetter] | None:
    """Return the letters that the URL names, or None if it selects by reason or asks for all."""
    if "reason" in visit.query or "all" in visit.query:
        return None
    places = sorted({parse_shard_offset(each) for each in visit.query.getlist("place")}, key=str)
    if not places or any(shard is None for shard, _ in places):
        raise InvalidArgument("choose one or more dead letters first")
    return [dead_letters.letter_at(shard or 0, offset) for shard, offset in places]


async def _ask(verb: _Verb, visit: Visit) -> Response:
    group = await group_reads.group_now(visit)
    reason, chosen = visit.query.get("reason"), _chosen(visit)
    count, died_by = chosen and len(chosen), None
    if chosen is None:
        reasons = await group_reads.dead_reasons(visit)
        if reasons.value is not None or reasons.error is not None:
            selected = [each for each in required(reasons) if reason in (None, each.reason)]
            count = sum(each.letters for each in selected)
            died_by = max((each.died_at for each in selected), default=None)
    return visit.render(
        "dialogs/dead_letters.html",
        group=group,
        verb=verb,
        reason=reason,
        count=count,
        died_by=died_by,
    )


async def _sweep(verb: _Verb, visit: Visit) -> Response:
    with visit.client() as client:
        sweep = client.redrive_dead if verb == "redrive" else client.discard_dead
        if chosen := _chosen(visit):
            count = await sweep(*visit.group_key, chosen)
        else:
            died_by = visit.field("died_by", "The time", parse_time)
            only = dead_letters.Filter(reason=visit.query.get("reason"), died_by=died_by)
            count = await dead_letters.sweep_matching(client, sweep, *visit.group_key, only)
    return visit.done_changing_jobs(f"{_VERBS[verb]} {formatting.counted(count, 'dead letter')}.")


ROUTES = [
    route(f"{group_reads.PATH}/{verb}", partial(handler, verb))
    for verb in _VERBS
    for route, handler in ((page, _ask), (action, _sweep))
]
