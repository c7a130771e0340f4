"""Putting into words what the nodes hold, and how the moves between them are getting on."""

from typing import NamedTuple

from tenure._display import formatting, replicas
from tenure._types.results import Move, NodeState, NodeStatus, ShardStatus, Status
from tenure_proto.refusals import CATALOG


class Stage(NamedTuple):
    """How far a move has come."""

    text: str
    figure: str = ""
    """What changes from one moment to the next, such as the bytes copied."""

    def __str__(self) -> str:
        return f"{self.text}, {self.figure}" if self.figure else self.text


def votes(status: Status, node: NodeStatus) -> int:
    """Return how many shards the node is a voter of. The catalog counts as one."""
    return sum(node.name in shard.replicas for shard in (*status.shards, status.catalog))


def has_not_joined(status: Status, node: NodeStatus) -> bool:
    """Whether the node was added but never started: moves wait for it, and it has not reported."""
    return (
        not (node.up or node.version or votes(status, node))
        and node.state is NodeState.ACTIVE
        and any(node.name in move.arriving for move in status.moves)
    )


def awaited_nodes(status: Status) -> list[NodeStatus]:
    """Return the nodes that are down and hold up a move."""
    names = {name for move in status.moves for name in move.waiting_for}
    return [node for node in status.nodes if node.name in names]


def short_of_voters(status: Status) -> list[ShardStatus]:
    """Return the shards that have fewer voters than they should, and no move that adds one."""
    growing = {move.shard for move in status.moves if move.arriving}
    return [
        shard
        for shard in status.shards
        if len(shard.replicas) < status.replicas and shard.id not in growing
    ]


def _shard_of(status: Status, move: Move) -> ShardStatus | None:
    """Return None for a new shard, which is listed only once it has its replicas."""
    return next((each for each in (*status.shards, status.catalog) if each.id == move.shard), None)


def subject(status: Status, move: Move) -> str:
    if move.shard == CATALOG:
        return "catalog"
    return f"shard {move.shard}" if _shard_of(status, move) else f"new shard {move.shard}"


def change(move: Move) -> str:
    arriving, leaving = ", ".join(move.arriving), ", ".join(move.leaving)
    if arriving and leaving:
        return f"from {leaving} to {arriving}"
    if arriving or leaving:
        return f"onto {arriving}" if arriving else f"off {leaving}"
    return "in place"


def stage(status: Status, move: Move) -> Stage:
    shard = _shard_of(status, move)
    if move.waiting_for:
        return Stage(f"waiting for {', '.join(move.waiting_for)}")
    if not move.started:
        return Stage("waiting its turn")
    if shard is not None and shard.leader is None:
        return Stage("waiting for a leader")
    if not move.arriving:
        return Stage("finishing")
    if move.copied_bytes:
        return Stage("copying", f"{formatting.size(move.copied_bytes)} so far")
    lags = replicas.learner_lag(shard) if shard else {}
    if behind := [lags[node] for node in move.arriving if node in lags]:
        return Stage("catching up", f"{max(behind):,} behind")
    return Stage("starting")


def summary(status: Status) -> str:
    started = sum(move.started for move in status.moves)
    waiting = len(status.moves) - started
    return f"{formatting.counted(started, 'move')} under way, {waiting:,} waiting"
