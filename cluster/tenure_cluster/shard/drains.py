"""Choosing the one consumer of a group that drains for a suspected poison message.

A suspect must run alone, so it needs a consumer that holds nothing, and under load there may never
be one. So while a suspect waits, one consumer is granted nothing until it has settled all that it
holds. The others skip the suspects and go on.

The chosen one may hold a job that takes hours. So its drain has a time limit, and then the next
consumer by name takes over. Each drain that times out doubles the limit, so that one is in the end
long enough for jobs of any length.

Each shard chooses by itself, so several may choose different consumers. The consumers settle that:
each heeds only the lowest shard that has a suspect, and the other shards go on granting to it.

None of this is replicated. A new leader starts again from the first limit.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from tenure_proto.units import SECOND_MS

FIRST_DRAIN_MS = 5 * SECOND_MS


class _Drain(NamedTuple):
    consumer: str
    length_ms: int
    ends_at_ms: int


class Drains:
    def __init__(self) -> None:
        self._drains: dict[int, _Drain] = {}
        """By group id."""
        self._now_ms = 0
        self.due_ms: float = math.inf
        """No drain ends before this time of the shard's."""

    def consumer(self, group_id: int) -> str | None:
        """Who is draining for the group's suspects, if anyone."""
        drain = self._drains.get(group_id)
        return drain.consumer if drain else None

    def advance(self, now_ms: int) -> list[int]:
        """Move time on. Return the groups whose drains are over, to be passed to `choose`."""
        self._now_ms = now_ms
        if now_ms < self.due_ms:
            return []
        ends = {group_id: drain.ends_at_ms for group_id, drain in self._drains.items()}
        self.due_ms = min((at for at in ends.values() if at > now_ms), default=math.inf)
        return [group_id for group_id, at in ends.items() if at <= now_ms]

    def choose(self, group_id: int, candidates: Collection[str]) -> None:
        """See that one of the candidates drains. With none, the group's draining ends."""
        drain = self._drains.get(group_id)
        if not candidates:
            self._drains.pop(group_id, None)
        elif drain is None:
            self._start(group_id, min(candidates), FIRST_DRAIN_MS)
        elif drain.consumer not in candidates:
            self._start(group_id, _next_after(drain.consumer, candidates), drain.length_ms)
        elif drain.ends_at_ms <= self._now_ms:
            self._start(group_id, _next_after(drain.consumer, candidates), 2 * drain.length_ms)

    def drained(self, group_id: int) -> None:
        """The chosen consumer holds nothing, so it is the best one for the next suspect too."""
        self._start(group_id, self._drains[group_id].consumer, FIRST_DRAIN_MS)

    def _start(self, group_id: int, consumer: str, length_ms: int) -> None:
        drain = self._drains[group_id] = _Drain(consumer, length_ms, self._now_ms + length_ms)
        self.due_ms = min(self.due_ms, drain.ends_at_ms)


def _next_after(consumer: str, candidates: Collection[str]) -> str:
    return min(candidates, key=lambda each: (each <= consumer, each))
