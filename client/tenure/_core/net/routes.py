"""Which shards hold a stream: a cache of the catalog's answers.

Entries do not expire. Every request carries the stream's and the group's ids, so a shard refuses
one that was routed on a stale entry, and the caller then asks the catalog's leader afresh.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import cycle
from random import Random
from typing import TypeVar

from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE, Cluster
from tenure._core.rpcs import RESOLVE
from tenure._types.errors import InvalidArgument, NotFound
from tenure_proto.limits import MAX_BATCH_BYTES
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import ResolveRequest
from tenure_proto.v1.settings_pb2 import StreamInfo

T = TypeVar("T")

_MAX_ROUTES = 16_384
_BATCHES_PER_SHARE = 16
STALE_PAUSE_S = 0.05
"""The pause before retrying a shard that has not yet applied a change of the catalog's."""


@dataclass(frozen=True, slots=True)
class Route:
    stream: str
    stream_id: int
    group_id: int
    shard_ids: tuple[int, ...]
    cluster_id: str
    next_shard: Callable[[], int]
    """Gives the shards in round-robin order."""
    batch_bytes: int
    """The size past which a batch takes no more records."""

    def check_shard(self, shard: int) -> None:
        if shard not in self.shard_ids:
            raise InvalidArgument(
                f"stream {self.stream!r} is on shards {list(self.shard_ids)}, not on {shard}"
            )

    def same_as(self, other: "Route") -> bool:
        mine = (self.cluster_id, self.stream_id, self.group_id)
        return mine == (other.cluster_id, other.stream_id, other.group_id)


def _batch_bytes(stream: StreamInfo) -> int:
    """A shard refuses and trims whole batches, so a batch is a small part of `max_bytes`."""
    share = stream.settings.max_bytes // len(stream.shard_ids) // _BATCHES_PER_SHARE
    return min(share, MAX_BATCH_BYTES) if stream.settings.max_bytes else MAX_BATCH_BYTES


class Routes:
    def __init__(self, cluster: Cluster, random: Random) -> None:
        self.cluster = cluster
        self._random = random
        self._routes: dict[tuple[str, str], Route] = {}

    def cached(self, stream: str, group: str = "") -> Route | None:
        route = self._routes.get((stream, group))
        return route if route is not None and route.cluster_id == self.cluster.id else None

    def forget(self, stream: str) -> None:
        self._routes = {key: each for key, each in self._routes.items() if each.stream != stream}

    async def resolve(
        self, stream: str, group: str, deadline: float, *, create: bool = False, fresh: bool = False
    ) -> Route:
        """Look up a stream and, unless its name is empty, a group. `fresh` skips every cache."""
        if not fresh and (route := self.cached(stream, group)):
            return route
        self._routes.pop((stream, group), None)
        request = ResolveRequest(stream=stream, group=group, create=create, fresh=fresh)
        asked = CATALOG if fresh else ANY_NODE
        reply = await unary.call(self.cluster, asked, RESOLVE, request, deadline)
        shard_ids = tuple(reply.stream.shard_ids)
        # Short-lived clients would otherwise all favour the first shard.
        turns = cycle(self._random.sample(shard_ids, len(shard_ids)))
        route = Route(
            stream=stream,
            stream_id=reply.stream.id,
            group_id=reply.group.id,
            shard_ids=shard_ids,
            cluster_id=self.cluster.id,
            next_shard=turns.__next__,
            batch_bytes=_batch_bytes(reply.stream),
        )
        if len(self._routes) >= _MAX_ROUTES:
            del self._routes[next(iter(self._routes))]
        self._routes[stream, group] = route
        return route

    async def attempt(
        self,
        stream: str,
        group: str,
        deadline: float,
        action: Callable[[Route], Awaitable[T]],
        *,
        create: bool = False,
    ) -> T:
        """Act on the cached route, and once more on a fresh one if that seems stale."""
        route = await self.resolve(stream, group, deadline, create=create)
        try:
            return await action(route)
        except (NotFound, InvalidArgument):
            route = await self.resolve(stream, group, deadline, create=create, fresh=True)
        return await action(route)
