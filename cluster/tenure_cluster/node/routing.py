"""Who serves a request: a leader on this node, or else a redirect to another node."""

from tenure_cluster.catalog.catalog_leader import CatalogLeader
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.placement import Formation, shard_label
from tenure_cluster.node.peer_status import KnownLeader, PeerTable
from tenure_cluster.node.replica_host import Hosts
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.refusals import CATALOG, RefusedError, invalid, shard_name
from tenure_proto.v1.refusal_pb2 import Refusal


class Router:
    def __init__(self, name: str, formation: Formation, hosts: Hosts, peers: PeerTable) -> None:
        self.name = name
        self.formation = formation
        self._hosts = hosts
        self._peers = peers

    @property
    def catalog(self) -> Catalog:
        """This node's copy, which may be stale. Do not keep it: a snapshot can replace it."""
        return self._hosts.catalog.replica.machine

    def learned_catalog(self) -> Catalog:
        """Like `catalog`, but refuse while the copy is empty: it is new, or being replaced."""
        if not self.catalog.state.cluster_id:
            raise RefusedError(Refusal.NO_LEADER, "this node has yet to learn the catalog")
        return self.catalog

    def catalog_leader(self) -> CatalogLeader:
        """Return the catalog's leader if it is on this node, or raise a redirect."""
        if self._hosts.catalog.leader is None:
            raise self.redirect(CATALOG)
        return self._hosts.catalog.leader

    def shard_leader(self, shard: int) -> ShardLeader:
        """Return a shard's leader if it is on this node, or raise a redirect."""
        if not 0 <= shard < self.formation.shards:
            raise invalid(f"there is no shard {shard}; the cluster has {self.formation.shards}")
        leader = self._local_leader(shard)
        if leader is None:
            raise self.redirect(shard)
        if why := self.missed_restore(shard):
            raise RefusedError(Refusal.NO_LEADER, why)
        return leader

    def missed_restore(self, shard: int) -> str | None:
        """If this node leads a shard that is empty because it missed a restore, say what to do."""
        leader = self._local_leader(shard)
        if leader is None or leader.shard.catalog_version:
            return None
        loads = self.catalog.state.shards
        if not (loads and loads[shard].restored):
            return None
        nodes = ", ".join(self.formation.members(shard))
        return f"shard {shard} was not restored; restore the backup on {nodes}"

    def led_shards(self) -> list[int]:
        return [shard for shard, host in self._hosts.shards.items() if host.leader is not None]

    def leader_of(self, shard: int) -> KnownLeader:
        """Ask the local replica. If there is none, or it is rejoining, use the peers' reports."""
        if shard in self._hosts.all:
            replica = self._hosts.all[shard].replica
            if replica.leader is not None or replica.waiting_for is None:
                return KnownLeader(replica.leader, replica.term)
        return self._peers.leader(shard)

    def redirect(self, shard: int) -> RefusedError:
        leader = self.leader_of(shard)
        label = "the catalog" if shard == CATALOG else shard_label(shard)
        if leader.node is None or leader.node == self.name:
            return RefusedError(Refusal.NO_LEADER, f"{label} has no leader yet; try again")
        address = self._peers[leader.node].addresses[0]
        return RefusedError(
            Refusal.NOT_LEADER,
            f"node {self.name} does not lead {label}; node {leader.node} does, at {address}",
            {
                "shard": shard_name(shard),
                "leader": leader.node,
                "address": address,
                "term": str(leader.term),
            },
        )

    def _local_leader(self, shard: int) -> ShardLeader | None:
        host = self._hosts.shards.get(shard)
        return None if host is None else host.leader
