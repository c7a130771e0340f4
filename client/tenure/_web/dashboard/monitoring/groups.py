"""A group as the dashboard shows it: its ledger, its rates and what is wrong with it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tenure._api.async_client import AsyncClient
from tenure._api.reads.ledgers import read_ledgers
from tenure._display import formatting
from tenure._types.results import GroupInfo, Ledger
from tenure._web.dashboard.monitoring import history
from tenure._web.dashboard.monitoring.history import Counts, GroupKey, History, Point

_RATE_WINDOW_S = 10.0
_GROWTH_WINDOW_S = 60.0
_NEW_DEAD_WINDOW_S = 300.0
_IDLE_AFTER_S = 5.0
"""How long a job waits before its group has "no worker". One that polls or restarts has gaps."""
_BEHIND_AFTER_S = 10.0
GROUPS_PER_TURN = 500
"""The work on many groups yields to the event loop this often, so that the API stays quick."""
STATES = ("ready", "delayed", "inflight", "dead")
"""The states of the jobs that a group still has. Each is also a field of its ledger."""


class Trouble(StrEnum):
    """The values are those of the filter on the page of groups. The most urgent comes first."""

    NO_WORKER = "no-worker"
    GROWING = "growing"
    DEAD = "dead"
    PAUSED = "paused"


@dataclass(frozen=True, slots=True)
class Group:
    info: GroupInfo
    ledger: Ledger
    rates: Point | None = None
    growth_per_s: float = 0.0
    """How fast its count of Ready jobs rises. It is 0 unless that has risen steadily."""
    new_dead: int = 0
    is_unreadable: bool = False
    """A shard of it is out of reach, so the ledger is an earlier one, or empty."""

    @property
    def key(self) -> GroupKey:
        return self.info.stream, self.info.name

    @property
    def label(self) -> str:
        return f"{self.info.stream}/{self.info.name}"

    @property
    def published_per_s(self) -> float | None:
        return self.rates.published_per_s if self.rates else None

    @property
    def completed_per_s(self) -> float | None:
        return self.rates.completed_per_s if self.rates else None

    @property
    def oldest_age_s(self) -> float | None:
        return formatting.seconds_since(self.ledger.oldest_ready_at)

    @property
    def troubles(self) -> list[Trouble]:
        ledger = self.ledger
        found = [Trouble.DEAD] if ledger.dead else []
        if self.info.paused:
            return [*found, Trouble.PAUSED]
        if not ledger.ready or self.is_unreadable:
            return found
        age_s = self.oldest_age_s or 0
        if not (ledger.consumers or ledger.inflight or self.completed_per_s):
            return [Trouble.NO_WORKER, *found] if age_s >= _IDLE_AFTER_S else found
        is_behind = self.growth_per_s and age_s >= _BEHIND_AFTER_S
        return [Trouble.GROWING, *found] if is_behind else found


class GroupsRead(NamedTuple):
    groups: list[Group]
    """By name, and without their rates."""
    failure: str | None
    """Why some are unreadable, or the list of them may be out of date."""


async def read(client: AsyncClient, streams: Sequence[str] | None, name: str | None) -> GroupsRead:
    """Read the groups of some streams, or of all. With a `name`, read only those so named."""
    found = await client._driver().run(
        lambda core: read_ledgers(core, streams, missing_ok=False, group_name=name)
    )
    groups = []
    for index, (info, ledger) in enumerate(found.groups()):
        groups.append(Group(info, ledger or Ledger(), is_unreadable=ledger is None))
        if index % GROUPS_PER_TURN == 0:
            await asyncio.sleep(0)
    return GroupsRead(groups, "; ".join(found.failures.values()) or None)


class Trends:
    """Compares the groups in the newest sample with what they were in a few earlier ones."""

    def __init__(self, past: History) -> None:
        self._newest = past.before(0)
        self._for_rates = [past.before(_RATE_WINDOW_S), past.before(0.001)]
        self._for_dead = past.before(_NEW_DEAD_WINDOW_S)
        self._start = past.before(_GROWTH_WINDOW_S)
        self._middle = past.before((self._newest.at - self._start.at) / 2)

    def rates(self, key: GroupKey | None) -> Point | None:
        """Over the usual window, or since the last sample if a seek or its creation lies within."""
        each_window = (history.point(earlier, self._newest, key) for earlier in self._for_rates)
        return next(filter(None, each_window), None)

    def applied_to(self, group: Group) -> Group:
        key, ledger = group.key, group.ledger
        new_dead = ledger.dead and max(ledger.dead - (self._for_dead.of(key) or Counts()).dead, 0)
        growth_per_s = 0.0
        if ledger.ready:
            start, middle = self._start.of(key) or Counts(), self._middle.of(key) or Counts()
            if start.ready < middle.ready < ledger.ready:
                growth_per_s = (ledger.ready - start.ready) / (self._newest.at - self._start.at)
        rates = self.rates(key)
        return Group(group.info, ledger, rates, growth_per_s, new_dead, group.is_unreadable)
