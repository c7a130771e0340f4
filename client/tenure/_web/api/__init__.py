"""The HTTP API: the routes under /v1, the health checks, and their description.

publishing, leases, reading, events, streams, groups, jobs, dead, schedules, cluster
             the routes, each a typed function over the asyncio client
openapi      the description, made from those functions' types and docstrings
operations   how a request reaches such a function, and its result or error the caller
records, fields, paging, batches   the shapes that several routes share
"""

from fastapi import FastAPI

from tenure._web.api import groups, leases, publishing
from tenure._web.api.operations import Unrouted

# Routes are tried in order, so the busiest come first.
_SECTIONS = (publishing, leases, groups)
OPERATIONS = [operation for section in _SECTIONS for operation in section.routes.operations]


def install(app: FastAPI) -> None:
    app.router.routes += [*OPERATIONS, Unrouted(OPERATIONS)]
