"""How far each replica of a shard is behind."""

from tenure._types.results import ShardStatus, Status


def lag(shard: ShardStatus) -> dict[str, int]:
    """Return how many log entries each replica is behind the most advanced one."""
    furthest = max(shard.applied.values(), default=0)
    return {node: furthest - applied for node, applied in shard.applied.items()}


def lag_unknown(found: Status, shard: ShardStatus) -> list[str]:
    """Return the replicas that have never reported to the node that answered."""
    unheard = {node.name for node in found.nodes if not (node.up or node.version)}
    return [node for node, applied in shard.applied.items() if node in unheard and not applied]


def learner_lag(shard: ShardStatus) -> dict[str, int]:
    """Return how many log entries each learner is behind the most advanced voter."""
    furthest = max(shard.applied.values(), default=0)
    return {node: max(furthest - applied, 0) for node, applied in shard.learners_applied.items()}
