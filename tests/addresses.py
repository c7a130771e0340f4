"""An address for tests of what happens when nobody answers."""

import socket
from contextlib import contextmanager


@contextmanager
def hold_dead_address():
    """Hold a port on loopback without listening, so that it refuses connections and stays ours."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
