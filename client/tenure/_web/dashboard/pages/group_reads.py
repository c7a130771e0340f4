"""The reads of one group that its page and its actions share."""

from dataclasses import replace

from tenure._api.async_client import AsyncClient
from tenure._types import arguments
from tenure._types.errors import NotFound, Unavailable
from tenure._types.results import DeadReason
from tenure._web.dashboard.monitoring import groups
from tenure._web.dashboard.monitoring.groups import Group
from tenure._web.dashboard.monitoring.shared_reads import Reading
from tenure._web.dashboard.visit import Visit

PATH = "/groups/{stream:name}/{group:name}"


async def group(visit: Visit) -> Reading[Group]:
    stream, name = visit.group_key
    arguments.check_group(stream, name)

    async def read(client: AsyncClient) -> Group:
        found, failure = await groups.read(client, [stream], name)
        if found and not found[0].is_unreadable:
            return found[0]
        if failure:
            raise Unavailable(failure)
        raise NotFound(f"there is no group {name!r} of stream {stream!r}")

    return await visit.read((stream, name, "ledger"), read)


async def with_trends(visit: Visit, reading: Reading[Group]) -> Reading[Group]:
    """Add the rates from the monitor's sample, which also stands in during an outage."""
    snapshot = (await visit.monitor.snapshot(fresh=False)).value
    sampled = snapshot.groups.get(visit.group_key) if snapshot else None
    if sampled is None:
        return reading
    if reading.value is not None:
        return Reading(
            replace(
                sampled, info=reading.value.info, ledger=reading.value.ledger, is_unreadable=False
            )
        )
    if reading.error is None or isinstance(reading.error, Unavailable):
        return Reading(replace(sampled, is_unreadable=True))
    return reading


async def dead_reasons(visit: Visit) -> Reading[list[DeadReason]]:
    key = visit.group_key
    return await visit.read(
        (*key, "dead reasons"), lambda client: client.dead_summary(*key), costly=True
    )
