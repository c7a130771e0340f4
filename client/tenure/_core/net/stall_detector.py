"""Telling a hung node from a slow one.

A frozen node, or a network that drops packets, leaves the connection open and says nothing. So
while an answer is awaited, the detector measures the silence. After a short one it pings the node.
After a little more it asks every node for its status, and gives up on the call as soon as another
node is known to lead. Otherwise it gives up at the call's stall timeout, which is stretched if the
node still answers status calls.

Silence is counted in ticks, not read off the clock. No tick passes while the caller's event loop is
blocked, so an answer that lies unread is not taken for a missing one.
"""

import math
from typing import Any, Protocol

from tenure._core.net.leaders import ANY_NODE, Cluster
from tenure._core.net.outages import retry_pause_s
from tenure._core.promises import Promise
from tenure._types.failures import Failure, Fault

TIMEOUT_S = 3.0

_TICK_S = 0.1
_PING_TICKS = 4
_PROBE_TICKS = 5
_ANY_NODE_TICKS = 15
"""A call that any node can answer waits longer before it moves to another node. That one has
only answered a probe more recently, which does not show that the first is hung."""
_LIVE_NODE_FACTOR = 5
"""A node that still answers on the same connection is busy, or the transfer is slow."""


class Watched(Protocol):
    """A unary call or a link."""

    address: str
    ended: Promise[Any]

    def signs_of_life(self) -> int:
        """A count that changes whenever something is heard."""

    def awaited(self) -> bool: ...
    def ping(self) -> None: ...
    def stall_timeout_s(self) -> float: ...


async def watch(
    cluster: Cluster, shard: int, call: Watched, deadline: float = math.inf
) -> Failure | None:
    """Wait until the call ends or is not awaited. Returns a failure if it stalls before that."""
    scheduler, endpoint = cluster.scheduler, cluster.endpoints[call.address]
    signs, replies, redials = call.signs_of_life(), endpoint.replies, endpoint.redials
    # Ticks since anything came on the call, and since anything came from its node at all.
    call_ticks = node_ticks = 0
    while True:
        await scheduler.wait(call.ended, until=min(scheduler.now() + _TICK_S, deadline))
        if call.ended.done() or not call.awaited() or scheduler.now() >= deadline:
            return None
        if signs != (signs := call.signs_of_life()):
            call_ticks = node_ticks = 0
            continue
        answering = replies != (replies := endpoint.replies) and redials == endpoint.redials
        call_ticks, node_ticks = call_ticks + 1, 0 if answering else node_ticks + 1
        if call_ticks == _PING_TICKS:
            call.ping()
        if call_ticks < _PROBE_TICKS:
            continue
        moved = cluster.address_of(shard) not in (None, call.address)
        moved &= shard != ANY_NODE or call_ticks >= _ANY_NODE_TICKS
        silent_s = max(node_ticks, call_ticks / _LIVE_NODE_FACTOR) * _TICK_S
        if moved or silent_s > call.stall_timeout_s():
            return Failure(Fault.BROKEN, f"silent for {call_ticks * _TICK_S:.1f} s")
        cluster.probe_all(retry_pause_s((call_ticks - _PROBE_TICKS) * _TICK_S))
