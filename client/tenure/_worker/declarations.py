"""Giving a handler's group its settings, as the worker starts."""

import math
from dataclasses import fields

from tenure._api import groups
from tenure._core.core import Core, Plan
from tenure._types.errors import Conflict
from tenure._types.results import GroupInfo
from tenure._worker.handlers import log


def declaration_of(
    stream: str, group: str, *, may_update: bool, **settings: object
) -> Plan[GroupInfo] | None:
    """None if no setting is given. With `may_update`, those that differ are changed."""
    if all(value is None for value in settings.values()):
        return None
    declare = groups.declaration(stream, group, math.inf, **settings)
    update = groups.update(stream, group, math.inf, **settings)

    async def declare_or_update(core: Core) -> GroupInfo:
        try:
            return await declare(core)
        except Conflict:
            before = await groups.declaration(stream, group, math.inf)(core)
        after = await update(core)  # It refuses to change `ordered` or `start`.
        if changes := _differences(before, after):
            log.warning("updated group %r of stream %r: %s", group, stream, ", ".join(changes))
        return after

    return declare_or_update if may_update else declare


def _differences(before: GroupInfo, after: GroupInfo) -> list[str]:
    values = (
        (each.name, getattr(before, each.name), getattr(after, each.name)) for each in fields(after)
    )
    return [f"{name} from {old} to {new}" for name, old, new in values if old != new]
