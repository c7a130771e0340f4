"""The overview: what needs attention, the traffic of all groups together, and the busiest ones."""

from heapq import nlargest

from starlette.responses import Response

from tenure._web.dashboard.display.charts import Charts
from tenure._web.dashboard.monitoring import attention
from tenure._web.dashboard.monitoring.groups import STATES, Group
from tenure._web.dashboard.routing import page
from tenure._web.dashboard.visit import Visit

_BUSIEST = 8


async def _show(visit: Visit) -> Response:
    sampled = await visit.sampled_groups()
    findings = attention.of_cluster(visit.status)
    groups = []
    if sampled.value is not None:
        findings += attention.of_groups(sampled.value.troubled)
        groups = list(sampled.value.groups.values())
    return visit.render(
        "overview.html",
        sampled=sampled,
        findings=attention.by_urgency(findings),
        totals={state: sum(getattr(each.ledger, state) for each in groups) for state in STATES},
        busiest=nlargest(_BUSIEST, groups, key=_traffic),
        charts=Charts(visit.monitor.history),
    )


def _traffic(group: Group) -> tuple[float, int]:
    return (group.published_per_s or 0) + (group.completed_per_s or 0), group.ledger.ready


ROUTES = [page("/", _show)]
