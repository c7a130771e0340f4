"""A node without its sockets: opens the replicas, and connects the parts that work on them."""

import random
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tenure_broker import Shard
from tenure_cluster.catalog import declarations
from tenure_cluster.catalog.catalog_leader import CatalogLeader
from tenure_cluster.catalog.machine import Catalog
from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.data_dir import replica_directory
from tenure_cluster.config.placement import Formation, shard_label
from tenure_cluster.config.policy import Policy
from tenure_cluster.node.handover import Handover
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.replica_host import Hosts, ReplicaHost
from tenure_cluster.node.reports import Reports
from tenure_cluster.node.routing import Router
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.node.stepping import Stepper
from tenure_cluster.raft import Replica, Timers
from tenure_cluster.raft.machine import M, MachineType
from tenure_cluster.shard.admission import Admission
from tenure_cluster.shard.shard_clock import ShardClock
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.log_pb2 import Takeover

TIMERS = Timers(commit_notice_s=0.025)
"""A commit notice waits longer than a completion lingers, so that it can ride on that entry."""


class Node:
    """`wake` asks the driver for a step. `replica_options` go to each `Replica`."""

    def __init__(
        self,
        name: str,
        formation: Formation,
        addresses: Mapping[str, str],
        data_dir: Path | None,
        *,
        policy: Policy,
        clocks: Clocks,
        rng: random.Random,
        wake: Callable[[], None],
        **replica_options: Any,
    ) -> None:
        self.name = name
        self.formation = formation
        self.policy = policy
        self.clocks = clocks
        self._data_dir = data_dir
        self._rng = rng
        self._wake_driver = wake
        self._replica_options = {"timers": TIMERS, **replica_options}

        self.peers = peers = PeerTable(addresses, clocks.timer)
        shard_clocks = {shard: ShardClock(clocks) for shard in formation.shards_of(name)}
        catalog = self._host_catalog()
        self.gate: RulesGate = RulesGate(
            name, peers, catalog.replica.machine.rules, policy.hold_rules
        )
        self.hosts = hosts = Hosts(
            catalog,
            {shard: self._host_shard(shard, clock) for shard, clock in shard_clocks.items()},
        )
        self.router: Router = Router(name, formation, hosts, peers)
        self.reports = Reports(name, hosts, peers, self.gate, shard_clocks, clocks.timer)
        self.handover = Handover(name, formation, hosts, peers, self.wake, clocks.timer)
        self.stepper = Stepper(
            name,
            formation,
            data_dir,
            hosts,
            peers,
            self.reports,
            self.handover,
            self.gate,
            clocks.timer,
        )

    def wake(self, shard: int) -> None:
        """Have the driver step one replica soon."""
        self.hosts.all[shard].wake()
        self._wake_driver()

    def resign(self) -> None:
        for host in self.hosts.all.values():
            host.resign()

    def close(self) -> None:
        for host in self.hosts.all.values():
            host.replica.close()

    def _host_catalog(self) -> ReplicaHost[Catalog, CatalogLeader]:
        replica = self._open_replica(
            CATALOG, MachineType(Catalog, Catalog.importer, _accepts_writes)
        )

        def new_leader() -> CatalogLeader:
            return CatalogLeader(
                replica,
                partial(self.wake, CATALOG),
                self.formation,
                self.policy,
                self.clocks,
                self._rng,
                self.gate.agreed,
            )

        return ReplicaHost(CATALOG, replica, new_leader, lambda: self.router.redirect(CATALOG))

    def _host_shard(self, shard: int, shard_clock: ShardClock) -> ReplicaHost[Shard, ShardLeader]:
        machine_type = MachineType(
            partial(Shard, shard), Shard.importer, _accepts_writes, Shard.apply
        )
        replica = self._open_replica(shard, machine_type)
        short_of_space = partial(self.peers.short_of_space, self.formation.members(shard))
        admission = Admission(
            self.policy,
            short_of_space,
            self.gate.require,
            shard,
            find_stream=lambda name: self.router.catalog.resolve(name).stream,
            check_seek=partial(declarations.check_seek, cluster_shards=self.formation.shards),
            wall_ms=self.clocks.wall_ms,
        )

        def new_leader() -> ShardLeader:
            salt, session_salt = self._rng.getrandbits(64), self._rng.getrandbits(64)
            return ShardLeader(
                shard,
                replica,
                partial(self.wake, shard),
                admission,
                self.clocks,
                shard_clock,
                Takeover(salt=salt, session_salt=session_salt),
                host.meters,
                lambda: self.gate.active,
            )

        host = ReplicaHost(shard, replica, new_leader, lambda: self.router.redirect(shard))
        return host

    def _open_replica(self, shard: int, machine_type: MachineType[M]) -> Replica[M]:
        members = self.formation.members(shard)
        return Replica(
            name=self.name,
            members=members,
            directory=self._data_dir and replica_directory(self._data_dir, shard),
            machine_type=machine_type,
            clock=self.clocks.timer,
            rng=self._rng,
            label=shard_label(shard),
            preferred=members[0],
            **self._replica_options,
        )


def _accepts_writes(machine: Shard | Catalog) -> bool:
    return machine.accepts_writes
