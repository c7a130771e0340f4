"""The node's gRPC server and its port."""

import errno
import logging
import os
import socket
from typing import Any, NamedTuple

import grpc

from tenure_cluster.errors import StartError
from tenure_cluster.security.tls import Tls
from tenure_cluster.server.open_files import ConnectionLimits, connection_limits
from tenure_proto._addresses import split_address
from tenure_proto.limits import MAX_MESSAGE_BYTES

_OPTIONS = (
    # By default a second server would share a port that is in use, and take half its clients.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Only uncompressed messages: a small compressed one can inflate to any size.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    # Keep flow-control windows small, or gRPC buffers megabytes for each call that waits.
    ("grpc.http2.bdp_probe", 0),
    # Find clients that vanished without closing, and let clients and peers check on this node.
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    # Calls can arrive faster than Python accepts them, and gRPC cancels those over this limit.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
    # It also cancels those that have waited to be accepted for this many seconds: by default 30.
    ("grpc.server_max_unrequested_time_in_server", 600),
)


class Listener(NamedTuple):
    server: grpc.aio.Server
    address: str
    """As it was asked for, except that port 0 has become a real one."""
    ports: list[int]
    limits: ConnectionLimits
    why_alone: str | None
    """Why it cannot take peers. A node that has none may start without the port for them."""


def listen(address: str, tls: Tls | None, *, replicas: int, peers: int) -> Listener:
    """Bind a server whose connections leave enough files for so many replicas and peers."""
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    port_count = 2 if tls else 1
    limits = connection_limits(replicas, peers, port_count * len(_resolve(address)))
    server = grpc.aio.server(
        options=(*_OPTIONS, ("grpc.max_allowed_incoming_connections", limits.accepted))
    )
    try:
        if tls is None:
            ports = [server.add_insecure_port(address)]
        else:
            ports = [server.add_secure_port(address, tls.for_server(mutual=False))]
    except RuntimeError:
        raise StartError(f"cannot listen on {address}") from None
    address, why_alone = f"{address.rpartition(':')[0]}:{ports[0]}", None
    if tls is not None:
        try:
            ports.append(_listen_for_peers(server, address, tls))
        except StartError as error:
            if peers:
                raise
            why_alone = f"the node can take no peers as it was started: {error}"
    return Listener(server, address, ports, limits, why_alone)


def _listen_for_peers(server: grpc.aio.Server, address: str, tls: Tls) -> int:
    tls.take_peers(address)
    for_peers = tls.peer_address(address)
    check_free(for_peers)
    try:
        return server.add_secure_port(for_peers, tls.for_server(mutual=True))
    except RuntimeError:
        raise StartError(f"cannot listen on {for_peers}") from None


def check_free(address: str) -> None:
    """Raise with the reason if an address cannot be bound. gRPC's own error gives none."""
    candidates, failures = _resolve(address), []
    for family, socket_address in candidates:
        try:
            socket.create_server(socket_address, family=family).close()
        except OSError as error:
            failures.append(error.errno or 0)
    if errno.EADDRINUSE in failures:
        raise StartError(f"cannot listen on {address}: the port is in use")
    if len(failures) == len(candidates):
        raise StartError(f"cannot listen on {address}: {os.strerror(failures[0]).lower()}")


def _resolve(address: str) -> set[tuple[socket.AddressFamily, Any]]:
    try:
        found = socket.getaddrinfo(*split_address(address), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartError(f"cannot listen on {address}: the host is unknown") from None
    return {(family, socket_address) for family, _, _, _, socket_address in found}


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop gRPC's report that one of our calls could not be answered because its client had left.

    gRPC means to ignore that. But when a process has several event loops, as with an embedded
    node, it can see the answer fail before it sees the client leave, and logs a traceback.
    """
    return not record.getMessage().startswith(
        "ExecuteBatchError raised in core by servicer method [/tenure."
    )
