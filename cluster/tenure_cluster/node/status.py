"""The cluster as this node sees it, for the Status call."""

from tenure_cluster.node.node import Node
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import Move, NodeStatus, ReplicaStatus, ShardStatus, StatusResponse


def cluster_status(node: Node) -> StatusResponse:
    node.router.require_membership()
    placement = node.placement.current
    return StatusResponse(
        node=node.name,
        cluster_id=node.router.catalog.state.cluster_id,
        nodes=[_node_status(node, name) for name in sorted(placement.members)],
        shards=[_shard_status(node, shard) for shard in range(placement.open_shards)],
        catalog=_shard_status(node, CATALOG),
        rules=node.gate.active,
        replicas=placement.replicas,
        moves=moves(node),
        placement_version=placement.version,
    )


def moves(node: Node) -> list[Move]:
    """Those under way, and then those that wait their turn."""
    placement = node.placement.current
    unfinished = [
        _move(node, shard)
        for shard, group in placement.groups.items()
        if not group.is_as_planned or shard >= placement.open_shards
    ]
    return sorted(unfinished, key=lambda move: not move.started)


def _move(node: Node, shard: int) -> Move:
    group = node.placement.current.groups[shard]
    arriving = sorted({*group.planned} - {*group.voters})
    reports = (node.peers[name].replicas.get(shard) for name in arriving)
    return Move(
        shard=shard,
        arriving=arriving,
        leaving=sorted({*group.voters} - {*group.planned}),
        started={*group.planned} == {*group.target},
        copied_bytes=sum(report.copied_bytes for report in reports if report),
        waiting_for=group.waits_for(node.peers.up()),
    )


def _node_status(node: Node, name: str) -> NodeStatus:
    peer, member = node.peers[name], node.placement.current.members[name]
    status = NodeStatus(name=name, addresses=peer.addresses, up=node.peers.is_up(name))
    status.zone, status.state = member.zone, member.state
    if peer.was_heard:
        status.version, status.max_rules = peer.version, peer.max_rules
        status.holds_rules = peer.report.holds_rules
        status.disk_nearly_full, status.leaving = peer.report.disk_nearly_full, peer.report.leaving
        if peer.report.HasField("disk"):
            status.disk.CopyFrom(peer.report.disk)
    return status


def _shard_status(node: Node, shard: int) -> ShardStatus:
    leader, placement = node.router.leader_of(shard), node.placement.current
    group = placement.groups[shard]
    learners = group.configuration.learners & placement.members.keys()
    status = ShardStatus(
        id=shard,
        leader=leader.node,
        term=leader.term,
        replicas=[_replica_status(node, shard, name) for name in sorted(group.voters)],
        learners=[_replica_status(node, shard, name) for name in sorted(learners)],
        preferred_leader=group.target[0],
    )
    if leader.node and (report := node.peers[leader.node].replicas.get(shard)):
        status.outbox = report.outbox
    return status


def _replica_status(node: Node, shard: int, name: str) -> ReplicaStatus:
    status = ReplicaStatus(node=name, installing=node.peers[name].is_installing(shard))
    if name == node.name and shard in node.hosts.all:
        status.applied = node.hosts.all[shard].applied_index
    elif report := node.peers[name].replicas.get(shard):
        status.applied = report.applied
    return status
