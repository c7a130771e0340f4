"""What has happened to the nodes and the leaders, as seen by comparing one status with the next.

An election takes less time than a refresh, so without this list a failover would leave no trace.
"""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from tenure._types.results import ShardStatus, Status
from tenure_proto.refusals import CATALOG

_MAX_EVENTS = 50

Tone = Literal["good", "bad", "info"]


class Event(NamedTuple):
    at: datetime
    tone: Tone
    text: str
    shard: int | None = None


class ClusterEvents:
    def __init__(self) -> None:
        self.newest_first: deque[Event] = deque(maxlen=_MAX_EVENTS)
        self._last: Status | None = None

    def note(self, status: Status) -> None:
        if self._last is not None:
            self.newest_first.extendleft(_changes(self._last, status))
        self._last = status


def shard_title(shard: ShardStatus) -> str:
    return "The catalog" if shard.id == CATALOG else f"Shard {shard.id}"


def _changes(before: Status, after: Status) -> Iterator[Event]:
    now = datetime.now(UTC)
    was_up = {node.name: node.up for node in before.nodes}
    for node in after.nodes:
        if node.up != was_up.get(node.name):
            text = f"Node {node.name} {'is up' if node.up else 'went down'}"
            yield Event(now, "good" if node.up else "bad", text)
    earlier = {shard.id: shard for shard in (*before.shards, before.catalog)}
    for shard in (*after.shards, after.catalog):
        was, title = earlier.get(shard.id, shard), shard_title(shard)
        if shard.leader is None and was.leader is not None:
            yield Event(now, "bad", f"{title} lost its leader", shard.id)
        elif shard.leader and (shard.leader, shard.term) != (was.leader, was.term):
            yield Event(
                now, "info", f"{title} elected {shard.leader} in term {shard.term}", shard.id
            )
