"""The cluster's page: its nodes, the moves, each node's part in each shard, and recent changes."""

from typing import NamedTuple

from starlette.responses import Response

from tenure._display import formatting, placement, replicas
from tenure._types.results import NodeStatus, ShardStatus, Status
from tenure._web.dashboard.monitoring import attention
from tenure._web.dashboard.routing import page
from tenure._web.dashboard.visit import Visit

_JUST_ELECTED_S = 15.0
_MAX_MOVES_SHOWN = 8
_MAX_ROOMY_NODES = 5
"""With more nodes than this, the table of shards takes the whole width, and smaller cells."""


class _Replica(NamedTuple):
    role: str
    """One of leader, follower, learner, lagging, rebuilding and down."""
    note: str
    is_leaving: bool


async def _show(visit: Visit) -> Response:
    status, events = visit.status, visit.monitor.events.newest_first
    shards = (*status.shards, status.catalog)
    return visit.render(
        "cluster.html",
        shards=[(each, [_replica(status, each, node) for node in status.nodes]) for each in shards],
        leads={
            node.name: sum(each.leader == node.name for each in shards) for node in status.nodes
        },
        placement=placement,
        moves=status.moves[:_MAX_MOVES_SHOWN],
        moves_ended=visit.monitor.events.moves_ended,
        is_crowded=len(status.nodes) > _MAX_ROOMY_NODES,
        filling={node.name for node in status.nodes if attention.is_filling(node)},
        events=events,
        just_elected={
            each.shard
            for each in events
            if (formatting.seconds_since(each.at) or 0) < _JUST_ELECTED_S
        },
    )


def _replica(status: Status, shard: ShardStatus, node: NodeStatus) -> _Replica | None:
    if node.name not in (*shard.replicas, *shard.learners):
        return None
    is_leaving = any(move.shard == shard.id and node.name in move.leaving for move in status.moves)
    return _Replica(*_role_and_note(status, shard, node), is_leaving)


def _role_and_note(status: Status, shard: ShardStatus, node: NodeStatus) -> tuple[str, str]:
    lag = (replicas.learner_lag(shard) | replicas.lag(shard))[node.name]
    note = f"{lag:,} behind" if lag else "in step"
    if node.name in shard.learners:
        if not node.up:
            return "learner", "no answer"
        return "learner", "copying" if node.name in shard.installing else note
    if not node.up:
        is_known = lag and node.name not in replicas.lag_unknown(status, shard)
        return "down", note if is_known else "no answer"
    if node.name == shard.leader:
        return "leader", "serving"
    if node.name in shard.installing:
        return "rebuilding", note
    return "lagging" if lag > attention.LAGGING_ENTRIES else "follower", note


ROUTES = [page("/cluster", _show)]
