"""What an operator's commands do to the placement.

Each function returns the edited placement, or raises a refusal. A command that has already taken
effect changes nothing, so it can be repeated. None starts a move: they only change the nodes and
the plan, and `moves` carries that out.
"""

from collections.abc import Mapping, Set
from dataclasses import replace

from tenure_cluster.catalog.planner import plan
from tenure_cluster.config.placement import (
    MAX_CATALOG_VOTERS,
    MAX_NODES,
    Member,
    Placement,
    ShardPlacement,
    shard_label,
)
from tenure_proto import limits
from tenure_proto.refusals import CATALOG, RefusedError, not_found
from tenure_proto.v1.admin_pb2 import NODE_STATE_ACTIVE, NODE_STATE_LOST, NODE_STATE_RETIRING
from tenure_proto.v1.refusal_pb2 import Refusal


def add_node(placement: Placement, name: str, address: str, zone: str) -> Placement:
    if (known := placement.members.get(name)) is not None:
        if known.state != NODE_STATE_ACTIVE:
            raise _conflict(f"node {name} is still being removed")
        if (known.address, known.zone) != (address, zone):
            in_zone = f" in zone {known.zone}" if known.zone else ""
            raise _conflict(f"there is already a node {name}, at {known.address}{in_zone}")
        return placement
    limits.check_size("with this node the cluster", len(placement.members) + 1, MAX_NODES, "nodes")
    _check_address_is_free(placement, name, address)
    removed = tuple(node for node in placement.removed if node != name)
    member = Member(address, zone, added_in=placement.version + 1)
    return _replanned(_with_member(replace(placement, removed=removed), name, member))


def update_node(
    placement: Placement, name: str, address: str | None, zone: str | None, up: Set[str]
) -> Placement:
    member = _member(placement, name)
    if address is not None and address != member.address:
        if name in up and len(up) > 1:
            # A wrong address would cut it off, and might leave no majority to correct that.
            raise _conflict(f"node {name} is running at {member.address}; stop it first")
        _check_address_is_free(placement, name, address)
        member = member._replace(address=address)
    if zone is None or zone == member.zone:
        return _with_member(placement, name, member)
    return _replanned(_with_member(placement, name, member._replace(zone=zone)))


def remove_node(placement: Placement, name: str, *, lost: bool) -> Placement:
    if name in placement.removed:
        return placement
    member = _member(placement, name)
    state = NODE_STATE_LOST if lost else NODE_STATE_RETIRING
    if member.state in (state, NODE_STATE_LOST):
        return placement
    edited = _with_member(placement, name, member._replace(state=state))
    left = len(edited.nodes_in(NODE_STATE_ACTIVE))
    if left < placement.replicas:
        raise _conflict(
            f"without node {name} too few nodes are left for {placement.replicas} replicas; "
            "add a node first, or lower the replicas"
            if left
            else f"without node {name} no node is left for the replicas; add one first"
        )
    _check_majorities(edited)
    return _replanned(edited)


def update_cluster(
    placement: Placement, replicas: int | None, shards: int | None, up: Set[str]
) -> Placement:
    replicas, shards = replicas or placement.replicas, shards or placement.shards
    nodes = placement.nodes_in(NODE_STATE_ACTIVE)
    if replicas > len(nodes):
        raise _conflict(
            f"{replicas} replicas need as many nodes, but the cluster has {len(nodes)}; "
            "add nodes first"
        )
    if shards < placement.shards:
        raise _conflict(f"the cluster has {placement.shards} shards, and can only gain more")
    groups = dict(placement.groups)
    before = [_starting_point(placement, shard) for shard in range(placement.shards)]
    plans = plan(_zones(placement), replicas, before + [()] * (shards - len(before)))
    for shard, planned in enumerate(plans):
        if shard not in groups:
            groups[shard] = _new_shard(planned, up & nodes)
        groups[shard] = replace(groups[shard], planned=planned)
    return with_catalog_planned(replace(placement, replicas=replicas, groups=groups))


def cancel_moves(placement: Placement) -> Placement:
    members = {
        node: member._replace(state=NODE_STATE_ACTIVE) if node not in placement.lost else member
        for node, member in placement.members.items()
    }
    groups = dict(placement.groups)
    for shard, group in placement.groups.items():
        before = group.origin or group.target
        if shard < placement.open_shards and {*before} <= members.keys() - placement.lost:
            groups[shard] = replace(group, target=before, planned=before, origin=())
    # A cancelled cut in replicas must not come back with the next plan.
    replicas = max(len(groups[shard].planned) for shard in range(placement.open_shards))
    return replace(placement, members=members, groups=groups, replicas=replicas)


def with_catalog_planned(placement: Placement) -> Placement:
    zones, catalog = _zones(placement), placement.groups[CATALOG]
    [planned] = plan(zones, min(len(zones), MAX_CATALOG_VOTERS), [catalog.target])
    return replace(
        placement, groups={**placement.groups, CATALOG: replace(catalog, planned=planned)}
    )


def _replanned(placement: Placement) -> Placement:
    edited = update_cluster(placement, None, None, frozenset())
    groups = dict(edited.groups)
    for shard in range(edited.open_shards, edited.shards):
        if _is_unborn(edited, shard) and groups[shard].configuration.voters <= edited.lost:
            groups[shard] = _new_shard(groups[shard].planned, frozenset())
    return replace(edited, groups=groups)


def _new_shard(planned: tuple[str, ...], up: Set[str]) -> ShardPlacement:
    """One node founds it, and a move brings in the others. So it need not wait for them all."""
    founder = next((node for node in (*planned, *sorted(up)) if node in up), planned[0])
    return replace(ShardPlacement.founded_by((founder,)), planned=planned)


def _is_unborn(placement: Placement, shard: int) -> bool:
    """Whether it is new and only its founder can have its log, so another may found it instead."""
    return shard >= placement.open_shards and placement.groups[shard].configuration.version == 0


def _starting_point(placement: Placement, shard: int) -> tuple[str, ...]:
    group = placement.groups[shard]
    return group.target if shard < placement.open_shards else group.planned


def _zones(placement: Placement) -> Mapping[str, str]:
    """The zone of each node that may be given replicas."""
    nodes = sorted(placement.nodes_in(NODE_STATE_ACTIVE))
    return {node: placement.members[node].zone for node in nodes}


def _member(placement: Placement, name: str) -> Member:
    if name not in placement.members:
        raise not_found(
            f"there is no node {name!r}; the nodes are {', '.join(sorted(placement.members))}"
        )
    return placement.members[name]


def _with_member(placement: Placement, name: str, member: Member) -> Placement:
    return replace(placement, members={**placement.members, name: member})


def _check_address_is_free(placement: Placement, name: str, address: str) -> None:
    for node, member in placement.members.items():
        if node != name and member.address == address and node not in placement.lost:
            raise _conflict(f"node {node} is already at {address}")


def _check_majorities(placement: Placement) -> None:
    """A group can drop a lost voter only by committing an entry."""
    for shard, group in placement.groups.items():
        voters = group.configuration.voters
        if not (group.has_majority(voters - placement.lost) or _is_unborn(placement, shard)):
            raise _conflict(
                f"{shard_label(shard)} has no majority without "
                f"{', '.join(sorted(voters & placement.lost))}; start an empty node under that "
                "name with --join, and use accept-loss if it asks for that"
            )


def _conflict(message: str) -> RefusedError:
    return RefusedError(Refusal.CONFLICT, message)
