"""How a run that changes members must end."""

import asyncio
from collections.abc import Iterator, Sequence

from tenure import AsyncClient
from tenure_cluster.config.placement import MAX_CATALOG_VOTERS, Placement
from tenure_cluster.config.placement_file import read_placement
from tenure_proto.refusals import CATALOG
from tests.sim.machine import Machine

_STREAM = "everywhere"


def holdings_match(placement: Placement, members: Sequence[Machine]) -> bool:
    """Whether each node has stored the placement, and has its replicas and no others."""
    for machine in members:
        held = placement.held_by(machine.name)
        if machine.process is None or [*machine.process.node.hosts.all] != held:
            return False
        stored = read_placement(machine.directory)
        folders = {path.name for path in machine.directory.iterdir() if path.is_dir()}
        if folders != {"catalog", *(f"shard-{shard}" for shard in held if shard != CATALOG)}:
            return False
        if placement.version and stored.version != placement.version:
            return False
    return True


def misplacements(placement: Placement, members: Sequence[Machine]) -> Iterator[str]:
    """Call it once the placement is settled and the replicas agree."""
    zones = {node: member.zone for node, member in placement.members.items()}
    for shard, group in placement.groups.items():
        voters, learners = group.configuration.voters, group.configuration.learners
        is_catalog = shard == CATALOG
        wanted = min(len(zones), MAX_CATALOG_VOTERS) if is_catalog else placement.replicas
        if len(voters) != wanted or learners != (zones.keys() - voters if is_catalog else set()):
            yield f"misplaced: shard {shard} has {group.configuration}, for {wanted} replicas"
        named = {zone for zone in zones.values() if zone}
        used = [zones[node] for node in voters if zones[node]]
        if len(named) >= wanted and len(used) > len({*used}):
            yield f"misplaced: shard {shard} is in zones {used}, of {named}"
    for machine in members:
        for shard, host in machine.process.node.hosts.all.items():
            if host.replica.configuration != placement.groups[shard].configuration:
                yield f"misplaced: {machine.name} has {host.replica.configuration} for {shard}"


async def use_every_shard(client: AsyncClient, shards: int) -> None:
    await client.declare_stream(_STREAM, shards=shards)
    receipts = await client.publish_many(_STREAM, [b"%d" % shard for shard in range(4 * shards)])
    stored = {(each.shard, each.offset) async for each in client.replay(_STREAM)}
    assert stored == {(each.shard, each.offset) for each in receipts}, f"lost: only {stored}"
    assert len({shard for shard, _ in stored}) == shards, f"shard unused: only {stored}"


async def bring_back(removed: Sequence[Machine], members: Sequence[Machine]) -> None:
    """Start the removed nodes with their old files. No member may take one for a peer."""
    for machine in removed:
        machine.kept_down = False
        machine.start()
    await asyncio.sleep(1.0 if any(machine.process for machine in removed) else 0)
    for machine in filter(lambda each: each.process, removed):
        node = machine.process.node
        for member in members:
            heard = member.process.streams.outgoing.get(machine.name) is machine.process
            hears = machine.process.streams.outgoing.get(member.name) is member.process
            assert not (heard or hears), f"removed node heard: {machine.host}, by {member.name}"
            knows_member = node.peers[member.name].address == member.address
            assert node.placement.is_removed or not knows_member, (
                f"removed node untold: {machine.host} can reach {member.name}"
            )
