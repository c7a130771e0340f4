"""One life of a node: the real `Node` and services, standing in for `Server` and `Transport`."""

import asyncio
import itertools
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from google.protobuf.message import Message as Proto

from tenure_cluster.api.admin import AdminService
from tenure_cluster.api.allowance import Allowance, allowance
from tenure_cluster.api.broker import BrokerService
from tenure_cluster.api.capacity import Capacity
from tenure_cluster.api.cluster import ClusterService
from tenure_cluster.api.jobs import JobsService
from tenure_cluster.api.peer import PeerService
from tenure_cluster.api.resolver import Resolver
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.data_dir import DataDirectory, Identity, replica_directory
from tenure_cluster.config.placement_file import read_placement
from tenure_cluster.config.policy import Policy
from tenure_cluster.node.node import TIMERS, Node
from tenure_cluster.node.replica_host import AnyHost
from tenure_cluster.node.status import cluster_status
from tenure_cluster.node.stepping import HOLDINGS
from tenure_cluster.peers.hand_on_relay import HandOnRelay
from tenure_cluster.peers.handshake import Handshake
from tenure_cluster.peers.outbox_relay import OutboxRelay
from tenure_cluster.raft import Bounds
from tenure_cluster.security.access import OPEN
from tenure_cluster.security.guard import caller
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.peer_pb2 import JoinRequest, PeerFrame
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.cluster.raft.disk import PowerCut
from tests.sim.databases import Database
from tests.sim.loop import GRAIN_S, Alarm
from tests.sim.streams import Streams
from tests.sim.wires import Connection

_TIMERS = replace(
    TIMERS, heartbeat_s=0.25, election_min_s=0.76, election_max_s=1.0, step_down_s=1.2
)
_BOUNDS = Bounds(
    batch_bytes=1024,
    in_flight_bytes=4096,
    snapshot_in_flight_bytes=2048,
    cache_bytes=1024,
    segment_bytes=2048,
    save_bytes=4096,
    hold_bytes=0,
    catch_up_hold_bytes=8192,
    bulk_bytes=1024,
    large_entry_bytes=0,
)
"""A dozen entries are enough to roll a segment, save, trim and need a snapshot."""
_CAPACITY_BYTES = 65_536
"""So little that deliveries often wait for one another."""
_PEER_TIMEOUT_S = 2.0
_NEWER_REPORT_FIELDS = ("max_rules", "holds_rules", "version", "flush_us")


