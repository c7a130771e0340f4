"""Plans which nodes should hold each shard."""

from collections.abc import Mapping, Sequence


def plan(
    zones: Mapping[str, str], replicas: int, current: Sequence[Sequence[str]]
) -> list[tuple[str, ...]]:
    """Return the nodes for each shard, its preferred leader first.

    `zones` has the zone of each node that may hold replicas, or "" for one that is a zone of its
    own. `current` has each shard's nodes in the same form as the result. It may name other nodes,
    which are leaving, and is empty for a new shard.
    """
    held = dict.fromkeys(sorted(zones), 0)
    most = -(-len(current) * replicas // len(zones))
    planned: list[list[str]] = []
    for nodes in current:
        planned.append([node for node in nodes if held.get(node, most) < most][:replicas])
        for node in planned[-1]:
            held[node] += 1
    for chosen in planned:
        while len(chosen) < replicas:
            chosen.append(min((node for node in held if node not in chosen), key=held.__getitem__))
            held[chosen[-1]] += 1
    return list(map(tuple, planned))
