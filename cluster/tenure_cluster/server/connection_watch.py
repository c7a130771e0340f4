"""Looks at the clients' sockets for what cannot be seen from inside a call.

Bytes that have arrived on a socket, and that no call has been handed, are in gRPC's buffers. From
that count, and from how much the client has acknowledged, each look draws these conclusions:

- If next to nothing has arrived for a read, the request is small or is not coming. The read goes on
  without its claim. (One that was still waiting for the room is said to be waived.)
- If a request arrives only slowly, it loses its claim too, so that the next in the queue is read.
- If a large request is arriving that no read expected, as on a link that had been idle, the watch
  makes a claim for it, and pauses the socket until that is granted.
- If replies that are not being taken hold much of a pool that others wait for, their connections
  are closed.
- If too much has arrived without a claim, connections are closed until the rest fit.
- If connections are running out, idle ones are closed.

gRPC keeps a stuck message for as long as its connection lasts, so closing is the only way to get
that memory back. The Python client then reconnects, and its session makes the repeat safe.
"""

import asyncio
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import structlog

from tenure_cluster.api.capacity import WINDOW_BYTES, Capacity, Connection
from tenure_cluster.api.pools import Pool
from tenure_cluster.server import sockets
from tenure_cluster.server.breaker import Breaker
from tenure_cluster.server.open_files import ConnectionLimits
from tenure_proto.limits import MAX_MESSAGE_BYTES
from tenure_proto.units import KIB

_TICK_S, _QUIET_TICK_S = 0.02, 0.1
_CALM_PERIOD_S = 1.0
_REST_PER_LOOK = 10
"""A look at thousands of sockets takes time, so the next waits this many times as long."""

_NOISE_BYTES = 256
"""Less than this between two looks is taken for keepalive pings."""
_LITTLE_BYTES = 16 * KIB
_PROGRESS_BYTES = 256 * KIB
_REQUEST_DUE_S = 0.05
"""How long a request has to begin arriving."""
_SLOW_REQUEST_S = 0.25
_STUCK_S = 1.0
"""A connection that moves less than `_PROGRESS_BYTES` in these times is slow, or stuck."""
_LONGEST_TRANSFER_S = 30.0
"""After this a message is stuck, however much its connection moves for other calls."""
_STUCK_SHARE = 1 / 4
"""How much of a pool stuck connections may keep, so that a paused subscriber is left alone."""
_SILENT_S = 2.0
"""A connection without a message for this long gives up its place to a client that has none."""
_LOG_PERIOD_S = 10.0

log = structlog.get_logger()


@dataclass(slots=True)
class _Progress:
    """When a count of bytes last rose by `_PROGRESS_BYTES`."""

    count: int
    at: float

    def note(self, count: int, now: float) -> None:
        if count - self.count >= _PROGRESS_BYTES:
            self.count, self.at = count, now


@dataclass(eq=False, slots=True)
class _Watched:
    socket: sockets.Accepted
    sending: _Progress
    receiving: _Progress
    in_use_at: float
    spoke_at: float
    """When one of its calls last began, or read or sent a message."""
    buffered_bytes: int = 0
    """What has arrived and is still in gRPC's buffers, as far as can be told."""
    is_in_use: bool = False
    is_paused: bool = False

    @classmethod
    def new(cls, socket: sockets.Accepted, now: float) -> "_Watched":
        unread = socket._replace(received_bytes=0)
        return cls(unread, _Progress(0, now), _Progress(0, now), now, now)


