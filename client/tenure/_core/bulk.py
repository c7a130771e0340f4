"""Purging, redriving and discarding, in steps that each do a bounded amount of work.

A shard answers a step with a cursor for the next. The steps go through the session, so one that is
sent again after a failover is still counted once.
"""

from collections.abc import Collection, Iterator, Mapping

from tenure._core import commands
from tenure._core.core import Core
from tenure._types.errors import OutcomeUnknown, PermissionDenied, Unavailable
from tenure_proto import limits
from tenure_proto.v1.commands_pb2 import Command, Sweep


async def sweep(
    core: Core, request: Sweep, offsets: Mapping[int, Collection[int]] | None, deadline: float
) -> int:
    """Sweep the given offsets, by shard, or with None every record. Returns how many it took."""
    route = await core.routes.resolve(request.stream, request.group, deadline, fresh=True)
    for shard in offsets or ():
        route.check_shard(shard)
    steps = list(_first_steps(request, route.shard_ids, offsets))
    count, what = 0, f"the {Sweep.Action.Name(request.action).lower()} in group {request.group!r}"
    # A shard's first step fixes which records are affected, so all first steps go first.
    while steps:
        shard, step = steps.pop(0)
        try:
            swept = (await commands.run(core, shard, Command(sweep=step), what, deadline)).swept
        except (Unavailable, PermissionDenied) as error:
            if count:
                raise OutcomeUnknown(f"{error}, after {count:,} records were taken") from None
            raise
        count += swept.count
        if swept.HasField("cursor"):
            step.cursor.CopyFrom(swept.cursor)
            steps.append((shard, step))
    return count


def _first_steps(
    request: Sweep, shard_ids: Collection[int], offsets: Mapping[int, Collection[int]] | None
) -> Iterator[tuple[int, Sweep]]:
    for shard in shard_ids if offsets is None else offsets:
        chosen = [] if offsets is None else sorted(offsets[shard])
        for first in range(0, len(chosen) or 1, limits.MAX_SWEEP_OFFSETS):
            step = Sweep(offsets=chosen[first : first + limits.MAX_SWEEP_OFFSETS])
            step.MergeFrom(request)
            yield shard, step
