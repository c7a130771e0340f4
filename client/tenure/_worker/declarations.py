"""Giving a handler's group its settings, as the worker starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

from tenure._api.calls import groups
from tenure._core.core import Core, Plan
from tenure._types.errors import Conflict
from tenure._types.results import GroupInfo
from tenure._worker.logs import log


@dataclass(frozen=True)
class Declaration:
    """A `Plan` that declares a group. With `may_update` it changes any settings that differ."""

    stream: str
    group: str
    settings: Mapping[str, object]
    may_update: bool

    def __post_init__(self) -> None:
        self._declare()  # This checks the settings.

    async def __call__(self, core: Core) -> GroupInfo:
        try:
            return await self._declare()(core)
        except Conflict:
            if not self.may_update:
                raise
        stream, group = self.stream, self.group
        before = await groups.declaration(stream, group, math.inf)(core)
        # It refuses to change `ordered` or `start`.
        after = await groups.update(stream, group, math.inf, **self.settings)(core)
        if changes := _differences(before, after):
            log.warning("updated group %r of stream %r: %s", group, stream, ", ".join(changes))
        return after

    def _declare(self) -> Plan[GroupInfo]:
        return groups.declaration(self.stream, self.group, math.inf, **self.settings)


def _differences(before: GroupInfo, after: GroupInfo) -> list[str]:
    values = (
        (each.name, getattr(before, each.name), getattr(after, each.name)) for each in fields(after)
    )
    return [f"{name} from {old} to {new}" for name, old, new in values if old != new]
