"""What has happened to the nodes and the shards, as seen by comparing one status with the next.

An election takes less time than a refresh, so without this list a failover would leave no trace.
"""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from tenure._types.results import NodeState, ShardStatus, Status
from tenure_proto.refusals import CATALOG

_MAX_EVENTS = 50

Tone = Literal["good", "bad", "warn", "info"]


class Event(NamedTuple):
    at: datetime
    tone: Tone
    text: str
    shard: int | None = None
    """The shard whose leader changed."""


class ClusterEvents:
    def __init__(self) -> None:
        self.newest_first: deque[Event] = deque(maxlen=_MAX_EVENTS)
        self.moves_ended = 0
        """How many moves have ended since the last time that there were no moves."""
        self._last: Status | None = None

    def note(self, status: Status) -> None:
        if (last := self._last) is not None:
            is_same_cluster = status.cluster_id == last.cluster_id
            if is_same_cluster and status.placement_version < last.placement_version:
                return  # From a node that lags. Its view would seem to undo the latest changes.
            now = datetime.now(UTC)
            self.newest_first.extendleft(_of_nodes(last, status, now))
            self.newest_first.extendleft(_of_shards(last, status, now))
            ended = {move.shard for move in last.moves} - {move.shard for move in status.moves}
            self.moves_ended = self.moves_ended + len(ended) if status.moves else 0
        self._last = status


def shard_title(shard: ShardStatus) -> str:
    return "The catalog" if shard.id == CATALOG else f"Shard {shard.id}"


def _of_nodes(before: Status, after: Status, now: datetime) -> Iterator[Event]:
    earlier = {node.name: node for node in before.nodes}
    for node in after.nodes:
        was = earlier.pop(node.name, None)
        if was is None:
            yield Event(now, "info", f"Node {node.name} was added")
        elif node.state is not was.state:
            text = "stays" if node.state is NodeState.ACTIVE else f"is {node.state}"
            tone: Tone = "warn" if node.state is NodeState.LOST else "info"
            yield Event(now, tone, f"Node {node.name} {text}")
        if node.up != (was is not None and was.up):
            text = f"Node {node.name} {'is up' if node.up else 'went down'}"
            yield Event(now, "good" if node.up else "bad", text)
    for name in earlier:
        yield Event(now, "info", f"Node {name} was removed")


def _of_shards(before: Status, after: Status, now: datetime) -> Iterator[Event]:
    earlier = {shard.id: shard for shard in (*before.shards, before.catalog)}
    for shard in (*after.shards, after.catalog):
        was, title = earlier.get(shard.id, shard), shard_title(shard)
        if shard.id not in earlier:
            yield Event(now, "good", f"{title} was opened")
        elif was.replicas and set(shard.replicas) != set(was.replicas):
            yield Event(now, "info", f"{title} is now on {', '.join(sorted(shard.replicas))}")
        if shard.leader is None and was.leader is not None:
            yield Event(now, "bad", f"{title} lost its leader", shard.id)
        elif shard.leader and (shard.leader, shard.term) != (was.leader, was.term):
            yield Event(
                now, "info", f"{title} elected {shard.leader} in term {shard.term}", shard.id
            )
