"""Moving this node's leaderships to other nodes, by Raft's leadership transfer.

A node that is shutting down hands each group to any fit member, so that clients need not wait
for an election. So does a node whose disk stays much slower than another member's. Otherwise a
group is handed only to its preferred leader, which spreads the load evenly again after a failure.
"""

import math
from collections.abc import Callable

from tenure_cluster.config.placement import Formation
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.replica_host import AnyHost, Hosts

_MIN_UPTIME_S = 10.0
"""A preferred leader must have been up for this long, in case it keeps crashing."""
_SLOW_FACTOR, _SLOW_MARGIN_US = 3, 10_000
"""A disk is slow if its flushes take this many times as long as another's, and this much more."""
_SLOW_FOR_S = 10.0
"""A node that was found slow is handed nothing for this long, unless by one that is leaving."""
_MAX_LAG_ENTRIES = 2000
"""Proposals pause while the successor catches up, so it must be no further behind than this."""


class Handover:
    def __init__(
        self,
        name: str,
        formation: Formation,
        hosts: Hosts,
        peers: PeerTable,
        wake: Callable[[int], None],
        clock: Callable[[], float],
    ) -> None:
        self._name = name
        self._formation = formation
        self._hosts = hosts
        self._peers = peers
        self._wake = wake
        self._clock = clock
        self._slow_at: dict[tuple[int, str], float] = {}
        """When a member's disk was last found slow, by shard and node."""

    def start_transfers(self, *, leaving: bool) -> None:
        for host in self._hosts.all.values():
            for node in self._slow_members(host.shard):
                self._slow_at[host.shard, node] = self._clock()
            successor = self._successor(host, leaving=leaving)
            if successor is not None and host.replica.can_propose:
                host.replica.transfer_leadership(successor)
                self._wake(host.shard)

    def is_done(self) -> bool:
        """Whether a node that is shutting down leads nothing that another could take over."""
        return not any(self._successor(host, leaving=True) for host in self._hosts.all.values())

    def _successor(self, host: AnyHost, *, leaving: bool) -> str | None:
        """The node that should lead a group in place of this one, if any."""
        replica = host.replica
        if not replica.is_leader:
            return None
        members = self._formation.members(host.shard)
        must_go = leaving or self._name in self._slow_members(host.shard)
        for node in members if must_go else members[:1]:
            if (
                node != self._name
                and self._peers.is_up(node)
                and not self._peers[node].report.leaving
                and (must_go or self._peers.up_for(node) > _MIN_UPTIME_S)
                and (leaving or not self._was_slow(host.shard, node))
                and replica.match_index(node) > max(0, replica.last_index - _MAX_LAG_ENTRIES)
            ):
                return node
        return None

    def _slow_members(self, shard: int) -> list[str]:
        """The members whose disks are much slower than the fastest member's."""
        flush_us = {
            node: self._peers[node].report.flush_us
            for node in self._formation.members(shard)
            if self._peers.is_up(node) and self._peers[node].report.HasField("flush_us")
        }
        limit_us = _SLOW_FACTOR * min(flush_us.values(), default=0) + _SLOW_MARGIN_US
        return [node for node in flush_us if flush_us[node] > limit_us]

    def _was_slow(self, shard: int, node: str) -> bool:
        return self._clock() < self._slow_at.get((shard, node), -math.inf) + _SLOW_FOR_S
