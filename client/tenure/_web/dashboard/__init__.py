"""The dashboard: pages that the server renders, and a script that fetches them again.

A page stays live by asking for itself every second or two, and changing what differs. So there is
one way to draw anything, every page works without the script, and any gateway can answer.

    pages/        one module for each page, with its actions. Their templates are in templates/
    routing       logging in, CSRF tokens and errors, around every page
    visit         one request for a page: its token's monitor, and what it has read
    display/      charts, payloads and tables, ready for a template
    monitoring/   what the gateway knows of the cluster, apart for each token
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from tenure._web.dashboard import pages
from tenure._web.dashboard.monitoring.monitors import Monitors
from tenure._web.gateway import Gateway


class _StaticFiles(StaticFiles):
    """A browser checks each file before using its copy, which may be from an older version."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def install(app: FastAPI, gateway: Gateway) -> None:
    app.state.monitors = Monitors(gateway.clients)
    app.mount("/static", _StaticFiles(packages=[(__name__, "static")]))
    app.router.routes.extend(pages.ROUTES)


@asynccontextmanager
async def running(app: FastAPI) -> AsyncIterator[None]:
    async with app.state.monitors:
        yield
