"""The Peer service: the receiving end of what `peers.transport` sends."""

import itertools
from collections.abc import Callable

from tenure_broker import outbox
from tenure_cluster.api.binding import StreamingCall
from tenure_cluster.api.resolver import Resolver
from tenure_cluster.catalog import changes
from tenure_cluster.node.routing import Router
from tenure_cluster.peers import hand_on_relay, outbox_relay
from tenure_cluster.peers.handshake import Handshake
from tenure_cluster.peers.transport import Transport
from tenure_cluster.security.guard import caller
from tenure_proto import batches, limits
from tenure_proto._addresses import split_address
from tenure_proto.refusals import RefusedError, invalid, not_found, quoted
from tenure_proto.v1.admin_pb2 import ResolveResponse
from tenure_proto.v1.log_pb2 import Receive, Received
from tenure_proto.v1.peer_pb2 import (
    ConfigureRequest,
    ConfigureResponse,
    JoinRequest,
    LookupRequest,
    PeerFrame,
    RelayRequest,
)
from tenure_proto.v1.refusal_pb2 import Refusal

_MAX_ADDRESS_LENGTH = 300


class PeerService:
    def __init__(
        self,
        router: Router,
        transport: Transport,
        resolver: Resolver,
        handshake: Handshake,
        receive: Callable[[str, PeerFrame, int], None],
        on_close: Callable[[str, int], None],
    ) -> None:
        self._router = router
        self._transport = transport
        self._resolver = resolver
        self._handshake = handshake
        self._receive = receive
        self._on_close = on_close
        self._connection_numbers = itertools.count(1)

    async def talk(self, stream: StreamingCall) -> None:
        first: PeerFrame | None = await stream.read()
        if first is None:
            return
        caller.get().require_node(first.hello.node)
        # Answer before checking, so that a misconfigured caller can log what is wrong too.
        await stream.write(self._handshake.greeting())
        check_address(first.hello.address)
        if first.hello.advertised:
            check_address(first.hello.advertised)
        self._transport.accept(first)
        hello = first.hello
        peer, connection = hello.node, next(self._connection_numbers)
        try:
            while (frame := await stream.read()) is not None:
                if not self._handshake.is_from_peer(hello):
                    return
                self._receive(peer, frame, connection)
                del frame  # Free it before waiting: it can be megabytes.
        finally:
            self._on_close(peer, connection)

    async def join(self, request: JoinRequest) -> PeerFrame:
        caller.get().require_node(request.node)
        self._router.require_membership()
        placement, answer = self._router.addressed_placement(), self._handshake.greeting()
        if request.node not in placement.members:
            raise not_found(f"the cluster has no node {quoted(request.node)}")
        if request.node in placement.lost:
            raise invalid(f"node {request.node} is being removed as lost")
        if self._router.is_running(request.node):
            address = placement.members[request.node].address
            raise invalid(f"node {request.node} is running, at {address}")
        if not answer.hello.cluster_id:
            raise RefusedError(Refusal.NO_LEADER, "the cluster has not formed yet")
        answer.placement.CopyFrom(placement.to_wire())
        return answer

    async def configure(self, request: ConfigureRequest) -> ConfigureResponse:
        self._require_peers()
        self._handshake.check_cluster_id(request.cluster_id)
        limits.check_size(
            "the request", len(request.changes), outbox_relay.CHANGES_PER_CALL, "changes"
        )
        # Only the catalog can tell a new shard from one that should have been restored.
        self._router.learned_catalog()
        leader = self._router.shard_leader(request.shard)
        for change in request.changes:
            changes.check(change, request.shard, self._router.shards)
        await outbox_relay.configure(leader, request.changes)
        return ConfigureResponse()

    async def relay(self, request: RelayRequest) -> Received:
        self._require_peers()
        self._handshake.check_cluster_id(request.cluster_id)
        self._router.learned_catalog()
        leader = self._router.shard_leader(request.receive.target.shard)
        _check_rows(request.receive, self._router.shards)
        return await hand_on_relay.receive(leader, request.receive)

    async def lookup(self, request: LookupRequest) -> ResolveResponse:
        self._require_peers()
        self._resolver.check_names(request.request.stream, request.request.group or None)
        shard_ids = sorted(set(request.shard_ids))
        self._router.require_open(max(shard_ids, default=0))
        return await self._resolver.resolve_as_leader(request.request, shard_ids)

    def _require_peers(self) -> None:
        if not self._router.placement.others:
            raise invalid("this node has no peers")


def _check_rows(receive: Receive, cluster_shards: int) -> None:
    """Refuse rows that no outbox could have sent."""
    receive.DiscardUnknownFields()
    limits.check_name("stream", receive.target.stream)
    if not receive.rows or receive.source >= cluster_shards:
        raise invalid("rows must come from a shard of the cluster")
    limits.check_size("the request", len(receive.rows), outbox.RELAY_ROWS, "rows")
    limits.check_offset(max(receive.target.stream_id, *(row.sequence for row in receive.rows)))
    if len(receive.rows) > 1:
        limits.check_size("the request", receive.ByteSize(), 2 * outbox.RELAY_BYTES)
    for row in receive.rows:
        row.records = len(batches.check(row.batch, limits.MAX_PAYLOAD_BYTES).payload_sizes)
    records = sum(row.records for row in receive.rows)
    limits.check_size("the request", records, outbox.RELAY_RECORDS, "records")


def check_address(address: str) -> None:
    """This node will dial the address, or give it to clients in redirects."""
    limits.check_size("the address", len(address), _MAX_ADDRESS_LENGTH, "characters")
    try:
        split_address(address)
    except ValueError:
        raise invalid(f"the address {quoted(address)} is not HOST:PORT") from None
