"""Plans which nodes should hold each shard, and which of them should lead it.

A plan spreads each shard over the zones. Within that rule it gives the nodes replica counts that
are as even as can be, and of all such plans it is one with the fewest moves: a move puts a replica
on a node that lacks it. It is made in three steps.

1. Each shard keeps all the replicas that the zone rule lets it keep, and takes the rest from the
   emptiest nodes. No plan has fewer moves, but this one may be uneven.
2. `rebalancing.py` evens it out, at the least cost in further moves.
3. Choosing leaders is the same problem again: each shard has one leadership, which only the nodes
   with its replicas may hold, and a move is a change of leader.

If the replica counts are within one of each other, so are the leader counts. Where zones of unequal
size make them differ by more, the leaders are only as even as the replicas' places allow, since no
data is moved for a leader's sake.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tenure_cluster.catalog.rebalancing import Holder, Zone, rebalance


def plan(
    zones: Mapping[str, str], replicas: int, current: Sequence[Sequence[str]]
) -> list[tuple[str, ...]]:
    """Return the nodes for each shard, its preferred leader first.

    `zones` has the zone of each node that may hold replicas, or "" for one that is a zone of its
    own. `current` has each shard's nodes in the same form as the result. It may name other nodes,
    which are leaving, and is empty for a new shard.
    """
    if not 1 <= replicas <= len(zones):
        raise ValueError(f"cannot place {replicas} replicas of a shard on {len(zones)} nodes")
    placed = _place_replicas(zones, replicas, current)
    leaders = _choose_leaders(zones, placed, current)
    planned = []
    for leader, nodes, before in zip(leaders, placed, current, strict=True):
        kept = [node for node in before if node in nodes]
        # Followers keep their order, so that a shard with no change compares equal.
        planned.append(tuple(dict.fromkeys([leader, *kept, *nodes])))
    return planned


class _ZoneRule:
    """Spreads a shard's replicas over the zones as evenly as their sizes allow.

    Every zone has `share` of them, or one on each node if it is smaller than that. The `extras`
    that are left over go to different zones. With more zones than replicas, the share is 0.
    """

    def __init__(self, zones: Iterable[Zone], replicas: int) -> None:
        sizes = Counter(zones).values()
        left = {
            share: replicas - sum(min(size, share) for size in sizes)
            for share in range(replicas + 1)
        }
        self.replicas = replicas
        self.share = max(share for share in left if left[share] >= 0)
        self.extras = left[self.share]

    def fill(self, shard: int, chosen: list[Holder], candidates: Iterable[Holder]) -> None:
        """Give the shard to each candidate that the rule allows, and add those to `chosen`."""
        counts = Counter(holder.zone for holder in chosen)
        extras = sum(count > self.share for count in counts.values())
        for holder in candidates:
            if len(chosen) == self.replicas:
                return
            count = counts.get(holder.zone, 0)
            if count > self.share or holder in chosen:
                continue
            if count == self.share:
                if extras == self.extras:
                    continue
                extras += 1
                holder.zone.extra |= 1 << shard
            counts[holder.zone] = count + 1
            holder.take(1 << shard)
            chosen.append(holder)


def _place_replicas(
    zones: Mapping[str, str], replicas: int, current: Sequence[Sequence[str]]
) -> list[list[str]]:
    named = {zone: Zone() for zone in zones.values() if zone}
    holders = {node: Holder(node, named.get(zones[node]) or Zone()) for node in sorted(zones)}
    rule = _ZoneRule((holder.zone for holder in holders.values()), replicas)
    chosen: list[list[Holder]] = [[] for _ in current]
    for shard, nodes in enumerate(current):
        staying = [holders[node] for node in nodes if node in holders]
        for holder in staying:
            holder.had |= 1 << shard
            if holder.name == nodes[0]:
                holder.led |= 1 << shard
        rule.fill(shard, chosen[shard], staying)
    for shard in range(len(current)):
        rule.fill(shard, chosen[shard], sorted(holders.values(), key=Holder.load))
    return rebalance(list(holders.values()), len(current))


def _choose_leaders(
    nodes: Iterable[str], placed: Sequence[Sequence[str]], current: Sequence[Sequence[str]]
) -> list[str]:
    anywhere = Zone()
    holders = {node: Holder(node, anywhere, allowed=0) for node in sorted(nodes)}
    leaderless = []
    for shard, (members, before) in enumerate(zip(placed, current, strict=True)):
        for node in members:
            holders[node].allowed |= 1 << shard
        if before and before[0] in members:
            holders[before[0]].had |= 1 << shard
            holders[before[0]].take(1 << shard)
        else:
            leaderless.append(shard)
    for shard in leaderless:
        min((holders[node] for node in placed[shard]), key=Holder.load).take(1 << shard)
    return [leader for [leader] in rebalance(list(holders.values()), len(current))]
