"""Awaiting the replies of code that has no event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tenure_cluster.leadership import Reply
from tenure_proto.refusals import RefusedError

T = TypeVar("T")


def reply_to(start: Callable[[Reply[T]], None]) -> "asyncio.Future[T]":
    """Start something that takes a `Reply`, and return its result or its refusal as a future."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def reply(result: T | RefusedError) -> None:
        if future.done():
            return
        if isinstance(result, RefusedError):
            # One refusal may go to many waiters, and raising it would chain their tracebacks.
            future.set_exception(RefusedError(result.reason, result.message, result.metadata))
            future.exception()
        else:
            future.set_result(result)

    start(reply)
    return future
