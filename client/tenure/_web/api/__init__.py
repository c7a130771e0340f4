"""The HTTP API: the routes under /v1, the health checks, and their description.

openapi      the description, written from the routes' annotations and docstrings
publishing, leases, reading, streams, groups, jobs, dead, schedules, health
             the routes, each a typed function over the asyncio client
operations   how a request reaches such a function, and its result or error the caller
validation   what a bad request is told
records, fields, paging, batches
             the shapes that several routes share
"""

from functools import cache, partial

from fastapi import FastAPI

from tenure._web.api import (
    dead,
    groups,
    health,
    jobs,
    leases,
    openapi,
    publishing,
    reading,
    schedules,
    streams,
)
from tenure._web.api.operations import Unrouted

# Routes are tried in order, so the busiest come first.
_SECTIONS = (publishing, leases, jobs, reading, streams, groups, dead, schedules, health)
OPERATIONS = [operation for section in _SECTIONS for operation in section.routes.operations]


def install(app: FastAPI) -> None:
    app.router.routes += [*OPERATIONS, Unrouted(OPERATIONS)]
    app.openapi = cache(partial(openapi.describe, OPERATIONS, app.version))  # type: ignore[method-assign]
