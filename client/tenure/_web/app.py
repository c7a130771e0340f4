"""The gateway as an ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig
from starlette.types import ASGIApp

from tenure._web import api, dashboard
from tenure._web.gateway import Gateway
from tenure._web.guard import Guard

NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)
"""Otherwise the environment could export requests, and their spans would go into records."""


def build(gateway: Gateway) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        connecting = asyncio.create_task(gateway.clients.connect())
        async with dashboard.running(app):
            yield
        connecting.cancel()
        await gateway.clients.close()

    # FastAPI's own pages of documentation would load their scripts from another site.
    app = FastAPI(
        title="Tenure",
        version=version("tenure"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        telemetry=NO_TELEMETRY,
    )
    app.state.gateway = gateway
    api.install(app)
    dashboard.install(app, gateway)
    return Guard(app, gateway.options)