class Process:
    """Version 0.1.0 is played by this code, with `--hold-rules 1` and that version's reports."""

    def __init__(self, machine, identity: Identity) -> None:
        self.machine, self._loop = machine, machine.wires.loop
        self._inbox: list[Callable[[], None]] = []
        self.knows_time: set[int] = set()
        """The shards whose time it has kept as their leader, or has been told in a report."""
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._alarm = Alarm(self._loop, partial(machine.when_awake, self._step))
        now = self._loop.time
        # A monotonic clock means nothing across a restart.
        origin = machine.rng.randrange(1000)
        self.node = node = Node(
            machine.name,
            machine.formation,
            machine.peers,
            machine.directory,
            policy=Policy(hold_rules=1 if machine.is_old else None),
            clocks=Clocks(now, lambda: now() - origin, machine.wall_s),
            rng=machine.rng,
            wake=self._wake,
            timers=_TIMERS,
            bounds=_BOUNDS,
            disk=machine.disk,
        )
        self._databases: dict[int, Database] = {}
        for host in node.hosts.all.values():
            self._watch(host)
        self._handshake = Handshake(identity, node.placement, node.peers, has_tls=False)
        self.streams = Streams(self, self._handshake)
        self.stepper = node.stepper
        resolver = Resolver(node.router, self, node.policy)
        self._capacity = Capacity(
            node.policy.max_payload_bytes, total_bytes=_CAPACITY_BYTES, clock=now
        )
        admin = AdminService(node.router, resolver, node.policy, partial(cluster_status, node))
        broker = BrokerService(node.router, resolver, node.policy, node.gate)
        self._services = {
            "Admin": admin,
            "Broker": broker,
            "Cluster": ClusterService(node),
            "Jobs": JobsService(node, resolver, broker, admin),
            # Raft's frames travel as packets, so only its unary calls are used.
            "Peer": PeerService(node.router, self, resolver, self._handshake, None, None),
        }
        on_damage = partial(self.pass_event, self.stepper.report_damage)
        self._relay = OutboxRelay(node.router, self, on_damage)
        self._hand_on_relay = HandOnRelay(node.router, self, on_damage)
        self._wake()

    def pass_event(self, call: Callable[..., None], *arguments: object) -> None:
        self._inbox.append(partial(call, *arguments))
        self._wake()

    def receive(self, peer, frame: PeerFrame, connection: int) -> None:
        if not self.streams.accepts(peer):
            return
        self.stepper.receive(peer.name, frame, connection)
        for told in (replica for report in frame.reports for replica in report.replicas):
            if told.HasField("time_ms") and told.shard in self.node.hosts.all:
                self.knows_time.add(told.shard)

    def transfer_leaderships(self) -> None:
        for host in self.node.hosts.all.values():
            host.replica.transfer_leadership()

    def stop(self, *, lose_save: bool) -> None:
        self._alarm.cancel()
        self._relay.stop()
        self._hand_on_relay.stop()
        for task in self._tasks:
            task.cancel()
        for database in self._databases.values():
            database.abandon(lose_save=lose_save)

    def _watch(self, host: AnyHost) -> None:
        self.knows_time.discard(host.shard)
        self.machine.witness.watch(self.node, host.shard, host.replica, self.knows_time)
        directory = replica_directory(self.machine.directory, host.shard)
        self._databases[host.shard] = Database(host.replica, directory)

    # Steps.

    def _wake(self) -> None:
        self._alarm.set(self._loop.time())

    def _step(self) -> None:
        if self.machine.process is not self:
            return
        try:
            self._work()
        except PowerCut:
            self.machine.witness.note(f"{self.machine.name} loses power in the middle of a step")
            self.machine.cut_power()
            return
        self._alarm.cancel()
        self._alarm.set(max(self.stepper.next_step(), self._loop.time() + GRAIN_S / 2))

    def _work(self) -> None:
        stepper = self.stepper
        inbox, self._inbox = self._inbox, []
        for call in inbox:
            call()
        stepper.advance()
        self._send()
        for shard, job in stepper.take_flushes():
            self._start_flush(shard, job)
        self._send()
        stepper.apply()
        for shard, job in stepper.take_jobs():
            took_s = self.machine.rng.choice([0, 0, 0, 0.1]) + self.machine.draw_flush_s()
            if shard == HOLDINGS:
                self._start_holdings_job(job, took_s + self.machine.slow_holdings_s)
            else:
                self._loop.call_later(took_s, self.pass_event, self._finish_job, shard, job)
        self._remember_cluster()
        self._relay.start_deliveries(self.node.hosts.catalog.leader)
        self._hand_on_relay.start_deliveries(self.node.hosts.shards.values())

    def _send(self) -> None:
        for peers, frame in self.stepper.take_messages():
            if self.machine.is_old and not self.machine.by_hold:
                for report, field in itertools.product(frame.reports, _NEWER_REPORT_FIELDS):
                    report.ClearField(field)
            for peer in peers:
                self.machine.send(peer, frame)

    def _start_flush(self, shard: int, job: Callable[[], None]) -> None:
        """One that takes time reaches the disk at some moment within it, while steps go on."""
        took_s = self.machine.draw_flush_s()
        if not took_s:
            self.stepper.flush_done(shard, job, None, took_s)
            return
        self.machine.witness.counts["late flushes"] += 1
        self._loop.call_later(took_s * self.machine.rng.random(), self.pass_event, job)
        done = partial(self.stepper.flush_done, shard, job, None, took_s)
        self._loop.call_later(took_s, self.pass_event, done)

    def _finish_job(self, shard: int, job: Callable[[], None]) -> None:
        applier = self.node.hosts.all[shard].replica._raft.applier
        self.machine.witness.counts["saves"] += applier._is_saving
        with suppress(DamagedError):  # The job keeps its error for `job_done`.
            job()
        self.stepper.job_done(shard, None)
        self._databases[shard].remember()

    def _start_holdings_job(self, job: Callable[[], None], took_s: float) -> None:
        machine, hosts = self.machine, self.node.hosts
        leaving = self._databases.keys() - hosts.all.keys()
        stored = read_placement(machine.directory)
        for shard in leaving:
            machine.witness.discarded(self.node, shard, self._databases[shard].replica, stored)
        unwanted = hosts.all.keys() - self.node.placement.current.held_by(machine.name)
        if unwanted and machine.slow_departure_s:
            took_s += machine.slow_departure_s
            machine.lag_catalog(took_s + 0.2)
            for each in machine.wires.machines.values():
                each.slow_departure_s = 0.0  # The catalog must keep a majority.

        def finish() -> None:
            fuse = machine.disk.fuse
            if getattr(job._work, "func", None) == self.node._host_shard:
                machine.disk.fuse = None  # Nothing could close the files of half a replica.
                job()
                machine.disk.fuse = fuse
            self.stepper.job_done(HOLDINGS, None)
            for shard in leaving:
                del self._databases[shard]
            for shard in hosts.all.keys() - self._databases.keys():
                machine.witness.members.opened(machine.name, shard, stored)
                self._watch(hosts.all[shard])

        self._loop.call_later(took_s, self.pass_event, finish)

    def _remember_cluster(self) -> None:
        cluster_id = self.node.router.catalog.state.cluster_id
        if cluster_id and cluster_id != self._handshake.identity.cluster_id:
            self._handshake.set_cluster_id(cluster_id)
            with closing(DataDirectory(self.machine.directory)) as directory:
                directory.write(self._handshake.identity)

    # Calls.

    def answer_join(self, name: str) -> PeerFrame | None:
        """At once, since the call never waits. None if it is refused."""
        caller.set(OPEN)
        try:
            self._services["Peer"].join(JoinRequest(node=name)).send(None)
        except StopIteration as returned:
            return returned.value
        except RefusedError:
            return None
        raise AssertionError("Join has waited")

    def serve(
        self, method: str, request: object, finish: Callable[[object], None]
    ) -> asyncio.Task[None]:
        service, name = method.split(".")
        handler = getattr(self._services[service], re.sub("(?<=.)(?=[A-Z])", "_", name).lower())

        async def answer() -> None:
            caller.set(OPEN)
            allowance.set(call := Allowance(self._capacity, "clients", name))
            try:
                finish(await handler(request))
            except RefusedError as error:
                finish(error)
            except DamagedError as error:
                self.pass_event(self.stepper.report_damage, error)
                finish(None)
            finally:
                call.close()

        task = self._loop.spawn(answer())
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    async def call(self, peer: str, method: str, request: Proto, response: type) -> Proto:
        results: asyncio.Queue[object] = asyncio.Queue()
        if peer not in self.streams.outgoing:
            raise RefusedError(Refusal.NO_LEADER, f"node {peer} cannot be reached")
        machine, address = self.machine, self.streams.outgoing[peer].machine.address
        connection = Connection(
            machine.wires, machine.host, address, f"Peer.{method}", request, results.put_nowait
        )
        self._loop.call_later(_PEER_TIMEOUT_S, results.put_nowait, None)
        result = await results.get()
        connection.cancel()
        if not isinstance(result, response):
            raise result or RefusedError(Refusal.NO_LEADER, f"node {peer} did not answer")
        return result
