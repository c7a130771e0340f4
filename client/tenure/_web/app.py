"""The gateway as an ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp

from tenure._web import api, dashboard
from tenure._web.gateway import Gateway
from tenure._web.guard import Guard


def build(gateway: Gateway) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with dashboard.running(app):
            yield
        await gateway.clients.close()

    # FastAPI's own pages of documentation would load their scripts from another site.
    app = FastAPI(
        title="Tenure", version=version("tenure"), docs_url=None, redoc_url=None, lifespan=lifespan
    )
    app.state.gateway = gateway
    api.install(app)
    dashboard.install(app, gateway)
    return Guard(app, gateway.options)
