"""The dashboard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from tenure._web.gateway import Gateway


def install(app: FastAPI, gateway: Gateway) -> None:
    """Add the pages."""


@asynccontextmanager
async def running(app: FastAPI) -> AsyncIterator[None]:
    yield
