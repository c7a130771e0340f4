"""Resolves the stream and group named in a call to a shard, and creates them if the call may.

This node's own copy of the catalog answers most calls. It may be behind, so a name that it lacks,
or that the shard then refuses, is looked up at the catalog's leader.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol, TypeVar

from tenure_cluster.api import unary
from tenure_cluster.config.policy import Policy
from tenure_cluster.leadership.replies import reply_to
from tenure_cluster.node.routing import Router
from tenure_cluster.peers.transport import Transport
from tenure_cluster.shard.admission import check_cursor
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto import limits
from tenure_proto.refusals import CATALOG, RefusedError, invalid, not_found
from tenure_proto.v1.admin_pb2 import DeadLettersRequest, ResolveRequest, ResolveResponse
from tenure_proto.v1.catalog_pb2 import CatalogEntry, Declare
from tenure_proto.v1.commands_pb2 import Cursor
from tenure_proto.v1.jobs_pb2 import PeekRequest, SearchDeadLettersRequest
from tenure_proto.v1.peer_pb2 import LookupRequest
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import StreamInfo

T = TypeVar("T")


class _Addressed(Protocol):
    @property
    def shard(self) -> int: ...

    def HasField(self, name: str, /) -> bool: ...


class GroupCall(_Addressed, Protocol):
    @property
    def stream(self) -> str: ...
    @property
    def group(self) -> str: ...


def checked_cursor(
    request: DeadLettersRequest | SearchDeadLettersRequest | PeekRequest,
) -> Cursor | None:
    check_cursor(request.cursor)
    return request.cursor if request.HasField("cursor") else None


def named_shard(request: _Addressed) -> int | None:
    return request.shard if request.HasField("shard") else None


def only_shard(stream: StreamInfo) -> int:
    if len(stream.shard_ids) > 1:
        raise invalid(f"stream {stream.name!r} is on shards {list(stream.shard_ids)}; name one")
    return stream.shard_ids[0]


class Resolver:
    def __init__(self, router: Router, transport: Transport, policy: Policy) -> None:
        self._router = router
        self._transport = transport
        self._policy = policy

    def check_names(self, stream: str, group: str | None = None) -> None:
        if group is not None:
            self._policy.require_groups()
            limits.check_name("group", group)
        limits.check_name("stream", stream)

    def resolve_locally(self, stream: str, group: str) -> ResolveResponse | None:
        """Look in this node's copy of the catalog. None unless the shards have the name too."""
        self._router.require_membership()
        catalog = self._router.catalog
        try:
            found = catalog.resolve(stream, group)
        except RefusedError:
            return None
        delivered = catalog.is_delivered(
            max(found.stream.id, found.group.id), found.stream.shard_ids
        )
        return found if delivered else None

    async def resolve_as_leader(
        self, request: ResolveRequest, shard_ids: Sequence[int] = ()
    ) -> ResolveResponse:
        """Resolve on the catalog's leader, and create what is missing if the request asks to.

        A new stream is placed among `shard_ids`, or among all shards if that is empty.
        """
        leader = self._router.catalog_leader()
        await reply_to(leader.read)
        try:
            found = leader.catalog.resolve(request.stream, request.group)
        except RefusedError as missing:
            if not request.create:
                raise
            if not self._policy.auto_create:
                raise not_found(f"{missing}, and this cluster creates only by declare") from None
        else:
            return await reply_to(partial(leader.when_delivered, found))
        declare = Declare(
            stream=request.stream, group=request.group, implicit=True, shard_ids=shard_ids
        )
        return await reply_to(partial(leader.change, CatalogEntry(declare=declare)))

    async def serve(
        self,
        action: Callable[[ShardLeader], Awaitable[T]],
        stream: str,
        group: str | None = None,
        *,
        shard: int | None,
        choose: Callable[[StreamInfo], int] = only_shard,
        create: bool = False,
    ) -> T:
        """Run a unary call on its shard, which this node must lead.

        That is `shard` if the caller named one, and otherwise the one that `choose` picks.
        """
        self.check_names(stream, group)

        def leader_for(info: StreamInfo) -> ShardLeader:
            if shard is not None and shard not in info.shard_ids:
                raise RefusedError(
                    Refusal.WRONG_SHARD,
                    f"stream {stream!r} is on shards {list(info.shard_ids)}, not {shard}",
                )
            return self._router.shard_leader(choose(info) if shard is None else shard)

        if known := self.resolve_locally(stream, group or ""):
            # This node's copy of the catalog may be behind a deletion.
            with _ignoring(Refusal.NOT_FOUND, Refusal.WRONG_SHARD):
                return await action(leader_for(known.stream))
        request = ResolveRequest(stream=stream, group=group, create=create)
        shard_ids = await self._placement(stream, shard, leader_for) if create else []
        return await action(leader_for((await self._look_up(request, shard_ids)).stream))

    async def read_group(self, request: GroupCall, read: Callable[[ShardLeader], T]) -> T:
        """Read from the shard that a request names, once that is up to date."""

        async def when_exact(leader: ShardLeader) -> T:
            await unary.wait_until_exact(leader, request.stream, request.group)
            return read(leader)

        return await self.serve(
            when_exact, request.stream, request.group, shard=named_shard(request)
        )

    async def create_stream(self, stream: str) -> None:
        """See that a stream exists, on whichever shards."""
        self.check_names(stream)
        await self._look_up(ResolveRequest(stream=stream, create=True))

    async def _placement(
        self, stream: str, shard: int | None, leader_for: Callable[[StreamInfo], ShardLeader]
    ) -> list[int]:
        """The shards on which to create the stream, so that this node can serve the call.

        A call that has come to the wrong node is refused here, before it creates anything.
        """
        with _ignoring(Refusal.NOT_FOUND):
            found = await self._look_up(ResolveRequest(stream=stream))
            return [leader_for(found.stream).shard_id]
        if shard is not None:
            return [self._router.shard_leader(shard).shard_id]
        if led := self._router.led_shards():
            return led
        # This node leads nothing. Prefer a refusal that names a leader.
        redirects = map(self._router.redirect, range(self._router.placement.current.open_shards))
        raise min(redirects, key=lambda redirect: redirect.reason != Refusal.NOT_LEADER)

    async def _look_up(
        self, request: ResolveRequest, shard_ids: Sequence[int] = ()
    ) -> ResolveResponse:
        node = self._router.leader_of(CATALOG).node
        try:
            if node is None or node == self._router.name:
                return await self.resolve_as_leader(request, shard_ids)
            lookup = LookupRequest(request=request, shard_ids=shard_ids)
            return await self._transport.call(node, "Lookup", lookup, ResolveResponse)
        except RefusedError as error:
            if error.reason in (Refusal.NOT_LEADER, Refusal.OUTCOME_UNKNOWN):
                raise RefusedError(
                    Refusal.NO_LEADER, "the catalog is electing; try again"
                ) from None
            raise


@contextmanager
def _ignoring(*reasons: Refusal.Reason) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.reason not in reasons:
            raise
