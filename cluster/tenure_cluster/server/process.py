"""A node as a process of its own: event loop, signals and memory."""

import asyncio
import gc
import signal

import uvloop

from tenure_cluster.errors import StartError
from tenure_cluster.raft import ReplicaStoppedError
from tenure_cluster.server import logs, open_files
from tenure_cluster.server.server import Server
from tenure_cluster.settings import Settings
from tenure_proto._serving import keep_freed_memory, on_parent_exit


def serve(settings: Settings, *, stop_with_parent: bool) -> None:
    """Run a node until SIGTERM or SIGINT."""
    logs.configure(settings.log_level)
    keep_freed_memory(settings.max_payload)
    open_files.raise_limit()
    try:
        uvloop.run(_serve(settings, stop_with_parent))
    except ReplicaStoppedError as error:
        raise StartError(str(error)) from None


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
