"""Driving a node's replicas: events and time go in, and messages and jobs come out.

The driver (the server, or the simulation) passes in events as they happen, and then takes a step:

    advance         run the Raft timers, and let leaders propose
    take_messages   send these at once, so that followers flush while the leader does
    take_flushes    jobs that make the journals durable; report each to `flush_done`, now or later
    take_messages   the acknowledgements that had to wait for a flush
    apply           apply committed entries, and answer those who waited for them
    take_jobs       all other work on the disk, for another thread; report each to `job_done`
    next_step       when to step again, unless an event comes first

A step visits only the replicas that were woken by an event or whose timers are due. Once it
has spent `_APPLY_S` on applying, it leaves the other replicas' entries to the next step. So however
many shards have large entries at once, heartbeats wait for only one of them.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tenure_cluster.config.data_dir import replica_directory
from tenure_cluster.node.handover import Handover
from tenure_cluster.node.holdings import Holdings
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.node.replica_host import AnyHost, Hosts
from tenure_cluster.node.reports import Reports
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.raft import DiskJob
from tenure_proto.formats import DamagedError
from tenure_proto.v1.peer_pb2 import PeerFrame

HOLDINGS = -2
"""In place of a shard, for a job that is the node's own: see `holdings`."""
_APPLY_S = 0.02
_step_at = attrgetter("step_at")


class Outgoing(NamedTuple):
    peers: list[str]
    frame: PeerFrame


class Stepper:
    def __init__(
        self,
        data_dir: Path | None,
        placement: PlacementView,
        hosts: Hosts,
        holdings: Holdings,
        peers: PeerTable,
        reports: Reports,
        handover: Handover,
        gate: RulesGate,
        clock: Callable[[], float],
    ) -> None:
        self._placement = placement
        self._data_dir = data_dir
        self._catalog = hosts.catalog
        self._hosts = hosts
        self._holdings = holdings
        self._peers = peers
        self._reports = reports
        self._handover = handover
        self._gate = gate
        self._clock = clock
        self._in_step: list[AnyHost] = []

    # Events.

    def receive(self, peer: str, frame: PeerFrame, connection: int) -> None:
        for envelope in frame.envelopes:
            if (host := self._hosts.all.get(envelope.shard)) is not None:
                host.receive(peer, envelope.message)
        for report in frame.reports:
            self._reports.receive(peer, report, connection)

    def connection_closed(self, peer: str, connection: int) -> None:
        self._peers.connection_closed(peer, connection)

    def peer_up(self, peer: str) -> None:
        self._reports.send_soon()
        for host in self._shared_with(peer):
            host.wake()
            host.replica.peer_up(peer)

    def peer_down(self, peer: str) -> None:
        self._peers.mark_down(peer)
        for host in self._shared_with(peer):
            host.wake()
            host.replica.peer_down(peer)

    def flush_done(
        self, shard: int, job: DiskJob, error: BaseException | None, took_s: float
    ) -> None:
        self._reports.flush_times.add(took_s, job.size_bytes)
        self._hosts.all[shard].flush_done(error, took_s)

    def job_done(self, shard: int, error: BaseException | None) -> None:
        if shard == HOLDINGS:
            self._holdings.job_done(error)
            self._catalog.wake()  # For a step, which takes the next job.
        else:
            self._hosts.all[shard].job_done(error)

    def report_damage(self, error: DamagedError) -> None:
        """Tell a replica that a read outside the step has found its database damaged."""
        if self._data_dir is None or error.path is None:
            return
        for shard, host in self._hosts.all.items():
            if error.path.is_relative_to(replica_directory(self._data_dir, shard)):
                host.report_damage(error)

    @property
    def is_due(self) -> bool:
        """Whether the events so far call for a step now."""
        return self._due_at() <= self._clock()

    # One step.

    def advance(self) -> None:
        now = self._clock()
        self._in_step = [host for host in self._hosts.order if host.step_at <= now]
        for host in self._in_step:
            host.advance()

    def take_messages(self) -> list[Outgoing]:
        outgoing: list[Outgoing] = []
        for host in self._in_step:
            framed = None
            for peer, message in host.replica.take_messages():
                if message is not framed:
                    # Passing the message to a constructor would encode and decode its payloads.
                    frame, framed = PeerFrame(), message
                    frame.envelopes.add(shard=host.shard).message.CopyFrom(message)
                    outgoing.append(Outgoing([], frame))
                outgoing[-1].peers.append(peer)
        if self._clock() >= self._reports.due_at:
            report = self._reports.take()
            self._handover.start_transfers(leaving=report.leaving)
            outgoing.append(Outgoing(self._placement.others, PeerFrame(reports=[report])))
        return outgoing

    def take_flushes(self) -> Iterator[tuple[int, DiskJob]]:
        for host in self._in_step:
            if (job := host.replica.take_flush()) is not None:
                yield host.shard, job

    def apply(self) -> None:
        until = self._clock() + _APPLY_S
        for done, host in enumerate(self._in_step, 1):
            host.apply()
            if done < len(self._in_step) and self._clock() > until:
                self._put_off(self._in_step[done:])
                break
        if self._catalog in self._in_step:
            self._follow_catalog()

    def take_jobs(self) -> Iterator[tuple[int, DiskJob]]:
        if self._holdings.has_work and (job := self._holdings.take_job()) is not None:
            self._in_step = [host for host in self._in_step if host in self._hosts.order]
            yield HOLDINGS, job
        for host in self._in_step:
            if (job := host.replica.take_job()) is not None:
                yield host.shard, job

    def next_step(self) -> float:
        """End the step, and return the time of the next by `Clocks.timer`."""
        now = self._clock()
        for host in self._in_step:
            host.end_step(now)
            self._reports.note_role(host)
        return self._due_at()

    def _due_at(self) -> float:
        return min(self._reports.due_at, *map(_step_at, self._hosts.order))

    def _follow_catalog(self) -> None:
        catalog = self._catalog.replica.machine
        if self._gate.follow(catalog.rules):
            self._hosts.wake_all()  # Idle shards too: each leader must now propose an Activate.
        self._placement.follow(catalog)
        self._hosts.check_catalog()

    def _put_off(self, hosts: list[AnyHost]) -> None:
        """Have these replicas apply in the next step, before the others."""
        self._hosts.order = hosts + [host for host in self._hosts.order if host not in hosts]
        for host in hosts:
            host.wake()

    def _shared_with(self, peer: str) -> list[AnyHost]:
        hosts = self._hosts.all.values()
        return [host for host in hosts if peer in host.replica.configuration.members]
