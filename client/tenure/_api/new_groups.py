"""Creating a group for a worker or `tenure consume`, and saying so.

A new group starts with every record that its stream has kept. So a mistyped name runs all those
jobs again, and whoever started the consumer must hear of it.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tenure._api.calls import groups
from tenure._core.core import Core, Plan
from tenure._core.logs import log
from tenure._types.errors import NotFound, TenureError
from tenure._types.results import GroupInfo

_MAX_OTHERS_NAMED = 5


class NewGroup(NamedTuple):
    stream: str
    name: str
    records: int | None
    """How many it starts with, or None if they could not be counted."""
    others: list[str]
    """The stream's other groups, one of which may have been meant."""

    def __str__(self) -> str:
        text = f"created group {self.name!r} of stream {self.stream!r}, which starts with "
        if self.records is None:
            text += "an unknown number of records"
        else:
            text += f"{self.records:,} record{'' if self.records == 1 else 's'}"
        if self.others:
            text += f"; the stream also has {', '.join(map(repr, self.others[:_MAX_OTHERS_NAMED]))}"
        if unnamed := self.others[_MAX_OTHERS_NAMED:]:
            text += f" and {len(unnamed):,} more"
        return text


async def group_exists(core: Core, stream: str, group: str, deadline: float) -> bool:
    try:
        await core.routes.resolve(stream, group, deadline)
    except NotFound:
        return False
    return True


async def ensure_group(
    core: Core,
    stream: str,
    group: str,
    deadline: float,
    declaration: Plan[GroupInfo] | None = None,
    *,
    announce: Callable[[str], None] = log.info,
) -> NewGroup | None:
    """Create the group if need be, by `declaration` if there is one. Returns None if it existed.

    No reply says whether its call created the group, so this looks first. Consumers that start
    together may therefore each report the same creation.

    `announce` is called before the attempt. While a shard is down, the catalog commits a creation
    and holds back the reply, so the caller may never hear of it, and next time the group exists.
    """
    if await group_exists(core, stream, group, deadline):
        if declaration is not None:
            await declaration(core)
        return None
    announce(f"stream {stream!r} has no group {group!r}; trying to create it")
    records, others = None, []
    try:
        if declaration is not None:
            await declaration(core)
        await core.routes.resolve(stream, group, deadline, create=True)
        with suppress(TenureError):
            records = (await groups.ledger(stream, group)(core)).published
            others = [each.name for each in await groups.groups(stream)(core) if each.name != group]
    except GeneratorExit:
        log.warning("stopped while creating group %r of stream %r; it may exist now", group, stream)
        raise
    return NewGroup(stream, group, records, others)
