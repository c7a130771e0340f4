"""Moving this node's leaderships to other nodes, by Raft's leadership transfer.

A node that is shutting down hands each group to any fit member, so that clients need not wait
for an election. So does a node whose disk is stuck, or stays much slower than another member's.
Otherwise a group is handed only to its preferred leader, which spreads the load evenly again after
a failure.

The decisions are made in rounds, one for each of the node's reports. Proposals pause while the
successor catches up, so only a node that is shutting down picks one that lags.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tenure_cluster.node.flush_times import is_much_slower, slowness
from tenure_cluster.node.peer_status import PeerTable
from tenure_cluster.node.placement_view import PlacementView
from tenure_cluster.node.replica_host import AnyHost, Hosts

_MIN_UPTIME_S = 10.0
"""A preferred leader must have been up for this long, in case it keeps crashing."""
_SLOW_FOR_S = 10.0
"""A member whose disk was found slow is handed nothing for this long."""
_STUCK_S = 1.5
"""A leader's disk is stuck if committed entries have waited this long, and no flush has ended."""
_MAX_LAG_ENTRIES = 2000


@dataclass
class _History:
    """What earlier rounds saw of one group."""

    last_index: int = 0
    durable_index: int = 0
    kept_up_at: float = math.inf
    """When this node last had every committed entry on disk, or had flushed more than before."""
    slow_at: dict[str, float] = field(default_factory=dict)
    """When each member's disk was last found slow."""


class Handover:
    def __init__(
        self,
        name: str,
        placement: PlacementView,
        hosts: Hosts,
        peers: PeerTable,
        wake: Callable[[int], None],
        clock: Callable[[], float],
    ) -> None:
        self._name = name
        self._placement = placement
        self._hosts = hosts
        self._peers = peers
        self._wake = wake
        self._clock = clock
        self._histories = defaultdict[int, _History](_History)

    def start_transfers(self, *, leaving: bool) -> None:
        for host in self._hosts.all.values():
            self._note_disks(host)
            successors = self._candidates(host) if leaving else self._better_leaders(host)
            if successors and host.replica.can_propose:
                host.replica.transfer_leadership(successors[0])
                self._wake(host.shard)
            self._histories[host.shard].last_index = host.replica.last_index

    def is_done(self) -> bool:
        """Whether a node that is shutting down leads nothing that another could take over."""
        return not any(map(self._candidates, self._hosts.all.values()))

    def _candidates(self, host: AnyHost) -> list[str]:
        """The members that could take over a group that this node leads, slow disks last."""
        replica, peers = host.replica, self._peers
        if not replica.is_leader:
            return []
        candidates = [
            node
            for node in self._voters(host.shard)
            if node != self._name
            and peers.is_up(node)
            and not peers[node].report.leaving
            and not peers[node].is_installing(host.shard)
            and replica.match_index(node) > max(0, replica.last_index - _MAX_LAG_ENTRIES)
        ]
        # A disk that has only just slowed down does not count as slow yet, but is a poor choice.
        candidates.sort(key=lambda node: slowness(peers[node].report.flush_us))
        return sorted(candidates, key=lambda node: self._was_slow(host.shard, node))

    def _better_leaders(self, host: AnyHost) -> list[str]:
        history = self._histories[host.shard]
        fit = [
            node
            for node in self._candidates(host)
            if host.replica.match_index(node) >= history.last_index
            and not self._was_slow(host.shard, node)
        ]
        if self._clock() - history.kept_up_at > _STUCK_S or self._is_slow(host.shard, self._name):
            return fit
        preferred = self._placement.current.groups[host.shard].target[0]
        is_settled = self._peers.up_for(preferred) > _MIN_UPTIME_S
        return [preferred] if preferred in fit and is_settled else []

    def _note_disks(self, host: AnyHost) -> None:
        history, now = self._histories[host.shard], self._clock()
        durable_index = host.replica.match_index(self._name)
        if durable_index >= host.replica.commit_index or durable_index != history.durable_index:
            history.durable_index, history.kept_up_at = durable_index, now
        history.slow_at = {
            node: now if self._is_slow(host.shard, node) else history.slow_at.get(node, -math.inf)
            for node in self._voters(host.shard)
        }

    def _voters(self, shard: int) -> tuple[str, ...]:
        return self._placement.current.groups[shard].voters

    def _is_slow(self, shard: int, node: str) -> bool:
        peers = self._peers
        return any(
            is_much_slower(peers[node].report.flush_us, peers[other].report.flush_us)
            for other in filter(peers.is_up, self._voters(shard))
        )

    def _was_slow(self, shard: int, node: str) -> bool:
        return self._clock() < self._histories[shard].slow_at.get(node, -math.inf) + _SLOW_FOR_S
