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
    key = visit.group_key
    arguments.check_group(*key)
    return await visit.read((*key, "ledger"), lambda client: _read_group(client, *key))


async def group_now(visit: Visit) -> Group:
    """Bypass the shared reads. The numbers in a confirmation dialog must be current."""
    arguments.check_group(*visit.group_key)
    with visit.client() as client:
        return await _read_group(client, *visit.group_key)


async def _read_group(client: AsyncClient, stream: str, name: str) -> Group:
    found, failure = await groups.read(client, [stream], name)
    if found and not found[0].is_unreadable:
        return found[0]
    if failure:
        raise Unavailable(failure)
    raise NotFound(f"there is no group {name!r} of stream {stream!r}")


async def with_trends(visit: Visit, reading: Reading[Group]) -> Reading[Group]:
    """Add the rates from the monitor's sample, which also stands in during an outage."""
    known = (await visit.monitor.sampled_groups(fresh=False)).value
    sampled = known.groups.get(visit.group_key) if known else None
    if sampled is None:
        return reading
    if reading.value is not None:
        info, ledger = reading.value.info, reading.value.ledger
        new_dead = min(sampled.new_dead, ledger.dead)  # Some may have been redriven since.
        return Reading(Group(info, ledger, sampled.rates, sampled.growth_per_s, new_dead))
    if reading.error is None or isinstance(reading.error, Unavailable):
        return Reading(replace(sampled, is_unreadable=True))
    return reading


async def dead_reasons(visit: Visit) -> Reading[list[DeadReason]]:
    key = visit.group_key
    return await visit.read(
        (*key, "dead reasons"), lambda client: client.dead_summary(*key), costly=True
    )
