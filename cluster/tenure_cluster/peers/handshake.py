"""The `Hello` that two nodes exchange, which keeps other clusters out of the Raft groups.

Both ends check that the other is a member, and has the same protocol, the same formation and the
same cluster id. A new or wiped node has no id until it has the catalog, so an empty id is accepted.
Such a node keeps to the first id that it meets, so that it cannot bridge two clusters.

The placement goes with the hello. That is how a node that has been away learns of the nodes that
have come since, or that it has been removed. A node that has just founded a catalog believes none
until it has its id: it would otherwise vote in another cluster's catalog, with no rejoin survey.
"""

from dataclasses import replace
from pathlib import Path

from tenure_cluster.config.data_dir import Identity
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement, is_well_formed
from tenure_cluster.errors import StartError
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_proto.refusals import invalid, quoted
from tenure_proto.v1.peer_pb2 import Hello, PeerFrame

PROTOCOL = 1
_JOIN_ADVICE = "if its disk was replaced, empty its data directory and start it with --join"


class Handshake:
    """`has_tls` says that names are proven. Then only a known member's placement is believed."""

    def __init__(
        self, identity: Identity, placement: PlacementView, peers: PeerTable, *, has_tls: bool
    ) -> None:
        self.identity = identity
        self._placement = placement
        self._peers = peers
        self._has_tls = has_tls
        self._first_cluster_met = ""
        """A node that has no cluster id yet accepts peers of this cluster, and of no other."""
        self._foreign_clusters: dict[str, str] = {}
        """By node, the id of the other cluster that it claims to belong to."""
        self._claimants: set[str] = set()
        """The nodes of another cluster that take this lone node for one of theirs."""
        self._is_stray = False

    @property
    def address(self) -> str:
        """Where this node tells its peers to dial it."""
        return self._peers[self.identity.node].address

    def greeting(self) -> PeerFrame:
        """The first frame of a stream, from either end."""
        formation, placement = self.identity.formation, self._placement.current
        own, member = self._peers[self.identity.node], placement.members.get(self.identity.node)
        hello = Hello(
            protocol=PROTOCOL,
            node=self.identity.node,
            cluster_id=self.identity.cluster_id,
            nodes=formation.nodes,
            shards=formation.shards,
            replicas=formation.replicas,
            address=own.address,
            advertised=own.advertised,
            added_in=member.added_in if member else 0,
        )
        return PeerFrame(hello=hello, placement=placement.to_wire() if placement.version else None)

    def set_cluster_id(self, cluster_id: str) -> None:
        self.identity = replace(self.identity, cluster_id=cluster_id)

    def check(self, greeting: PeerFrame, expected: str | None = None) -> None:
        """Refuse a node that is not a member of this cluster, or not the one that was dialled."""
        own, hello = self.identity, greeting.hello
        node = f"node {quoted(hello.node)}"
        if hello.protocol != PROTOCOL:
            raise invalid(f"{node} speaks protocol {hello.protocol}, not {PROTOCOL}")
        if expected is not None and hello.node != expected:
            raise invalid(f"{node} answers at the address of node {expected}")
        formation = Formation(tuple(hello.nodes), hello.shards, hello.replicas)
        self._check_not_stray(greeting)
        if formation == own.formation and self._may_learn_from(greeting):
            self._placement.learn(Placement.from_wire(greeting.placement))
        self._check_member(hello)
        if formation != own.formation:
            raise invalid(f"{node} was started with {quoted(str(formation))}, not {own.formation}")
        self._check_cluster(hello)

    def is_from_peer(self, hello: Hello) -> bool:
        """Whether a hello that was accepted still holds. Its name may now be another node's."""
        member = self._placement.current.members.get(hello.node)
        is_member = member is not None and member.added_in == hello.added_in
        return is_member and not self._placement.is_removed

    def check_cluster_id(self, cluster_id: str) -> None:
        if (self.identity.cluster_id or self._first_cluster_met) not in ("", cluster_id):
            raise invalid(f"node {self.identity.node} is not of cluster {quoted(cluster_id)}")

    def check_data_dir(self, data_dir: Path) -> None:
        """Stop this node if a majority is of one other cluster: it has the wrong data.

        A node with peers counts among the members that it knows. A lone one knows none, so it
        counts among those that the other cluster's placement lists.
        """
        if self._is_stray:
            raise StartError(
                f"this node runs alone, but {quoted(', '.join(sorted(self._claimants)))} count it "
                f"in their cluster; stop those, or {_JOIN_ADVICE}"
            )
        others = list(self._foreign_clusters.values())
        members = len(self._placement.current.members)
        for other in others:
            if self.identity.cluster_id and 2 * others.count(other) > members:
                raise StartError(
                    f"the data directory {data_dir} belongs to cluster {self.identity.cluster_id}, "
                    f"but this node's peers are of cluster {quoted(other)}"
                )

    def _may_learn_from(self, greeting: PeerFrame) -> bool:
        hello, own_id = greeting.hello, self.identity.cluster_id or self._first_cluster_met
        return (
            greeting.placement.version > self._placement.current.version
            and (self.identity.cluster_id != "" or not self._placement.is_founder())
            and hello.cluster_id != ""
            and own_id in ("", hello.cluster_id)
            and (hello.node in self._placement.others or not self._has_tls)
            and is_well_formed(greeting.placement)
        )

    def _check_not_stray(self, greeting: PeerFrame) -> None:
        """A first node that is emptied and started without --join forms a cluster of its own."""
        own, hello, placement = self.identity, greeting.hello, self._placement.current
        is_alone = placement.version == 0 and len(placement.members) == 1
        members = {member.name for member in greeting.placement.members}
        if is_alone and own.node in members and hello.cluster_id not in ("", own.cluster_id):
            self._claimants = {*self._claimants, hello.node} & members
            self._is_stray |= 2 * len(self._claimants) >= len(members)
            raise invalid(f"node {own.node} runs alone; {_JOIN_ADVICE}")

    def _check_member(self, hello: Hello) -> None:
        own, placement = self.identity.node, self._placement.current
        member = placement.members.get(hello.node)
        if self._placement.is_removed:
            raise invalid(f"node {own} was removed from the cluster")
        if hello.node in placement.removed or (member and hello.added_in != member.added_in):
            raise invalid(f"node {hello.node} was removed from the cluster")
        if hello.node == own or member is None:
            raise invalid(f"node {quoted(hello.node)} is not a peer of node {own}")

    def _check_cluster(self, hello: Hello) -> None:
        own = self.identity.cluster_id or self._first_cluster_met
        if own and hello.cluster_id not in ("", own):
            self._foreign_clusters[hello.node] = hello.cluster_id
            raise invalid(
                f"node {quoted(hello.node)} is of cluster {quoted(hello.cluster_id)}, "
                f"not {quoted(own)}"
            )
        self._foreign_clusters.pop(hello.node, None)
        self._first_cluster_met = own or hello.cluster_id
