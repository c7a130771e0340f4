"""The memory and the time that a node has for its clients, over all their connections.

Open calls and connections take memory first, and their numbers are capped. The rest is divided
into pools (see `pools`): for requests, from when they are read until they are applied, and for
replies, from before their records are read until gRPC has sent them. Each direction has a pool for
each class of size, so that small messages never wait behind large ones. A call draws on the pools
through its `allowance`, and waits while its pool is full. That is the backpressure.

Two things cannot be seen from inside a call: a message that is still arriving, since gRPC hands it
over only when it is whole, and a client that has stopped reading. `server.connection_watch` finds
both from the sockets. For that, each `Connection` keeps a record of what its calls read and send.

Peers are not counted. Raft bounds what they send.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

from tenure_cluster.api.pools import Claim, Pool
from tenure_cluster.api.time_slices import TimeSlices
from tenure_cluster.leadership.replies import busy
from tenure_proto.units import KIB, MIB

CAPACITY_BYTES = 224 * MIB
MAX_CONNECTIONS = 5000
MAX_CALLS = 6000
WINDOW_BYTES = 64 * KIB
"""How much of a call's requests gRPC accepts before the node asks for them."""

_CALL_BYTES, _CONNECTION_BYTES = 28 * KIB, 20 * KIB  # As measured.
_SIZE_CLASSES = (WINDOW_BYTES, 2 * MIB)
_REQUEST_SHARES = (1 / 32, 2 / 32, 5 / 32)
_REPLY_SHARES = (2 / 32, 3 / 32, 14 / 32)
"""Of the memory for messages, for each class of size from the smallest up."""
_ALWAYS_ADMITTED = "Status"
"""It is served on any connection, so that an operator can look at a node that is full."""
_CROWDED_CALLS = 5000
_FEW_CALLS = 16
"""Beyond `_CROWDED_CALLS`, a connection may have only this many calls of each RPC."""
_FRAMING_BYTES, _BYTES_PER_FRAMING_BYTE = 128, 64
"""Upper bounds on what HTTP/2 and TLS make a client send for each message, in either direction.
They are generous, since a proxy may send small frames, and any shortfall adds up without end."""
_CALL_WEIGHTS = {"Publish": 1 + WINDOW_BYTES // _CALL_BYTES}
"""A publish that waits to be read also has a window's worth in gRPC's buffers."""


@dataclass(eq=False, slots=True)
class Read:
    """A call's claim to room for a request that it has yet to read."""

    claim: Claim
    began_at: float

    @property
    def room_bytes(self) -> int:
        """0 while it waits, and again once the watch has taken the claim away."""
        return self.claim.size_bytes if self.claim.is_granted else 0


@dataclass(eq=False, slots=True)
class Connection:
    """A connection that has made a call. The watch forgets it once its socket has closed."""

    is_peer: bool = False
    calls: dict[str, int] = field(default_factory=dict)
    """How many are open, of each RPC that has any."""
    is_in_use: bool = False
    """Whether it has a call that takes one of the places for clients."""
    reads: dict[Read, None] = field(default_factory=dict)
    """Those that have claimed room, oldest first."""
    writes: dict[object, float] = field(default_factory=dict)
    """When each reply that gRPC has yet to send was handed to it, oldest first."""
    accounted_bytes: int = 0
    """How much of what has arrived, since the watch last looked, is no longer in gRPC's buffers."""
    unexpected: Claim | None = None
    """The claim that the watch has made for a large message that no read expected."""

    def account_for(self, received_bytes: int = 0, sent_bytes: int = 0) -> None:
        """Note a message in or out, so that the watch does not take its bytes for buffered ones."""
        framing = _FRAMING_BYTES + (received_bytes + sent_bytes) // _BYTES_PER_FRAMING_BYTE
        self.accounted_bytes += received_bytes + framing

    def waive_next_read(self, began_before: float = math.inf) -> None:
        """Let one read that waits for much room go on without, since it seems to be small.

        Otherwise small publishes would queue behind large ones, as their sizes are not yet known.
        """
        for read in self.reads:
            if not read.claim.is_granted and read.claim.size_bytes > WINDOW_BYTES:
                if read.began_at < began_before:
                    read.claim.release()
                    read.claim.wake()
                return

    def release_unexpected(self) -> None:
        if self.unexpected is not None:
            self.unexpected.release()
            self.unexpected = None


class Capacity:
    def __init__(
        self,
        max_payload_bytes: int,
        *,
        max_clients: int = MAX_CONNECTIONS,
        total_bytes: int = CAPACITY_BYTES,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`max_clients` is how many connections may be in use before a client's is refused."""
        self.max_payload_bytes = max_payload_bytes
        self.clock = clock
        self.time_slices = TimeSlices(clock)
        self.connections: dict[str, Connection] = {}
        self.request_pools = [Pool(0) for _ in _REQUEST_SHARES]
        self.reply_pools = [Pool(0) for _ in _REPLY_SHARES]
        self.pools = [*self.request_pools, *self.reply_pools]
        self.message_bytes = 0
        """What the calls and connections leave for messages."""
        self.refused_addresses: set[str] = set()
        """The addresses refused for lack of a place, until the watch has tried to make some."""
        self._total_bytes = total_bytes
        self._max_clients = max_clients
        self._calls = 0
        self._in_use = 0
        """How many connections are in use."""
        self._share_out(total_bytes)

    @property
    def is_quiet(self) -> bool:
        """Whether so few calls are open that all could read the largest record at once."""
        return self._calls * self.max_payload_bytes < self._total_bytes // 2

    @property
    def free_bytes(self) -> int:
        return self.message_bytes - sum(pool.used_bytes for pool in self.pools)

    def request_pool(self, size_bytes: int) -> Pool:
        return self.request_pools[bisect_left(_SIZE_CLASSES, size_bytes)]

    def reply_pool(self, size_bytes: int) -> Pool:
        return self.reply_pools[bisect_left(_SIZE_CLASSES, size_bytes)]

    def begin_call(self, address: str, rpc: str, *, is_peer: bool = False) -> Connection:
        """Count a call until `end_call`, or refuse it as BUSY."""
        if address not in self.connections:
            self.connections[address] = Connection()
        connection = self.connections[address]
        if not is_peer:
            self._admit(address, connection, rpc)
        connection.is_peer |= is_peer
        self._count_call(connection, rpc, 1)
        return connection

    def end_call(self, connection: Connection, rpc: str) -> None:
        self._count_call(connection, rpc, -1)
        if not connection.calls:
            connection.release_unexpected()

    def _admit(self, address: str, connection: Connection, rpc: str) -> None:
        needs_place = rpc != _ALWAYS_ADMITTED and not connection.is_in_use
        if needs_place and self._in_use >= self._max_clients:
            self.refused_addresses.add(address)
            raise busy("connections")
        if self._calls >= (
            MAX_CALLS if connection.calls.get(rpc, 0) < _FEW_CALLS else _CROWDED_CALLS
        ):
            raise busy("calls")

    def _count_call(self, connection: Connection, rpc: str, change: int) -> None:
        calls, was_in_use = connection.calls, connection.is_in_use
        if count := calls.pop(rpc, 0) + change:
            calls[rpc] = count
        connection.is_in_use = len(calls) > (_ALWAYS_ADMITTED in calls)
        self._in_use += connection.is_in_use - was_in_use
        self._calls += change * _CALL_WEIGHTS.get(rpc, 1)
        taken = self._calls * _CALL_BYTES + len(self.connections) * _CONNECTION_BYTES
        left = max(self._total_bytes - taken, self._total_bytes // 4)
        if abs(left - self.message_bytes) > self._total_bytes // 256:  # Not for every call.
            self._share_out(left)

    def _share_out(self, message_bytes: int) -> None:
        self.message_bytes = message_bytes
        for pool, share in zip(self.pools, _REQUEST_SHARES + _REPLY_SHARES, strict=True):
            pool.set_limit(int(share * message_bytes))
