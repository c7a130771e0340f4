"""Carrying out the plan: the changes that the catalog's leader makes to the placement by itself.

A move begins when a group's target is set to its plan. The group's own leader then changes the
members, in steps (see `raft.configuration`). After each step it reports the new configuration, and
waits until the placement has recorded it. So a group is never more than one step past its record.
That is what lets a node trust the record when it deletes a replica, or has lost its own files.

This is how a shard's record changes as its replica moves from c to d:

                            planned   target   origin   voters
    d is added              a b d     a b c             a b c
    its turn comes          a b d     a b d    a b c    a b c
    d has caught up         a b d     a b d    a b c    a b c d
    c is dropped            a b d     a b d             a b d

All of a move's state is in the placement, so the next leader of the catalog simply carries on.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from tenure_cluster.catalog.placement_edits import with_catalog_planned
from tenure_cluster.config.placement import MAX_CATALOG_VOTERS, Placement, ShardPlacement
from tenure_cluster.raft import Configuration
from tenure_proto.refusals import CATALOG

MAX_MOVES = 2
"""Of shards at once. One that waits for a node that is down does not count."""
MAX_REMOVED = 256


class Observed(NamedTuple):
    """What the nodes' reports say."""

    up: Set[str]
    addresses: Mapping[str, str]
    configurations: Mapping[tuple[int, str], Configuration]
    """By shard and by the leader that has committed it, those that await their record."""
    led: Set[int]
    """The shards that have a leader."""


def advanced(placement: Placement, observed: Observed) -> Placement:
    """The placement after all that is due now, still under the same version."""
    if placement.is_settled and not observed.configurations:
        return placement
    if len(placement.groups[CATALOG].planned) > MAX_CATALOG_VOTERS:
        placement = with_catalog_planned(placement)
    placement = _with_reports(placement, observed)
    placement = _with_moves_ended(placement)
    placement = _with_moves_started(placement, observed.up)
    placement = _with_shards_opened(placement, observed.led)
    return _without_emptied_nodes(placement)


def _with_reports(placement: Placement, observed: Observed) -> Placement:
    groups = dict(placement.groups)
    for (shard, leader), reported in observed.configurations.items():
        if shard not in groups:
            continue
        recorded = groups[shard].configuration
        if reported.version > recorded.version and leader in recorded.voters | recorded.next_voters:
            groups[shard] = replace(groups[shard], configuration=reported)
    return replace(placement, groups=groups)


def _with_moves_ended(placement: Placement) -> Placement:
    ended = {
        shard: replace(group, origin=())
        for shard, group in placement.groups.items()
        if group.origin and not group.is_moving
    }
    return replace(placement, groups={**placement.groups, **ended})


def _with_moves_started(placement: Placement, up: Set[str]) -> Placement:
    # A move that is under way follows a new plan at once, and may so need a turn again.
    groups = {
        shard: _started(group) if group.is_moving and not _has_planned_nodes(group) else group
        for shard, group in placement.groups.items()
    }
    running = sum(_takes_a_turn(shard, group, up) for shard, group in groups.items())
    waiting = [shard for shard, group in groups.items() if group.planned != group.target]
    # A shard that has lost a copy goes first. A new shard has no data, so it is quick.
    waiting.sort(
        key=lambda shard: (not _has_lost_a_copy(placement, shard), shard < placement.open_shards)
    )
    for shard in waiting:
        group = groups[shard]
        if _has_planned_nodes(group):  # Only the preferred leader changes.
            groups[shard] = replace(group, target=group.planned)
        elif (shard == CATALOG or running < MAX_MOVES) and _can_start(placement, shard, up):
            groups[shard] = _started(group)
            running += _takes_a_turn(shard, groups[shard], up)
    return replace(placement, groups=groups)


def _has_planned_nodes(group: ShardPlacement) -> bool:
    return {*group.planned} == {*group.target}


def _takes_a_turn(shard: int, group: ShardPlacement, up: Set[str]) -> bool:
    """Whether it may be copying a shard now."""
    arriving = {*group.target} - group.configuration.voters
    return shard != CATALOG and bool(arriving) and not _is_stuck(group, arriving, up)


def _can_start(placement: Placement, shard: int, up: Set[str]) -> bool:
    """A repair goes as far as it can. Any other move waits until it can be finished."""
    group = placement.groups[shard]
    if _has_lost_a_copy(placement, shard):
        return not _is_stuck(group, {*group.planned} - group.configuration.voters, up)
    return not group.waits_for(up)


def _is_stuck(group: ShardPlacement, arriving: Set[str], up: Set[str]) -> bool:
    return not (arriving <= up and group.has_majority(up))


def _has_lost_a_copy(placement: Placement, shard: int) -> bool:
    return not placement.lost.isdisjoint(placement.groups[shard].configuration.voters)


def _started(group: ShardPlacement) -> ShardPlacement:
    return replace(group, target=group.planned, origin=group.origin or group.target)


def _with_shards_opened(placement: Placement, led: Set[int]) -> Placement:
    """Open the new shards that have all their replicas, in order."""
    shard = placement.open_shards
    while shard < placement.shards and shard in led and placement.groups[shard].is_as_planned:
        shard += 1
    return replace(placement, open_shards=shard)


def _without_emptied_nodes(placement: Placement) -> Placement:
    """Drop the nodes that are being removed, once they are not even learners.

    A group may be a step past its record, and so have announced a learner's promotion. A member
    that then loses its files has to hear from that learner.
    """
    emptied = placement.emptied
    for group in placement.groups.values():
        emptied -= group.configuration.learners
    members = {node: each for node, each in placement.members.items() if node not in emptied}
    removed = (*placement.removed, *sorted(emptied))[-MAX_REMOVED:]
    return replace(placement, members=members, removed=removed)
