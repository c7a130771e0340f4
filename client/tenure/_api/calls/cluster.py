"""The cluster's status, and the calls that grow and shrink it.

A change returns once it is recorded, with the first `placement_version` at which a status shows it.
The moves that carry the change out come afterwards.
"""

from google.protobuf.message import Message as Proto

from tenure._api.calls import changes
from tenure._core import rpcs
from tenure._core.core import Core, Plan
from tenure._core.net import unary
from tenure._core.net.leaders import ANY_NODE
from tenure._core.transport import Rpc
from tenure._types import addresses, arguments, replies
from tenure._types.arguments import MAX_INT32, Duration
from tenure._types.results import Status
from tenure_proto.v1 import cluster_pb2 as pb
from tenure_proto.v1.admin_pb2 import StatusRequest


def status(*, timeout: Duration | None = None) -> Plan[Status]:
    """Return the nodes, shards, leaders and moves as one node sees them. Raises `Unavailable`."""
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> Status:
        request, deadline = StatusRequest(), core.deadline(timeout_s)
        reply = await unary.call(core.cluster, ANY_NODE, rpcs.STATUS, request, deadline)
        return replies.status(reply)

    return plan


def add_node(
    name: str, address: str, *, zone: str | None = None, timeout: Duration | None = None
) -> Plan[int]:
    """Add a name under which a node may then join, and return the placement version.

    `address` is the HOST:PORT at which the other nodes reach it. A shard's replicas are kept in
    different zones where there are enough. Raises `Conflict` if the name or the address is
    another node's, `Unsupported`, `Unavailable` or `OutcomeUnknown`.
    """
    request = pb.AddNodeRequest(name=_node_name(name), address=addresses.of_node(address))
    if zone is not None:
        request.zone = arguments.text("zone", zone)
    return _change(rpcs.ADD_NODE, request, timeout, "adding a node")


def update_node(
    name: str,
    *,
    address: str | None = None,
    zone: str | None = None,
    timeout: Duration | None = None,
) -> Plan[int]:
    """Change a node's address or zone, and return the placement version. The zone "" is none.

    Raises `NotFound`, `Conflict`, `Unsupported`, `Unavailable` or `OutcomeUnknown`.
    """
    request = pb.UpdateNodeRequest(name=_node_name(name))
    if address is not None:
        request.address = addresses.of_node(address)
    if zone is not None:
        request.zone = arguments.text("zone", zone)
    return _change(rpcs.UPDATE_NODE, request, timeout, "changing a node")


def remove_node(name: str, *, lost: bool = False, timeout: Duration | None = None) -> Plan[int]:
    """Have a node's replicas moved off it and the node dropped, and return the placement version.

    If it holds replicas, keep it running until `status` no longer lists it. With `lost` it is gone
    for good, and the others rebuild without it. Raises `Conflict` if too few nodes would be left,
    `NotFound`, `Unsupported`, `Unavailable` or `OutcomeUnknown`.
    """
    request = pb.RemoveNodeRequest(name=_node_name(name), lost=arguments.boolean("lost", lost))
    return _change(rpcs.REMOVE_NODE, request, timeout, "removing a node")


def update_cluster(
    *, replicas: int | None = None, shards: int | None = None, timeout: Duration | None = None
) -> Plan[int]:
    """Change the counts given, even out replicas and leaders, and return the placement version.

    Shards are only added, and existing streams stay where they are. Raises `Conflict` for fewer
    shards or more replicas than nodes, `Unsupported`, `Unavailable` or `OutcomeUnknown`.
    """
    request = pb.UpdateClusterRequest()
    if replicas is not None:
        request.replicas = arguments.integer("replicas", replicas, 1, MAX_INT32)
    if shards is not None:
        request.shards = arguments.integer("shards", shards, 1, MAX_INT32)
    return _change(rpcs.UPDATE_CLUSTER, request, timeout, "changing the cluster")


def cancel_moves(*, timeout: Duration | None = None) -> Plan[int]:
    """Drop the moves that wait and undo those under way, and return the placement version.

    Retiring nodes stay. Moves off a lost node or for a new shard go on. Raises `Unsupported`,
    `Unavailable` or `OutcomeUnknown`.
    """
    return _change(rpcs.CANCEL_MOVES, pb.CancelMovesRequest(), timeout, "cancelling moves")


def _node_name(name: str) -> str:
    return arguments.text("the node name", name)


def _change(
    rpc: Rpc[pb.PlacementChanged], request: Proto, timeout: Duration | None, feature: str
) -> Plan[int]:
    return changes.change(rpc, request, "", lambda reply: reply.version, timeout, feature)
