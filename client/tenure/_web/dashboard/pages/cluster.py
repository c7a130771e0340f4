"""The cluster's page: its nodes, each one's part in each shard, and what has changed lately."""

from typing import NamedTuple

from starlette.responses import Response

from tenure._display import formatting, replicas
from tenure._types.results import NodeStatus, ShardStatus, Status
from tenure._web.dashboard.monitoring import attention
from tenure._web.dashboard.routing import page
from tenure._web.dashboard.visit import Visit

_JUST_ELECTED_S = 15.0


class _Replica(NamedTuple):
    role: str
    """One of leader, follower, lagging, rebuilding and down."""
    lag: int | None


async def _show(visit: Visit) -> Response:
    status, events = visit.status, visit.monitor.events.newest_first
    shards = (*status.shards, status.catalog)
    return visit.render(
        "cluster.html",
        shards=[(each, [_replica(status, each, node) for node in status.nodes]) for each in shards],
        leads={
            node.name: sum(each.leader == node.name for each in shards) for node in status.nodes
        },
        filling={node.name for node in status.nodes if attention.is_filling(node)},
        events=events,
        just_elected={
            each.shard
            for each in events
            if (formatting.seconds_since(each.at) or 0) < _JUST_ELECTED_S
        },
    )


def _replica(status: Status, shard: ShardStatus, node: NodeStatus) -> _Replica | None:
    if node.name not in shard.replicas:
        return None
    lag = replicas.lag(shard)[node.name]
    if not node.up:
        return _Replica("down", None if node.name in replicas.lag_unknown(status, shard) else lag)
    if node.name == shard.leader:
        return _Replica("leader", None)
    if node.name in shard.installing:
        return _Replica("rebuilding", lag)
    return _Replica("lagging" if lag > attention.LAGGING_ENTRIES else "follower", lag)


ROUTES = [page("/cluster", _show)]
