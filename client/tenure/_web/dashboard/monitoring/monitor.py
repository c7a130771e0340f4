"""Watching the cluster with one token: sampling all the groups that it may see, again and again.

Every page of the token reads the same samples. The pause between them is long while no page is
open, and grows with the time that a sample takes, so watching costs a large cluster little.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tenure._api.async_client import AsyncClient
from tenure._types.errors import NoDurableStorage, TenureError, Unavailable
from tenure._types.results import GroupInfo, Status
from tenure._web.clients import Clients
from tenure._web.dashboard.monitoring import groups
from tenure._web.dashboard.monitoring.cluster_events import ClusterEvents
from tenure._web.dashboard.monitoring.groups import Group, Trends, Trouble
from tenure._web.dashboard.monitoring.history import GroupKey, History, Point
from tenure._web.dashboard.monitoring.shared_reads import (
    PERIOD_S,
    WAIT_S,
    Key,
    Reading,
    SharedReads,
)
from tenure._web.problems import Problem

T = TypeVar("T")
Read = Callable[[AsyncClient], Awaitable[T]]

STATUS_TIMEOUT_S = 3.0
_WATCHED_S = 15.0
"""How long after its last request a page counts as open."""
_UNWATCHED_PERIOD_S = 10.0
_PAUSE_FACTOR, _UNWATCHED_PAUSE_FACTOR = 3, 20
_OVERDUE_S = 4.0


@dataclass(frozen=True)
class SampledGroups:
    """Every group as of the latest sample."""

    groups: dict[GroupKey, Group] = field(default_factory=dict)
    """By name."""
    troubled: dict[Trouble, list[Group]] = field(default_factory=dict)
    rates: Point | None = None
    """Of all the groups together."""
    failure: str | None = None
    """Why some groups could not be read."""


class Monitor:
    def __init__(self, clients: Clients, token: str) -> None:
        self.history = History()
        self.events = ClusterEvents()
        self.reads = SharedReads()
        self.watched_at = -math.inf
        self._clients = clients
        self._token = token
        self._sampled: SampledGroups | None = None
        self._error: TenureError | None = None
        self._changed: dict[GroupKey, GroupInfo] = {}
        """The settings that pages have changed since the current sample began."""
        self._began_at = self._sampled_at = -math.inf
        self._durations_s: deque[float] = deque(maxlen=2)
        self._wanted = asyncio.Event()
        self._next: asyncio.Future[None] | None = None
        """What newly opened pages wait for: the end of the next sample to begin."""

    async def read(
        self, key: Key, read: Read[T], max_age_s: float, *, costly: bool = False
    ) -> Reading[T]:
        return await self.reads.get(key, lambda: self._with_client(read), max_age_s, costly=costly)

    async def status(self, max_age_s: float) -> Reading[Status]:
        async def read(client: AsyncClient) -> Status:
            status = await client.status(timeout=STATUS_TIMEOUT_S)
            self.events.note(status)
            return status

        return await self.read(("status",), read, max_age_s)

    async def sampled_groups(self, *, fresh: bool) -> Reading[SampledGroups]:
        """With `fresh`, wait a moment for a new sample, unless samples are slow."""
        is_behind = fresh
        if fresh and self._took_s < WAIT_S:
            self._wanted.set()
            _, pending = await asyncio.wait([self._next_sample()], timeout=WAIT_S)
            is_behind = bool(pending)
        if self._sampled is None:
            return Reading(error=self._error, is_behind=is_behind)
        age_s = time.monotonic() - self._sampled_at
        is_overdue = age_s > self._pause_s() + 2 * self._took_s + _OVERDUE_S
        is_stale = is_overdue or self._error is not None
        return Reading(self._sampled, self._error, age_s, is_stale, is_behind)

    def note_change(self, info: GroupInfo) -> None:
        """Show a group's new settings at once. The next sample may be seconds away."""
        key = info.stream, info.name
        self._changed[key] = info
        if self._sampled is not None and (group := self._sampled.groups.get(key)):
            self._sampled.groups[key] = replace(group, info=info)
            self._sampled = replace(self._sampled, troubled=_troubled(self._sampled.groups))

    async def sample_once(self) -> TenureError | None:
        """Take a sample, and return the error if it failed."""
        awaited, self._next = self._next, None
        self._wanted.clear()
        self._changed.clear()
        self._began_at = time.monotonic()
        self.reads.forget_abandoned()
        await self.status(PERIOD_S)
        try:
            await self._sample()
        except TenureError as error:
            self._error = error
        else:
            self._error, self._sampled_at = None, time.monotonic()
        if awaited is not None:
            awaited.set_result(None)
        return self._error

    async def wait_until_due(self) -> None:
        """Wait until the next sample is due. A page that opens meanwhile brings that nearer."""
        ended_at = time.monotonic()
        # No page can shorten this part, so opening many cannot keep the cluster busy.
        await asyncio.sleep(_PAUSE_FACTOR * self._took_s)
        while time.monotonic() < ended_at + self._pause_s() and not self._wanted.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), PERIOD_S / 4)

    @property
    def _took_s(self) -> float:
        """The quicker of the last two samples, since one may only have waited for an election."""
        return min(self._durations_s, default=0.0)

    def _pause_s(self) -> float:
        if time.monotonic() < self.watched_at + _WATCHED_S:
            return max(PERIOD_S, _PAUSE_FACTOR * self._took_s)
        return max(_UNWATCHED_PERIOD_S, _UNWATCHED_PAUSE_FACTOR * self._took_s)

    def _next_sample(self) -> asyncio.Future[None]:
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
        return self._next

    async def _with_client(self, read: Read[T]) -> T:
        try:
            with self._clients.borrow(self._token) as client:
                return await read(client)
        except Problem as busy:  # The gateway has no client to spare. To a page it is an outage.
            raise Unavailable(busy.detail) from None

    async def _sample(self) -> None:
        try:
            found, failure = await self._with_client(lambda client: groups.read(client, None, None))
        except NoDurableStorage:
            found, failure = [], None
        earlier = self._sampled.groups if self._sampled else {}
        found = [
            replace(each, ledger=earlier[each.key].ledger)
            if each.is_unreadable and each.key in earlier
            else each
            for each in found
        ]
        # An unreadable group with no earlier ledger has zeros, which would show as a false rate.
        counted = (each for each in found if not each.is_unreadable or each.ledger.published)
        self.history.add(time.monotonic(), {each.key: each.ledger for each in counted})
        trends, by_name = Trends(self.history), {}
        for index, group in enumerate(found):
            by_name[group.key] = trends.applied_to(group)
            if index % groups.GROUPS_PER_TURN == 0:
                await asyncio.sleep(0)
        for key in self._changed.keys() & by_name.keys():
            by_name[key] = replace(by_name[key], info=self._changed[key])
        self._sampled = SampledGroups(by_name, _troubled(by_name), trends.rates(None), failure)
        if failure is None:
            self._durations_s.append(time.monotonic() - self._began_at)


def _troubled(by_name: dict[GroupKey, Group]) -> dict[Trouble, list[Group]]:
    troubled: dict[Trouble, list[Group]] = {trouble: [] for trouble in Trouble}
    for group in by_name.values():
        for trouble in group.troubles:
            troubled[trouble].append(group)
    return troubled
