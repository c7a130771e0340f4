"""Readiness, served as gRPC health checks, and the watch on free disk space.

A rolling restart stops the next node as soon as this one is ready. So ready means that the cluster
can rely on this node: each of its replicas takes part in its group, hears a leader, and keeps up
with it. A shard that is still arriving does not count, since nothing relies on that copy yet. The
server calls `update` periodically, and a reason that lasts is logged once.

A nearly full disk does not make a node unready. It goes into the node's reports, and the leaders of
its shards then refuse publishes.
"""

import math
import shutil
from collections import defaultdict
from typing import Any

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from tenure_cluster.api.binding import count_call
from tenure_cluster.api.capacity import Capacity
from tenure_cluster.config.placement import shard_label
from tenure_cluster.node.node import Node
from tenure_cluster.node.replica_host import AnyHost
from tenure_cluster.server.catch_up import CatchUp
from tenure_cluster.settings import Settings
from tenure_proto.refusals import CATALOG, RefusedError
from tenure_proto.units import MIB
from tenure_proto.v1.admin_pb2 import Disk

LIVENESS = "liveness"
"""The service name that is SERVING as long as the process runs. The others show readiness."""

_READINESS = ("", "tenure.v1.Broker", "tenure.v1.Admin")
_MIN_FREE_BYTES = 512 * MIB
_LOG_UNREADY_AFTER_S = 2.0
_ACTIVATION_WAIT_S = 3.0
"""The longest that a starting node stays unready only to wait for newer rules."""

log = structlog.get_logger()


class _Servicer(health.aio.HealthServicer):  # type: ignore[misc]
    def __init__(self, capacity: Capacity) -> None:
        super().__init__()
        self._capacity = capacity

    async def Watch(self, request: object, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
        """A watch stays open, so it counts against the capacity. A check is never refused."""
        try:
            count_call(self._capacity, context, "Watch")
        except RefusedError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, error.message)
        await super().Watch(request, context)

    async def List(self, request: object, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
        """The inherited method raises, which would let any caller fill the log with tracebacks."""
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Check or Watch")


class Health:
    SERVICE: str = health.SERVICE_NAME

    def __init__(self, node: Node, settings: Settings, capacity: Capacity) -> None:
        self.ready = False
        self._node = node
        self._settings = settings
        self._servicer = _Servicer(capacity)
        self._published: bool | None = None
        self._was_ready_at = node.clocks.timer()
        self._catch_ups = defaultdict[int, CatchUp](CatchUp)
        self._awaits_rules_until = math.inf
        self._logged_why: str | None = "starting"

    def add_to(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    async def update(self) -> None:
        self._check_disk()
        for host in self._node.hosts.all.values():
            self._measure_lag(host)
        why = self._why_unready()
        self.ready = why is None
        self._log(why)
        if self.ready != self._published:
            self._published = self.ready
            statuses = health_pb2.HealthCheckResponse
            await self._servicer.set(LIVENESS, statuses.SERVING)
            for service in _READINESS:
                await self._servicer.set(
                    service, statuses.SERVING if self.ready else statuses.NOT_SERVING
                )

    def _why_unready(self) -> str | None:
        node = self._node
        if node.reports.leaving:
            return "it is shutting down"
        if node.placement.is_removed:
            return "it was removed from the cluster"
        placement = node.placement.current
        for shard in (CATALOG, *range(placement.open_shards)):
            voters = placement.groups[shard].voters
            if shard != CATALOG and node.name not in voters:
                continue
            if (host := node.hosts.all.get(shard)) is None:
                return f"{shard_label(shard)} is being opened"
            if host.replica.waiting_for is not None:
                return f"{shard_label(shard)}: {host.replica.waiting_for}"
            if why := node.router.missed_restore(shard):
                return why
            if host.replica.leader is None or (host.leader and not host.leader.serving):
                down = [voter for voter in voters if not node.peers.is_up(voter)]
                unheard = f"; waiting to hear from {', '.join(down)}" if down else ""
                return f"{shard_label(shard)} has no leader{unheard}"
            if not (host.replica.is_leader or node.peers.is_up(host.replica.leader)):
                return f"{shard_label(shard)}: waiting to hear from {host.replica.leader}"
            if not self._catch_ups[shard].has_caught_up:
                return f"{shard_label(shard)} is catching up with {host.replica.leader}"
        if not node.router.catalog.state.cluster_id:
            return "it has yet to learn the catalog"
        return "it expects newer rules to be activated" if self._awaits_rules() else None

    def _awaits_rules(self) -> bool:
        """Let an activation finish first, so that a client finds every feature once it is ready.

        The wait is bounded, because a node that is down can hold the activation back for good.
        It happens only at the start, or an upgrade would make all nodes unready at once.
        """
        node, now = self._node, self._node.clocks.timer()
        if now >= self._awaits_rules_until:
            return False
        expected = max(node.gate.active, node.gate.expected())
        is_behind = any(host.replica.machine.rules < expected for host in node.hosts.all.values())
        wait_s = _ACTIVATION_WAIT_S if is_behind else 0.0
        self._awaits_rules_until = min(self._awaits_rules_until, now + wait_s)
        return is_behind

    def _measure_lag(self, host: AnyHost) -> None:
        peers, catch_up = self._node.peers, self._catch_ups[host.shard]
        leader, applied = host.replica.leader, host.applied_index
        now = self._node.clocks.timer()
        if host.replica.is_leader:
            catch_up.reset()
            catch_up.update(now, applied, applied)
        elif (
            leader is not None
            and host.replica.waiting_for is None
            and peers.is_up(leader)
            and (report := peers[leader].replicas.get(host.shard))
        ):
            catch_up.update(now, applied, report.applied)
        else:
            catch_up.reset()

    def _log(self, why: str | None) -> None:
        now = self._node.clocks.timer()
        if why is None:
            self._was_ready_at = now
            if self._logged_why is not None:
                log.info("node ready", node=self._node.name)
            self._logged_why = None
        elif why != self._logged_why and now - self._was_ready_at > _LOG_UNREADY_AFTER_S:
            log.warning("node not ready", why=why)
            self._logged_why = why

    def _check_disk(self) -> None:
        if self._settings.directory is None:
            return
        usage = shutil.disk_usage(self._settings.directory)
        least = self._settings.min_free_space
        if least is None:
            least = min(_MIN_FREE_BYTES, usage.total // 4)
        # Retention frees pages inside the databases. Those count for at most half of the minimum,
        # since the journals cannot use them.
        reusable = (host.replica.machine.free_bytes for host in self._node.hosts.shards.values())
        nearly_full = usage.free < least and usage.free + min(sum(reusable), least // 2) < least
        if nearly_full and not self._node.reports.disk_nearly_full:
            log.warning("disk nearly full; refusing publishes", free=usage.free, least=least)
        elif self._node.reports.disk_nearly_full and not nearly_full:
            log.info("disk has room again", free=usage.free)
        disk = Disk(size_bytes=usage.total, free_bytes=usage.free)
        self._node.reports.set_disk(disk, nearly_full=nearly_full)
