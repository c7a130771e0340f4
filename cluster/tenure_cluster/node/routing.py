"""Who serves a request: a leader on this node, or else a redirect to another node."""

from tenure_cluster.catalog.catalog_leader import CatalogLeader
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.placement import MAX_SHARDS, Placement, shard_label
from tenure_cluster.node.peer_status import KnownLeader, PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.node.replica_host import Hosts
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.refusals import CATALOG, RefusedError, invalid, shard_name
from tenure_proto.v1.refusal_pb2 import Refusal


class Router:
    def __init__(self, name: str, placement: PlacementView, hosts: Hosts, peers: PeerTable) -> None:
        self.name = name
        self.placement = placement
        self._hosts = hosts
        self._peers = peers

    @property
    def catalog(self) -> Catalog:
        """This node's copy, which may be stale. Do not keep it: a snapshot can replace it."""
        return self._hosts.catalog.replica.machine

    @property
    def shards(self) -> int:
        """How many there are, with the new ones that are not open yet."""
        return self.placement.current.shards

    def addressed_placement(self) -> Placement:
        """A founder's address may be in no placement, or have been changed by --peers since."""
        return self.placement.current.with_addresses(self._peers.known_addresses())

    def is_running(self, node: str) -> bool:
        return node == self.name or self._peers.is_current(node)

    def require_membership(self) -> None:
        """Send the caller to another node if this one has been removed."""
        if self.placement.is_removed:
            raise self.redirect(CATALOG)

    def require_open(self, shard: int) -> None:
        placement = self.placement.current
        if 0 <= shard < placement.open_shards:
            return
        versions = (self._peers[node].report.placement_version for node in self._peers)
        is_behind = max(versions) > placement.version
        if 0 <= shard < (MAX_SHARDS if is_behind else placement.shards):
            raise RefusedError(Refusal.NO_LEADER, f"shard {shard} is not open yet; try again")
        self.require_membership()
        raise invalid(f"there is no shard {shard}; the cluster has {placement.shards}")

    def learned_catalog(self) -> Catalog:
        """Like `catalog`, but refuse while the copy is empty: it is new, or being replaced."""
        self.require_membership()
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
        self.require_open(shard)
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
        if not (shard < len(loads) and loads[shard].restored):
            return None
        nodes = ", ".join(self.placement.current.groups[shard].voters)
        return f"shard {shard} was not restored; restore the backup on {nodes}"

    def led_shards(self) -> list[int]:
        """The open shards that this node leads."""
        return list(filter(self._local_leader, range(self.placement.current.open_shards)))

    def leader_of(self, shard: int) -> KnownLeader:
        """Ask the local replica. Without one that votes and takes part, use the peers' reports."""
        if shard in self._hosts.all:
            replica = self._hosts.all[shard].replica
            takes_part = replica.leader is not None or replica.waiting_for is None
            if takes_part and self.name in replica.configuration.voters:
                return KnownLeader(replica.leader, replica.term)
        return self._peers.leader(shard)

    def redirect(self, shard: int) -> RefusedError:
        node, term = self.leader_of(shard)
        if self.placement.is_removed:
            return self._redirect_from_removed(shard, term)
        label = "the catalog" if shard == CATALOG else shard_label(shard)
        if node is None or node == self.name or not (address := self._peers[node].addresses[0]):
            return RefusedError(Refusal.NO_LEADER, f"{label} has no leader yet; try again")
        message = f"node {self.name} does not lead {label}; node {node} does, at {address}"
        return _not_leader(message, shard, node, address, term)

    def _redirect_from_removed(self, shard: int, term: int) -> RefusedError:
        """It hears from nobody, so it can only name the node that was to lead."""
        placement = self.placement.current
        nodes = (*placement.groups[shard].target, *placement.members)
        node = next(filter(placement.members.get, nodes), None)
        if node is None:  # The only node is a new one of the same name.
            return RefusedError(Refusal.NO_LEADER, f"node {self.name} was removed from the cluster")
        address = self._peers[node].advertised or placement.members[node].address
        message = f"node {self.name} was removed from the cluster; try node {node}, at {address}"
        return _not_leader(message, shard, node, address, term)

    def _local_leader(self, shard: int) -> ShardLeader | None:
        host = self._hosts.shards.get(shard)
        return None if host is None else host.leader


def _not_leader(message: str, shard: int, node: str, address: str, term: int) -> RefusedError:
    details = {"shard": shard_name(shard), "leader": node, "address": address, "term": str(term)}
    return RefusedError(Refusal.NOT_LEADER, message, details)
