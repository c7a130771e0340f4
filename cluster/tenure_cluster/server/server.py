"""Runs a `Node` on an event loop, behind a gRPC port.

Everything happens on the one loop, so nothing needs a lock. The services put requests into the
leaders' queues, the transport passes in frames from peers, and both then wake the step loop. That
takes one step of the node (see `node.stepping`), and sleeps until it is woken or a timer is due.
Whatever waits for the disk goes to `disk_threads`, and its end is one more event.

A second, slower loop does the housekeeping: readiness, free space, and reloading certificates and
tokens. If any of this raises, the server stops, because its state can no longer be trusted.
"""

import asyncio
import contextlib
import random
import socket
from collections.abc import Callable
from functools import partial

import structlog

from tenure_cluster.api.admin import AdminService
from tenure_cluster.api.binding import bind
from tenure_cluster.api.broker import BrokerService
from tenure_cluster.api.capacity import Capacity
from tenure_cluster.api.cluster import ClusterService
from tenure_cluster.api.jobs import JobsService
from tenure_cluster.api.peer import PeerService
from tenure_cluster.api.reflection import reflection_services
from tenure_cluster.api.resolver import Resolver
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.data_dir import DataDirectory
from tenure_cluster.config.placement import Placement
from tenure_cluster.node.node import Node
from tenure_cluster.node.status import cluster_status
from tenure_cluster.peers.hand_on_relay import HandOnRelay
from tenure_cluster.peers.handshake import Handshake
from tenure_cluster.peers.outbox_relay import OutboxRelay
from tenure_cluster.peers.transport import Transport
from tenure_cluster.raft import DiskJob
from tenure_cluster.security.guard import Guard
from tenure_cluster.security.keyring import Keyring
from tenure_cluster.security.tls import Tls
from tenure_cluster.server.connection_watch import ConnectionWatch
from tenure_cluster.server.disk_threads import DiskThreads, Outcome
from tenure_cluster.server.enrolment import enrol
from tenure_cluster.server.health import Health
from tenure_cluster.server.listener import check_free, listen
from tenure_cluster.settings import Settings
from tenure_proto._addresses import split_address
from tenure_proto.v1 import admin_pb2, broker_pb2, cluster_pb2, jobs_pb2, peer_pb2

_HANDOVER_TIMEOUT_S = 2.0
_HANDOVER_POLL_S = 0.005
_STOP_GRACE_S = 0.1
"""How long open calls get to send their refusals before the port closes."""
_HOUSEKEEPING_PERIOD_S = 0.25
_UNREADY_PERIOD_S = 0.01

log = structlog.get_logger()


