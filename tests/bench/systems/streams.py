"""What every system does alike when a load has many streams."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

ON_THE_CLOCK = 12
"""How many are checked for being empty. A thousand would take longer than the last acks do."""
_CALLS_AT_ONCE = 50


async def for_each(items: Sequence[T], call: Callable[[T], Awaitable[R]]) -> list[R]:
    """Setting up is no part of the load, so it does not send thousands of calls at once."""
    results: list[R] = []
    for start in range(0, len(items), _CALLS_AT_ONCE):
        calls = map(call, items[start : start + _CALLS_AT_ONCE])
        results += await asyncio.gather(*calls, return_exceptions=True)
        for result in results[start:]:
            if isinstance(result, BaseException):
                raise result  # Only now, so that no call is left running.
    return results


async def fill_window(
    streams: Sequence[str],
    window: int,
    publish: Callable[[str, bytes], Awaitable[object]],
    payloads: Iterator[bytes],
) -> None:
    """Publish them all, from `window` tasks that each keep to one stream."""

    async def one_after_another(stream: str) -> None:
        for payload in payloads:
            await publish(stream, payload)

    await asyncio.gather(
        *map(one_after_another, itertools.islice(itertools.cycle(streams), window))
    )
