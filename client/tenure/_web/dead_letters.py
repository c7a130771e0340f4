"""Redriving or discarding the dead letters that match a filter, for the API and the dashboard."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from tenure._api.async_client import AsyncClient
from tenure._types.errors import OutcomeUnknown, TenureError
from tenure._types.results import EPOCH, DeadLetter

_LETTERS_PER_CALL = 4096

Sweep = Callable[[str, str, list[DeadLetter]], Awaitable[int]]
"""A client's `redrive_dead` or `discard_dead`."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A letter matches if it meets all that are given."""

    key: str | None = None
    reason: str | None = None
    died_by: datetime | None = None


def letter_at(shard: int, offset: int) -> DeadLetter:
    """A letter with only its place, which is all that a sweep reads."""
    return DeadLetter(shard, offset, attempts=0, reason="", died_at=EPOCH)


async def sweep_matching(
    client: AsyncClient,
    sweep: Sweep,
    stream: str,
    group: str,
    only: Filter,
    timeout_s: float | None = None,
) -> int:
    """Return how many were taken. If it fails after taking some, it raises `OutcomeUnknown`."""
    count = 0
    try:
        async for letters in _batches(client, stream, group, only, timeout_s):
            count += await sweep(stream, group, letters)
    except TenureError as error:
        if count:
            raise OutcomeUnknown(f"{error}, after {count:,} letters were taken") from None
        raise
    return count


async def _batches(
    client: AsyncClient, stream: str, group: str, only: Filter, timeout_s: float | None
) -> AsyncIterator[list[DeadLetter]]:
    batch: list[DeadLetter] = []
    letters = client.dead_letters(
        stream, group, key=only.key, reason=only.reason, timeout=timeout_s
    )
    async with letters:
        async for letter in letters:
            if only.died_by is None or letter.died_at <= only.died_by:
                batch.append(letter_at(letter.shard, letter.offset))
            if len(batch) == _LETTERS_PER_CALL:
                yield batch
                batch = []
    if batch:
        yield batch
