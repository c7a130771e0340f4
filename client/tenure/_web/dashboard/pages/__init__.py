"""The pages. Each module lists its routes at its end."""

from tenure._web.dashboard.pages import (
    cluster,
    dead_letters,
    group,
    group_actions,
    groups,
    job,
    login,
    not_found,
    overview,
    schedules,
    streams,
)

_MODULES = (overview, groups, group, group_actions, dead_letters, job, streams, schedules, cluster)
ROUTES = [route for module in (*_MODULES, login, not_found) for route in module.ROUTES]
