"""What a node knows of each node of the cluster: its addresses, and its latest report.

This is the failure detector, and reports are its heartbeats. There are two levels of trust:

    up        A report arrived in the last 2 s, the stream to that node has not broken since, and
              the last attempt to dial it has not failed. That is enough for redirects, handovers
              and status, where a mistake costs a retry.
    current   It is up, the connection that carried the report is still open, and the node is not
              shutting down. Activating rules takes this, since it cannot be undone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tenure_cluster.catalog.moves import Observed
from tenure_cluster.raft import Configuration
from tenure_proto import _rules
from tenure_proto.v1.peer_pb2 import ReplicaReport, Report

REPORT_PERIOD_S = 0.5
_DOWN_AFTER_S = 4 * REPORT_PERIOD_S
_FIRST_VERSION = "0.1.0"
"""The only version of Tenure whose reports do not name it."""
_MAX_VERSION_LENGTH = 40


class KnownLeader(NamedTuple):
    node: str | None
    """None if no leader is known."""
    term: int


@dataclass
class PeerStatus:
    address: str
    """Where peers dial it."""
    advertised: str = ""
    """Where clients dial it, if that differs."""
    report: Report = field(default_factory=Report)
    replicas: dict[int, ReplicaReport] = field(default_factory=dict)
    """The replicas in `report`, by shard."""
    led: list[ReplicaReport] = field(default_factory=list)
    """Those of them that lead."""
    heard_at: float | None = None
    """When `report` arrived. None if this node's stream to the peer has broken since."""
    connection: int | None = None
    """The incoming connection that carried `report`. None if it has closed since."""
    was_heard: bool = False
    """Whether any report has arrived since this node started."""
    dial_failed: bool = False
    """It may report all the same, if only its address is wrong."""
    up_since: float = 0.0

    @property
    def max_rules(self) -> int:
        return self.report.max_rules or _rules.FIRST

    @property
    def version(self) -> str:
        return self.report.version[:_MAX_VERSION_LENGTH] or _FIRST_VERSION

    def is_installing(self, shard: int) -> bool:
        return shard in self.replicas and self.replicas[shard].installing

    @property
    def addresses(self) -> list[str]:
        """For clients, the preferred one first."""
        return list(dict.fromkeys([self.advertised or self.address, self.address]))


class PeerTable:
    """The status of every node by name. It includes this node, which hears its own reports.

    Any other name is a node that is down, and nothing is kept of it. A Raft group may still name a
    node that has been removed, or already name one that this node has yet to learn of.
    """

    def __init__(
        self,
        addresses: Mapping[str, str],
        clock: Callable[[], float],
        overrides: Mapping[str, str] | None = None,
    ) -> None:
        self._recorded = addresses
        first = {**addresses, **(overrides or {})}
        self._peers = {name: PeerStatus(first[name]) for name in sorted(addresses)}
        self._clock = clock

    def __getitem__(self, node: str) -> PeerStatus:
        return self._peers.get(node) or PeerStatus("")

    def __iter__(self) -> Iterator[str]:
        return iter(self._peers)

    def follow(self, addresses: Mapping[str, str]) -> None:
        """Take the nodes of a new placement, and those of its addresses that have changed."""
        self._peers = {name: self[name] for name in sorted(addresses)}
        for name, peer in self._peers.items():
            # An address that is recorded for the first time says nothing new of a known node.
            if not peer.address or self._recorded[name] not in ("", addresses[name]):
                peer.address = addresses[name]
        self._recorded = addresses

    def set_addresses(self, node: str, address: str, advertised: str) -> None:
        self[node].address, self[node].advertised = address, advertised

    def record(self, node: str, report: Report, connection: int) -> None:
        """Store a report. Incoming connections are numbered in the order that they were opened."""
        peer = self[node]
        if not self.is_up(node):
            peer.up_since = self._clock()
        elif peer.connection is not None and connection < peer.connection:
            return  # From an earlier connection, so perhaps from before a restart.
        peer.heard_at, peer.connection, peer.was_heard = self._clock(), connection, True
        peer.report = report
        peer.replicas = {replica.shard: replica for replica in report.replicas}
        peer.led = [replica for replica in report.replicas if replica.leading]

    def mark_down(self, node: str) -> None:
        self[node].heard_at = None

    def connection_closed(self, node: str, connection: int) -> None:
        if self[node].connection == connection:
            self[node].connection = None

    def is_current(self, node: str) -> bool:
        """Whether the latest report is from a process that still runs, and is not stopping."""
        peer = self[node]
        return self.is_up(node) and peer.connection is not None and not peer.report.leaving

    def is_up(self, node: str) -> bool:
        peer = self[node]
        if peer.heard_at is None or peer.dial_failed:
            return False
        return self._clock() - peer.heard_at < _DOWN_AFTER_S

    def up(self) -> set[str]:
        return set(filter(self.is_up, self._peers))

    def known_addresses(self) -> dict[str, str]:
        """Those that may replace the placement's. For a node that is down, --peers may be stale."""
        return {
            node: peer.address
            for node, peer in self._peers.items()
            if self.is_up(node) or not self._recorded[node]
        }

    def observed(self) -> Observed:
        up = self.up()
        led = [(node, each) for node in sorted(up) for each in self._peers[node].led]
        return Observed(
            up,
            self.known_addresses(),
            {
                (each.shard, node): Configuration.from_wire(each.configuration)
                for node, each in led
                if each.HasField("configuration")
            },
            {each.shard for _, each in led},
        )

    def up_for(self, node: str) -> float:
        return self._clock() - self._peers[node].up_since if self.is_up(node) else 0.0

    def short_of_space(self, nodes: Iterable[str]) -> str | None:
        """The first of these nodes that is up and has a nearly full disk."""
        for node in nodes:
            if self[node].report.disk_nearly_full and self.is_up(node):
                return node
        return None

    def leader(self, shard: int) -> KnownLeader:
        """A shard's leader in the highest term that any of its live replicas has reported."""
        reports = {
            node: peer.replicas[shard]
            for node, peer in self._peers.items()
            if shard in peer.replicas and self.is_up(node)
        }
        term = max((each.term for each in reports.values()), default=0)
        leaders = (node for node, each in reports.items() if each.leading and each.term == term)
        return KnownLeader(max(leaders, default=None), term)
