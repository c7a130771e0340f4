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
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement, shard_label
from tenure_cluster.config.placement_file import read_placement
from tenure_cluster.config.policy import Policy
from tenure_cluster.node.handover import Handover
from tenure_cluster.node.holdings import Holdings
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.node.replica_host import Hosts, ReplicaHost, ShardHost
from tenure_cluster.node.reports import Reports
from tenure_cluster.node.routing import Router
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.node.stepping import Stepper
from tenure_cluster.raft import Disk, Replica, Timers
from tenure_cluster.raft.machine import M, MachineType
from tenure_cluster.shard.admission import Admission
from tenure_cluster.shard.shard_clock import ShardClock
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.log_pb2 import Takeover

TIMERS = Timers(commit_notice_s=0.025)
"""A commit notice waits longer than a completion lingers, so that it can ride on that entry."""


class Node:
    """`addresses` override those of the placement. `wake` asks the driver for a step.

    `replica_options` go to each `Replica`.
    """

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
        self.policy = policy
        self.clocks = clocks
        self._formation = formation
        self._data_dir = data_dir
        self._rng = rng
        self._wake_driver = wake
        self._replica_options = {"timers": TIMERS, "disk": Disk(), **replica_options}

        disk = self._replica_options["disk"]
        stored = (data_dir and read_placement(data_dir, disk)) or Placement.of(formation, {})
        self.placement = placement = PlacementView(
            name, stored, lambda: self.hosts.catalog.replica.is_intact
        )
        self.hosts = hosts = Hosts(self._host_catalog())
        placement.follow(hosts.catalog.replica.machine)
        self.peers = peers = PeerTable(placement.current.addresses, clocks.timer, addresses)
        self.gate: RulesGate = RulesGate(
            name, peers, hosts.catalog.replica.machine.rules, policy.hold_rules
        )
        self.router: Router = Router(name, placement, hosts, peers)
        self.reports = Reports(name, placement, hosts, peers, self.gate, clocks.timer)
        self.handover = Handover(name, placement, hosts, peers, self.wake, clocks.timer)
        self._holdings = Holdings(name, data_dir, disk, stored, placement, hosts, self._host_shard)
        self._holdings.open_at_start()
        self._holdings.follow_placement()
        self.stepper = Stepper(
            data_dir,
            placement,
            hosts,
            self._holdings,
            peers,
            self.reports,
            self.handover,
            self.gate,
            clocks.timer,
        )
        placement.listeners.append(self._follow_placement)

    def wake(self, shard: int) -> None:
        """Have the driver step one replica soon, unless that has moved off this node."""
        if (host := self.hosts.all.get(shard)) is not None:
            host.wake()
            self._wake_driver()

    def resign(self) -> None:
        for host in self.hosts.all.values():
            host.resign()

    def close(self) -> None:
        for host in self.hosts.all.values():
            host.replica.close()

    def _follow_placement(self) -> None:
        if self.placement.is_removed:
            self.resign()
        else:
            self.peers.follow(self.placement.current.addresses)
        self._holdings.follow_placement()
        self._wake_driver()

    def _host_catalog(self) -> ReplicaHost[Catalog, CatalogLeader]:
        replica = self._open_replica(
            CATALOG,
            MachineType(Catalog, Catalog.importer, _accepts_writes),
            may_found=lambda: self.placement.current.version == 0,
        )

        def new_leader() -> CatalogLeader:
            return CatalogLeader(
                replica,
                partial(self.wake, CATALOG),
                self.policy,
                self.clocks,
                self._rng,
                self.gate.agreed,
                lambda: self.placement.follow(replica.machine),
                self.peers.observed,
            )

        return ReplicaHost(CATALOG, replica, new_leader, lambda: self.router.redirect(CATALOG))

    def _host_shard(self, shard: int) -> ShardHost:
        machine_type = MachineType(
            partial(Shard, shard), Shard.importer, _accepts_writes, Shard.apply
        )
        replica = self._open_replica(shard, machine_type, lambda: self.hosts.knows_catalog)
        shard_clock = ShardClock(self.clocks)
        admission = Admission(
            self.policy,
            lambda: self.peers.short_of_space(self.placement.current.groups[shard].voters),
            self.gate.require,
            shard,
            find_stream=lambda name: self.router.catalog.resolve(name).stream,
            check_seek=lambda start, stream: declarations.check_seek(
                start, stream, self.router.shards
            ),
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

        host = ShardHost(shard, replica, new_leader, lambda: self.router.redirect(shard))
        host.clock = shard_clock
        return host

    def _has_confirmed_a_change(self, shard: int) -> bool:
        """If so, replicas of it that are all empty have lost their files."""
        loads = self.router.catalog.state.shards
        return shard < len(loads) and loads[shard].delivered > 0 and not loads[shard].restored

    def _open_replica(
        self, shard: int, machine_type: MachineType[M], may_found: Callable[[], bool]
    ) -> Replica[M]:
        return Replica(
            name=self.name,
            recorded=lambda: self.placement.last_as_member.groups[shard].configuration,
            may_found=may_found,
            was_founded=lambda: shard != CATALOG and self._has_confirmed_a_change(shard),
            directory=self._data_dir and replica_directory(self._data_dir, shard),
            machine_type=machine_type,
            clock=self.clocks.timer,
            rng=self._rng,
            label=shard_label(shard),
            # Not the placement's, since it ranks the voters and all must rank them alike.
            preferred=self._formation.members(shard)[0],
            **self._replica_options,
        )


def _accepts_writes(machine: Shard | Catalog) -> bool:
    return machine.accepts_writes
