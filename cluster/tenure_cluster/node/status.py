"""The cluster as this node sees it, for the Status call."""

from tenure_cluster.node.node import Node
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import NodeStatus, ShardStatus, StatusResponse


def cluster_status(node: Node) -> StatusResponse:
    return StatusResponse(
        node=node.name,
        cluster_id=node.router.catalog.state.cluster_id,
        nodes=[_node_status(node, name) for name in node.formation.nodes],
        shards=[_shard_status(node, shard) for shard in range(node.formation.shards)],
        catalog=_shard_status(node, CATALOG),
        rules=node.gate.active,
    )


def _node_status(node: Node, name: str) -> NodeStatus:
    peer = node.peers[name]
    status = NodeStatus(name=name, addresses=peer.addresses, up=node.peers.is_up(name))
    if peer.was_heard:
        status.version, status.max_rules = peer.version, peer.max_rules
        status.holds_rules = peer.report.holds_rules
        status.disk_nearly_full, status.leaving = peer.report.disk_nearly_full, peer.report.leaving
        if peer.report.HasField("disk"):
            status.disk.CopyFrom(peer.report.disk)
    return status


def _shard_status(node: Node, shard: int) -> ShardStatus:
    leader = node.router.leader_of(shard)
    status = ShardStatus(id=shard, leader=leader.node, term=leader.term)
    for name in sorted(node.formation.members(shard)):
        replica = status.replicas.add(node=name, installing=node.peers[name].is_installing(shard))
        if name == node.name:
            replica.applied = node.hosts.all[shard].applied_index
        elif report := node.peers[name].replicas.get(shard):
            replica.applied = report.applied
    if leader.node and (report := node.peers[leader.node].replicas.get(shard)):
        status.outbox = report.outbox
    return status
