"""A node as a process of its own: event loop, signals and memory."""

import asyncio
import ctypes
import gc
import platform
import signal

import uvloop

from tenure_cluster.errors import StartError
from tenure_cluster.raft import ReplicaStoppedError
from tenure_cluster.server import logs, open_files
from tenure_cluster.server.server import Server
from tenure_cluster.settings import Settings
from tenure_proto._serving import on_parent_exit
from tenure_proto.limits import DEFAULT_PAYLOAD_BYTES

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From malloc.h.


def serve(settings: Settings, *, stop_with_parent: bool) -> None:
    """Run a node until SIGTERM or SIGINT."""
    logs.configure(settings.log_level)
    _keep_freed_memory(settings.max_payload)
    open_files.raise_limit()
    try:
        uvloop.run(_serve(settings, stop_with_parent))
    except ReplicaStoppedError as error:
        raise StartError(str(error)) from None


def _keep_freed_memory(max_payload_bytes: int) -> None:
    """Make glibc keep freed buffers, so that each batch does not page-fault them in again.

    A large record is copied a dozen times, and the faults would hold up the heartbeats.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 * max(max_payload_bytes, DEFAULT_PAYLOAD_BYTES))
        if max_payload_bytes <= DEFAULT_PAYLOAD_BYTES:
            libc.mallopt(_M_MMAP_THRESHOLD, DEFAULT_PAYLOAD_BYTES * 3 // 2)
        else:
            libc.mallopt(_M_MMAP_MAX, 0)  # The threshold cannot be raised above 32 MiB.


async def _serve(settings: Settings, stop_with_parent: bool) -> None:
    server = Server(settings)
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, server.stop)
    if stop_with_parent:
        on_parent_exit(server.stop)
    # Objects from start-up are never freed, and scanning them again would stall the loop.
    gc.collect()
    gc.freeze()
    await server.run()