class ConnectionWatch:
    def __init__(
        self, capacity: Capacity, ports: Collection[int], limits: ConnectionLimits
    ) -> None:
        self._capacity = capacity
        self._ports = ports
        self._limits = limits
        self._watched: dict[str, _Watched] = {}
        self._has_paused = False
        self._breaker = Breaker(self._after_surge, lambda: capacity.is_quiet)
        self._logged_at: dict[str, float] = {}

    async def run(self) -> None:
        clock = self._capacity.clock
        looked_at, rest_s = -math.inf, 0.0
        with self._breaker.running():
            while True:
                await asyncio.sleep(_QUIET_TICK_S if self._capacity.is_quiet else _TICK_S)
                period_s = rest_s if self._is_needed() else max(rest_s, _CALM_PERIOD_S)
                if (now := clock()) >= looked_at + period_s:
                    self._look(now)
                    looked_at = clock()
                    rest_s = _REST_PER_LOOK * (looked_at - now)

    def _is_needed(self) -> bool:
        capacity = self._capacity
        newest = next(reversed(capacity.connections), None)
        return (
            self._has_paused
            or len(self._watched) >= self._limits.clients
            or any(pool.waiting.owners for pool in capacity.pools)
            or (newest is not None and newest not in self._watched)
        )

    def _after_surge(self, paused: Sequence[int]) -> None:
        self._look(self._capacity.clock())
        still_paused = {each.socket.descriptor for each in self._watched.values() if each.is_paused}
        for descriptor in paused:
            sockets.set_paused(descriptor, descriptor in still_paused)

    def _look(self, now: float) -> None:
        try:
            accepted = sockets.accepted(self._ports)
        except OSError:
            return  # The program around an embedded node can use up the files, and this needs one.
        connections = self._capacity.connections
        earlier, self._watched = self._watched, {}
        unclaimed: dict[_Watched, int] = {}
        stuck: dict[Connection, _Watched] = {}
        for socket in accepted:
            watched = earlier.get(socket.address) or _Watched.new(socket, now)
            self._watched[socket.address] = watched
            arrived_bytes = socket.received_bytes - watched.socket.received_bytes
            watched.socket = socket
            connection = connections.get(socket.address) or Connection()
            watched.is_in_use = connection.is_in_use
            if watched.is_in_use:
                watched.in_use_at = now
            if connection.accounted_bytes or connection.is_peer or watched.is_paused:
                watched.spoke_at = now
            if not (connection.is_peer and connection.calls):
                self._measure(watched, connection, arrived_bytes, now)
                self._check_reads(watched, connection, arrived_bytes, now)
                self._check_unexpected(watched, connection, arrived_bytes)
                unclaimed[watched] = _unclaimed_bytes(watched, connection)
                if _is_stuck(watched, connection, now):
                    stuck[connection] = watched
        for address in connections.keys() - self._watched.keys():
            if not connections[address].calls:
                del connections[address]
        self._has_paused = any(watched.is_paused for watched in unclaimed)
        self._breaker.descriptors = [watched.socket.descriptor for watched in unclaimed]
        for pool in self._capacity.reply_pools:
            self._free_reply_room(pool, stuck, now)
        self._shed(unclaimed, now)
        self._make_places(now)

    def _make_places(self, now: float) -> None:
        unused = [each for each in self._watched.values() if not each.is_in_use]
        unused.sort(key=lambda each: each.in_use_at)
        for watched in unused[: max(0, len(self._watched) - self._limits.kept)]:
            self._close(watched, "it is idle, and the node is short of connections", now)
        if refused_addresses := self._capacity.refused_addresses:
            in_use = (each for each in self._watched.values() if each.is_in_use)
            silent = [each for each in in_use if now - each.spoke_at > _SILENT_S]
            for watched in sorted(silent, key=lambda each: each.spoke_at)[: len(refused_addresses)]:
                self._close(watched, "it is silent, and another client needs its place", now)
            refused_addresses.clear()

    def _measure(
        self, watched: _Watched, connection: Connection, arrived_bytes: int, now: float
    ) -> None:
        change = max(0, arrived_bytes - _NOISE_BYTES) - connection.accounted_bytes
        watched.buffered_bytes = max(0, watched.buffered_bytes + change)
        connection.accounted_bytes = 0
        if not connection.calls and now - watched.in_use_at > _SILENT_S:
            watched.buffered_bytes = 0  # They were of calls that were never counted.
        watched.sending.note(watched.socket.sent_bytes, now)
        watched.receiving.note(watched.socket.received_bytes, now)
        if watched.is_paused and connection.unexpected is not None:
            watched.sending.at = watched.receiving.at = now  # It is the node that holds it up.

    def _check_reads(
        self, watched: _Watched, connection: Connection, arrived_bytes: int, now: float
    ) -> None:
        has_little = watched.buffered_bytes < _LITTLE_BYTES
        is_silent = has_little and arrived_bytes < _LITTLE_BYTES
        is_slow = now - watched.receiving.at > _SLOW_REQUEST_S
        for read in list(connection.reads):
            age_s = now - read.began_at
            if read.room_bytes and (
                (is_silent and age_s > _REQUEST_DUE_S)
                or (is_slow and age_s > _SLOW_REQUEST_S)
                or age_s > _LONGEST_TRANSFER_S
            ):
                read.claim.release()
        if has_little:
            connection.waive_next_read(now - _REQUEST_DUE_S)
        if has_little or (is_slow and not watched.is_paused):
            connection.release_unexpected()

    def _check_unexpected(
        self, watched: _Watched, connection: Connection, arrived_bytes: int
    ) -> None:
        size_bytes = self._capacity.max_payload_bytes
        pool = self._capacity.request_pool(size_bytes)
        # A paused client can send no more than its window, so a full one is a large request.
        least_bytes = WINDOW_BYTES * 7 // 8 if watched.is_paused else _PROGRESS_BYTES
        if (
            connection.unexpected is None
            and connection.calls
            and arrived_bytes >= _LITTLE_BYTES
            and _unclaimed_bytes(watched, connection) > least_bytes
        ):
            connection.unexpected = pool.ask(
                connection, size_bytes, lambda: self._set_paused(watched, False)
            )
        if connection.unexpected is not None:
            must_wait = not connection.unexpected.is_granted
        else:
            # A link that is paused while silent costs a window, and not megabytes, if it wakes.
            must_wait = pool.is_full and not arrived_bytes and "Link" in connection.calls
        # A read that has its room must go on, or the room would never be free again.
        self._set_paused(watched, must_wait and not any(r.room_bytes for r in connection.reads))

    def _free_reply_room(self, pool: Pool, stuck: dict[Connection, _Watched], now: float) -> None:
        waiting = pool.waiting.owners
        holders = [each for each in stuck if each in pool.held]
        # The largest go first. Among equals, those that began last, so that a slow one can finish.
        holders.sort(key=lambda each: (-pool.held[each], _oldest_write_s(each, now)))
        excess_bytes = sum(pool.held[each] for each in holders) - _STUCK_SHARE * pool.limit_bytes
        for connection in holders:
            has_others = len(waiting) > (connection in waiting)
            blocks_others = pool.is_full and (has_others or self._capacity.free_bytes < 0)
            # Its own calls may be those of several clients, behind a proxy.
            is_overdue = _oldest_write_s(connection, now) > _LONGEST_TRANSFER_S
            if excess_bytes > 0 and (blocks_others or (is_overdue and connection in waiting)):
                excess_bytes -= pool.held[connection]
                why = "it does not read its replies, and the room is needed"
                self._close(stuck[connection], why, now)

    def _shed(self, unclaimed: dict[_Watched, int], now: float) -> None:
        total_bytes = self._capacity.message_bytes
        room_bytes = min(max(self._capacity.free_bytes, total_bytes // 4), total_bytes // 2)
        excess_bytes = sum(unclaimed.values()) - room_bytes

        def closing_order(watched: _Watched) -> tuple[bool, int]:
            """The stuck and the greedy go first, and then those with the least to send again."""
            size_bytes = unclaimed[watched]
            if now - watched.receiving.at > _STUCK_S or size_bytes > MAX_MESSAGE_BYTES:
                return False, -size_bytes
            return True, size_bytes

        for watched in sorted(unclaimed, key=closing_order) if excess_bytes > 0 else ():
            if excess_bytes > 0 and unclaimed[watched] > WINDOW_BYTES // 2:
                excess_bytes -= unclaimed[watched]
                self._close(watched, "more requests are arriving than the node has room for", now)

    def _set_paused(self, watched: _Watched, is_paused: bool) -> None:
        if watched.is_paused != is_paused:
            watched.is_paused = is_paused
            sockets.set_paused(watched.socket.descriptor, is_paused)

    def _close(self, watched: _Watched, why: str, now: float) -> None:
        watched.socket.shut_down()
        watched.buffered_bytes = 0
        if now - self._logged_at.get(why, -math.inf) > _LOG_PERIOD_S:
            self._logged_at[why] = now
            log.warning("closed a client's connection", client=watched.socket.address, why=why)


def _oldest_write_s(connection: Connection, now: float) -> float:
    return now - next(iter(connection.writes.values()), now)


def _is_stuck(watched: _Watched, connection: Connection, now: float) -> bool:
    """Whether the client is not taking its replies, or only very slowly."""
    oldest_s = _oldest_write_s(connection, now)
    return oldest_s > _LONGEST_TRANSFER_S or min(oldest_s, now - watched.sending.at) > _STUCK_S


def _unclaimed_bytes(watched: _Watched, connection: Connection) -> int:
    claimed = sum(read.room_bytes for read in connection.reads)
    if connection.unexpected is not None and connection.unexpected.is_granted:
        claimed += connection.unexpected.size_bytes
    # A window for each publish has been counted already.
    return max(
        0, watched.buffered_bytes - claimed - WINDOW_BYTES * connection.calls.get("Publish", 0)
    )
