"""The routes under /v1."""

from fastapi import FastAPI


def install(app: FastAPI) -> None:
    """Add the routes, and the handlers of their errors."""