class Server:
    """Construct it on the loop that will `run` it. Doing so locks the data and binds the port."""

    def __init__(self, settings: Settings, clocks: Clocks | None = None) -> None:
        settings.check()
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()
        self._stopping = asyncio.Event()
        self._failure: BaseException | None = None
        self._disk = DiskThreads()
        with contextlib.ExitStack() as resources:
            self._directory = self._open_directory(settings, resources)
            self._tls = Tls(settings) if settings.tls_cert else None
            self._keyring = Keyring(settings.tokens) if settings.tokens else None
            for address in filter(None, (settings.listen_address, settings.metrics_listen)):
                check_free(address)
            if self._tls is not None and (len(settings.peers) > 1 or settings.join):
                self._tls.take_peers(settings.listen_address)
            identity, placement = enrol(self._directory, settings, self._tls)
            self._listen(settings, placement)
            self.node = node = Node(
                settings.name,
                identity.formation,
                self._addresses(settings, placement),
                settings.directory,
                policy=settings.policy(),
                clocks=clocks or Clocks(),
                rng=random.SystemRandom(),
                wake=self.wake,
            )
            self._resources = resources.pop_all()
        node.peers[node.name].advertised = settings.advertise or ""
        self._handshake = Handshake(identity, node.placement, node.peers, has_tls=bool(self._tls))
        self._transport = Transport(
            node.placement,
            node.peers,
            self._handshake,
            self._tls,
            on_up=partial(self._pass_event, node.stepper.peer_up),
            on_down=partial(self._pass_event, node.stepper.peer_down),
        )
        self._on_damage = partial(self._pass_event, node.stepper.report_damage)
        self._relay = OutboxRelay(node.router, self._transport, self._on_damage)
        self._hand_on_relay = HandOnRelay(node.router, self._transport, self._on_damage)
        self.health = Health(node, settings, self._capacity)
        self._add_services()
        if settings.metrics_listen:
            # Imported here so that a node without metrics starts sooner.
            from tenure_cluster.server.metrics import serve_metrics

            self._resources.enter_context(
                serve_metrics(
                    node, self.health, settings, self._capacity.time_slices, self._on_damage
                )
            )

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Have `run` hand over this node's leaderships, save and return."""
        self._stopping.set()

    async def run(self) -> None:
        """Serve until `stop`, or raise what made it impossible to go on."""
        await self._grpc.start()
        log.info("node started", node=self.node.name, address=self.address)
        self._warn_of_another_port()
        loops = (self._step_loop(), self._housekeeping_loop(), self._transport.run())
        tasks = [asyncio.create_task(loop) for loop in (*loops, self._connection_watch.run())]
        for task in tasks:
            task.add_done_callback(self._on_task_done)
        try:
            await self._stopping.wait()
            await self._hand_over()
        finally:
            await self._shut_down(tasks)
        if self._failure is not None:
            raise self._failure
        log.info("node stopped", node=self.node.name)

    # Steps.

    async def _step_loop(self) -> None:
        node, stepper = self.node, self.node.stepper
        while True:
            self._woken.clear()
            stepper.advance()
            # Each sleep lets the streams write, so that followers flush while the leader does,
            # and a follower's reply leaves before it applies.
            if self._send():
                await asyncio.sleep(0)
            self._flush()
            if self._send():
                await asyncio.sleep(0)
            stepper.apply()
            for shard, job in stepper.take_jobs():
                self._disk.start(job, partial(self._on_job_done, shard))
            self._relay.start_deliveries(node.hosts.catalog.leader)
            self._hand_on_relay.start_deliveries(node.hosts.shards.values())
            await self._sleep(stepper.next_step() - node.clocks.timer())

    def _send(self) -> bool:
        outgoing = self.node.stepper.take_messages()
        for peers, frame in outgoing:
            self._transport.send(peers, frame)
        return bool(outgoing)

    async def _sleep(self, seconds: float) -> None:
        """Return when woken or after `seconds`, and in any case let other tasks run."""
        if seconds <= 0 or self._woken.is_set():
            await asyncio.sleep(0)
            return
        # uvloop rounds timers to milliseconds. Waking early would make the step loop spin.
        alarm = self._loop.call_later(seconds + 0.001, self.wake)
        await self._woken.wait()
        alarm.cancel()

    def _flush(self) -> None:
        for shard, job in self.node.stepper.take_flushes():
            if outcome := self._disk.flush(job, partial(self._on_flush_done, shard, job)):
                self.node.stepper.flush_done(shard, job, outcome.error, outcome.took_s)

    def _on_flush_done(self, shard: int, job: DiskJob, outcome: Outcome) -> None:
        self._pass_event(self.node.stepper.flush_done, shard, job, outcome.error, outcome.took_s)

    def _on_job_done(self, shard: int, outcome: Outcome) -> None:
        self._pass_event(self.node.stepper.job_done, shard, outcome.error)

    def _pass_event(self, call: Callable[..., None], *arguments: object) -> None:
        """Pass an event to the node, which may need a step then. An exception stops the server."""
        if self._failure is None:
            try:
                call(*arguments)
            except Exception as error:
                self._fail(error)
            if self.node.stepper.is_due:
                self.wake()

    # Housekeeping.

    async def _housekeeping_loop(self) -> None:
        while True:
            await self._remember_cluster()
            for files in (self._tls, self._keyring):
                if files is not None:
                    files.refresh()
            await self.health.update()
            await asyncio.sleep(_HOUSEKEEPING_PERIOD_S if self.health.ready else _UNREADY_PERIOD_S)

    async def _remember_cluster(self) -> None:
        """Store the cluster's id in the data directory, once the catalog has it."""
        if self._directory is not None:
            self._handshake.check_data_dir(self._directory.path)
        cluster_id = self.node.router.catalog.state.cluster_id
        if cluster_id and cluster_id != self._handshake.identity.cluster_id:
            self._handshake.set_cluster_id(cluster_id)
            if self._directory is not None:
                await asyncio.to_thread(self._directory.write, self._handshake.identity)

    # Starting.

    def _open_directory(
        self, settings: Settings, resources: contextlib.ExitStack
    ) -> DataDirectory | None:
        if settings.directory is None:
            return None
        return resources.enter_context(contextlib.closing(DataDirectory(settings.directory)))

    def _listen(self, settings: Settings, placement: Placement) -> None:
        self._grpc, self.address, ports, limits, self._why_alone = listen(
            settings.listen_address,
            self._tls,
            replicas=len(placement.held_by(settings.name)),
            peers=len(placement.members) - 1,
        )
        if settings.memory:
            self._why_alone = "a node that runs with --memory can have no peers; use --data-dir"
        self._capacity = Capacity(settings.max_payload, max_clients=limits.clients)
        self._connection_watch = ConnectionWatch(self._capacity, ports, limits)

    def _addresses(self, settings: Settings, placement: Placement) -> dict[str, str]:
        """Those that override the placement's. A node that is alone is wherever it listens."""
        is_placed = len(placement.members) > 1 and placement.members[settings.name].address
        return {
            **({} if is_placed else {settings.name: _reachable(self.address)}),
            **settings.peers,
        }

    def _warn_of_another_port(self) -> None:
        """It is no error, since something may forward that port."""
        dialled = self._handshake.address
        if dialled and split_address(dialled)[1] != split_address(self.address)[1]:
            log.warning(
                "the other nodes dial a port that this node does not listen on",
                address=dialled,
                remedy=f"tenure node set {self.node.name} --new-address HOST:PORT",
            )

    def _add_services(self) -> None:
        node, router, transport = self.node, self.node.router, self._transport
        resolver = Resolver(router, transport, node.policy)
        receive = partial(self._pass_event, node.stepper.receive)
        on_close = partial(self._pass_event, node.stepper.connection_closed)
        broker = BrokerService(router, resolver, node.policy, node.gate)
        admin = AdminService(router, resolver, node.policy, partial(cluster_status, node))
        services = {
            broker_pb2.DESCRIPTOR.services_by_name["Broker"]: broker,
            admin_pb2.DESCRIPTOR.services_by_name["Admin"]: admin,
            jobs_pb2.DESCRIPTOR.services_by_name["Jobs"]: JobsService(
                node, resolver, broker, admin
            ),
            cluster_pb2.DESCRIPTOR.services_by_name["Cluster"]: ClusterService(
                node, self._why_alone
            ),
            peer_pb2.DESCRIPTOR.services_by_name["Peer"]: PeerService(
                router, transport, resolver, self._handshake, receive, on_close
            ),
        }
        listed = [Health.SERVICE, *(descriptor.full_name for descriptor in services)]
        services.update(reflection_services(listed))
        guard = Guard(self._keyring, (lambda: node.placement.current) if self._tls else None)
        self._grpc.add_generic_rpc_handlers(
            [
                bind(each, service, guard, self._capacity, self._on_damage)
                for each, service in services.items()
            ]
        )
        self.health.add_to(self._grpc)

    # Stopping.

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()

    async def _hand_over(self) -> None:
        self._pass_event(self.node.reports.announce_leaving)
        deadline = self._loop.time() + _HANDOVER_TIMEOUT_S
        while not (self._failure or self.node.handover.is_done() or self._loop.time() >= deadline):
            await asyncio.sleep(_HANDOVER_POLL_S)

    async def _shut_down(self, tasks: "list[asyncio.Task[None]]") -> None:
        for task in tasks:
            task.cancel()
        self._relay.stop()
        self._hand_on_relay.stop()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.node.resign()
        await self._grpc.stop(_STOP_GRACE_S)
        # gRPC does not wait for its handlers, and logs a traceback if the loop ends before one has.
        if handlers := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(handlers, timeout=_STOP_GRACE_S)
        await self._disk.stop()
        with self._resources:
            # After a failure the machines may hold half an entry, which must not be saved.
            if self._failure is None:
                self.node.close()


def _reachable(address: str) -> str:
    """Replace a wildcard host, which no client can dial, by this machine's name."""
    host, port = split_address(address)
    return f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else address
