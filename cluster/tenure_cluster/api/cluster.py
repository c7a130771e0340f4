"""The Cluster service: an operator's commands to grow and shrink the cluster."""

from collections.abc import Callable
from functools import partial

from tenure_cluster.api.peer import check_address
from tenure_cluster.catalog import placement_edits
from tenure_cluster.config.placement import MAX_NODES, MAX_SHARDS, NAME, NAME_RULE, Placement
from tenure_cluster.leadership.replies import reply_to
from tenure_cluster.node.node import Node
from tenure_proto._addresses import split_address
from tenure_proto.refusals import RefusedError, invalid, quoted
from tenure_proto.v1 import cluster_pb2 as pb
from tenure_proto.v1.refusal_pb2 import Refusal


class ClusterService:
    """`why_alone` says why this node can take no peers as it was started, if that is so."""

    def __init__(self, node: Node, why_alone: str | None = None) -> None:
        self._node = node
        self._why_alone = why_alone

    async def add_node(self, request: pb.AddNodeRequest) -> pb.PlacementChanged:
        _check_node(request.name, request.address, request.zone)
        if self._why_alone is not None:
            raise RefusedError(Refusal.UNSUPPORTED, self._why_alone)
        return await self._edit(
            partial(
                placement_edits.add_node,
                name=request.name,
                address=request.address,
                zone=request.zone,
            )
        )

    async def update_node(self, request: pb.UpdateNodeRequest) -> pb.PlacementChanged:
        address = request.address if request.HasField("address") else None
        zone = request.zone if request.HasField("zone") else None
        _check_node(request.name, address, zone)
        return await self._edit(
            lambda placement: placement_edits.update_node(
                placement, request.name, address, zone, self._node.peers.up()
            )
        )

    async def remove_node(self, request: pb.RemoveNodeRequest) -> pb.PlacementChanged:
        _check_node(request.name)
        return await self._edit(
            partial(placement_edits.remove_node, name=request.name, lost=request.lost)
        )

    async def update_cluster(self, request: pb.UpdateClusterRequest) -> pb.PlacementChanged:
        for name, most in (("replicas", MAX_NODES), ("shards", MAX_SHARDS)):
            if request.HasField(name) and not 1 <= getattr(request, name) <= most:
                raise invalid(f"{name} is {getattr(request, name)}; it must be from 1 to {most}")
        return await self._edit(
            lambda placement: placement_edits.update_cluster(
                placement, request.replicas or None, request.shards or None, self._node.peers.up()
            )
        )

    async def cancel_moves(self, request: pb.CancelMovesRequest) -> pb.PlacementChanged:
        return await self._edit(placement_edits.cancel_moves)

    async def _edit(self, edit: Callable[[Placement], Placement]) -> pb.PlacementChanged:
        leader = self._node.router.catalog_leader()
        # A refusal, or finding nothing to change, must not rest on a stale placement.
        await reply_to(leader.read)
        self._node.gate.require(2, "changing the cluster's nodes or shards")
        return pb.PlacementChanged(version=await reply_to(partial(leader.edit_placement, edit)))


def _check_node(name: str, address: str | None = None, zone: str | None = None) -> None:
    if not NAME.fullmatch(name):
        raise invalid(f"{quoted(name)} is not a node name: {NAME_RULE}")
    if zone and not NAME.fullmatch(zone):
        raise invalid(f"{quoted(zone)} is not a zone name: {NAME_RULE}")
    if address is not None:
        check_address(address)
        host, port = split_address(address)
        if host in ("0.0.0.0", "::") or not port:
            raise invalid(f"the other nodes cannot dial {address}; give its real host and port")
