"""Waiting on a condition, with a deadline that only a failing test meets."""

import asyncio
import inspect
import time

PATIENCE = 30.0


def until(condition, timeout=PATIENCE):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return result


async def eventually(condition, timeout=PATIENCE):
    """`until` for a running event loop. The condition may be async."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        await asyncio.sleep(0.01)
