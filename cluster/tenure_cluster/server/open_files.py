"""Shares out the process's limit of open files, so that connections never take the node's own."""

from typing import NamedTuple

from tenure_cluster.api.capacity import MAX_CONNECTIONS
from tenure_cluster.config.placement import MAX_NODES, MAX_SHARDS
from tenure_cluster.server.sockets import open_descriptors
from tenure_proto._metrics_port import METRICS_CONNECTIONS
from tenure_proto._serving import open_files_limit, raise_open_files_limit

_FILES_PER_REPLICA = 10
"""Four stay open. The others are for a new segment, a checkpoint, snapshots and a page check."""
_FILES_PER_PEER = 6
"""Its connections to this node and this node's to it."""
_OTHER_FILES = 32
"""For gRPC's own use, backups, name lookups, and the tokens and certificates."""
_MAX_SPARE = 256


class ConnectionLimits(NamedTuple):
    """`clients` < `kept` < `accepted`, so that a peer can always get in and make its call."""

    accepted: int
    """gRPC closes any connection beyond this at once."""
    kept: int
    """Beyond this, the connections that have been without a call for longest are closed."""
    clients: int
    """Beyond this many with calls, a client's call on another is refused. A peer's is not."""


def raise_limit() -> None:
    raise_open_files_limit(2 * MAX_CONNECTIONS)


def connection_limits(replicas: int, peers: int, listeners: int) -> ConnectionLimits:
    """Call it before the replicas are opened. gRPC applies its limit to each listening socket."""
    free = open_files_limit() - len(open_descriptors())
    # gRPC's limit is fixed at the start, so a part of the files is kept for the cluster to grow.
    own = max(_own_files(replicas, peers), min(_own_files(MAX_SHARDS, MAX_NODES), free // 4))
    # The replicas do not all need their most at once, so a node with many still serves.
    left = max(free - own - METRICS_CONNECTIONS, free // 16, 8) // listeners
    spare = min(max(left // 8, 2), _MAX_SPARE)
    accepted = min(left, MAX_CONNECTIONS + 2 * spare)
    return ConnectionLimits(accepted, accepted - spare, max(accepted - 2 * spare - 3 * peers, 1))


def _own_files(replicas: int, peers: int) -> int:
    return replicas * _FILES_PER_REPLICA + peers * _FILES_PER_PEER + _OTHER_FILES
