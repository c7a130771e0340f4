"""The table of all groups."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from starlette.responses import Response

from tenure._web.dashboard.display.charts import Charts
from tenure._web.dashboard.display.tables import Table
from tenure._web.dashboard.monitoring.groups import STATES, Group
from tenure._web.dashboard.monitoring.monitor import SampledGroups
from tenure._web.dashboard.routing import page
from tenure._web.dashboard.visit import Visit

_COLUMNS: dict[str, Callable[[Group], Any]] = {
    "name": attrgetter("key"),
    **{name: attrgetter(f"ledger.{name}") for name in STATES},
    "workers": attrgetter("ledger.consumers"),
    "published": lambda group: group.published_per_s or 0,
    "completed": lambda group: group.completed_per_s or 0,
    "oldest": lambda group: group.oldest_age_s or 0,
}


async def _show(visit: Visit) -> Response:
    sampled = await visit.sampled_groups()
    known = sampled.value or SampledGroups()
    troubled = {trouble.value: groups for trouble, groups in known.troubled.items()}
    only = visit.query.get("only", "")
    groups = troubled.get(only, known.groups.values())
    default_sort = "-dead" if only == "dead" else "-ready"
    return visit.render(
        "groups.html",
        sampled=sampled,
        troubled=troubled,
        only=only if only in troubled else None,
        table=Table.of(groups, visit.query, attrgetter("label"), _COLUMNS, default_sort),
        charts=Charts(visit.monitor.history),
    )


ROUTES = [page("/groups", _show)]
