"""The sockets that gRPC has accepted.

gRPC for Python gives no access to its connections, but they are this process's open files. So they
are found among those, and borrowed: only gRPC reads, writes and closes them.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tenure_proto.units import MIB

_TCP_INFO = struct.Struct("120xQQ")
"""Linux's `tcp_info`, as far as `tcpi_bytes_acked` and `tcpi_bytes_received`."""
_PAUSED_BYTES = 3 * MIB
"""More than HTTP/2's flow control lets a call send before gRPC has read some of it."""


class Accepted(NamedTuple):
    descriptor: int
    address: str
    """The other end's HOST:PORT."""
    sent_bytes: int
    """How much the other end has acknowledged. Only Linux tells; elsewhere both counts stay 0."""
    received_bytes: int

    def shut_down(self) -> None:
        """gRPC then cancels the connection's calls, frees its buffers and closes it."""
        with contextlib.suppress(OSError), _borrow(self.descriptor) as borrowed:
            if _address(borrowed) == self.address:  # Or gRPC has closed it, and reused the number.
                borrowed.shutdown(socket.SHUT_RDWR)


def open_descriptors() -> list[int]:
    return list(map(int, os.listdir("/dev/fd")))  # noqa: PTH208 (Path is several times slower)


def accepted(ports: Collection[int]) -> list[Accepted]:
    found = []
    for descriptor in open_descriptors():
        # Files, listening sockets and those that have just been closed all raise.
        with contextlib.suppress(OSError), _borrow(descriptor) as borrowed:
            is_internet = borrowed.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and borrowed.getsockname()[1] in ports:
                found.append(Accepted(descriptor, _address(borrowed), *_traffic(borrowed)))
    return found


def set_paused(descriptor: int, is_paused: bool) -> None:
    """Keep gRPC from reading: the kernel wakes no reader for less than the low-water mark."""
    with contextlib.suppress(OSError), _borrow(descriptor) as borrowed:
        low_water_bytes = _PAUSED_BYTES if is_paused else 1
        borrowed.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, low_water_bytes)


@contextlib.contextmanager
def _borrow(descriptor: int) -> Iterator[socket.SocketType]:
    # Not a duplicate, since closing one of a database's descriptors would drop SQLite's locks.
    # SOCK_NONBLOCK keeps Python from changing the socket's mode to suit its default timeout.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    borrowed = socket.SocketType(-1, kind, 0, descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()


def _address(borrowed: socket.SocketType) -> str:
    host, port = borrowed.getpeername()[:2]
    return f"{host.removeprefix('::ffff:')}:{port}"


def _traffic(borrowed: socket.SocketType) -> tuple[int, int]:
    if sys.platform != "linux":
        return 0, 0
    info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    sent_bytes, received_bytes = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    return sent_bytes, received_bytes
