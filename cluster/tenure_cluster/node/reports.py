"""The status reports that each node sends to all others.

A node sends one twice a second, and at once when its roles change. From them a node learns which
peers are up, what rules they support and how fast their disks are, who leads the shards that it has
no replica of, and the shard time (see `shard.shard_clock`) of those that it follows. The catalog's
leader also learns from them how far each move has come.
"""

from collections.abc import Callable

from tenure_cluster.node.flush_times import FlushTimes
from tenure_cluster.node.peer_status import REPORT_PERIOD_S, PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.node.replica_host import AnyHost, Hosts, ShardHost
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.raft import Configuration
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import Disk
from tenure_proto.v1.peer_pb2 import ReplicaReport, Report

_MAX_TIME_MS = 2**53
"""A reported time above this is ignored, since deadlines counted from it could overflow."""


class Reports:
    def __init__(
        self,
        name: str,
        placement: PlacementView,
        hosts: Hosts,
        peers: PeerTable,
        gate: RulesGate,
        clock: Callable[[], float],
    ) -> None:
        self.due_at = 0.0
        self.disk: Disk | None = None
        self.disk_nearly_full = False
        self.leaving = False
        self.flush_times = FlushTimes()
        self._name = name
        self._hosts = hosts
        self._peers = peers
        self._gate = gate
        self._placement = placement
        self._clock = clock
        self._roles: dict[int, tuple[bool, Configuration | None]] = {}
        """By shard, whether it served at its last step, and what it had to report then."""
        self._period_ends_at = 0.0

    def send_soon(self) -> None:
        self.due_at = 0.0

    def set_disk(self, disk: Disk, *, nearly_full: bool) -> None:
        self.disk, self.disk_nearly_full = disk, nearly_full

    def announce_leaving(self) -> None:
        """Tell the peers that this node is shutting down. It also starts the handover."""
        self.leaving = True
        self.send_soon()

    def note_role(self, host: AnyHost) -> None:
        role = (host.is_serving, host.unrecorded if host.goal else None)
        if role != self._roles.get(host.shard, (False, None)):
            self._roles[host.shard] = role
            self.send_soon()

    def take(self) -> Report:
        """This node's report. Send it once `due_at` has come."""
        now = self._clock()
        # Align with Raft's heartbeats, so that both go out in one frame.
        self.due_at = (now // REPORT_PERIOD_S + 1) * REPORT_PERIOD_S
        if now >= self._period_ends_at:
            self._period_ends_at = self.due_at
            self.flush_times.end_period()
        report = self._build()
        self._record(self._name, report, connection=0)
        return report

    def receive(self, peer: str, report: Report, connection: int) -> None:
        self._record(peer, report, connection)
        if self._gate.active < self._gate.expected():
            self._hosts.catalog.wake()  # Its leader may now be able to activate newer rules.
        for replica in report.replicas:
            host = self._hosts.shards.get(replica.shard)
            if host is None or not replica.HasField("time_ms"):
                continue
            clock = host.clock
            is_current = (
                replica.leading and host.leader is None and replica.term >= host.replica.term
            )
            # A node that has restarted takes it from any replica, and so learns that one ran on.
            if (is_current or not clock.is_set) and 0 <= replica.time_ms <= _MAX_TIME_MS:
                clock.set(replica.time_ms)

    def _record(self, node: str, report: Report, connection: int) -> None:
        self._peers.record(node, report, connection)
        has_news = any(each.HasField("configuration") for each in self._peers[node].led)
        if self._hosts.catalog.leader and (has_news or not self._placement.current.is_settled):
            self._hosts.catalog.wake()

    def _build(self) -> Report:
        report = self._gate.new_report()
        report.placement_version = self._placement.current.version
        report.disk_nearly_full, report.leaving = self.disk_nearly_full, self.leaving
        if self.disk is not None:
            report.disk.CopyFrom(self.disk)
        report.flush_us.extend(self.flush_times.quickest_us)
        for shard, host in self._hosts.all.items():
            replica = report.replicas.add(
                shard=shard,
                term=host.replica.term,
                leading=host.replica.is_leader,
                applied=host.applied_index,
                installing=host.replica.is_installing,
                copied_bytes=host.replica.copied_bytes,
            )
            if (configuration := host.unrecorded) is not None:
                replica.configuration.CopyFrom(configuration.to_wire())
            if shard != CATALOG:
                self._add_shard_fields(self._hosts.shards[shard], replica)
        return report

    def _add_shard_fields(self, host: ShardHost, replica: ReplicaReport) -> None:
        if host.is_serving:
            replica.time_ms = host.clock.now_ms()
            replica.outbox = host.replica.machine.outbox.records
        # Under rules 1 a peer may be 0.1.0, which would take a follower's time for a leader's.
        elif self._gate.active >= 2 and host.clock.is_set:
            replica.time_ms = host.clock.now_ms()
