"""The delayed link, on which the tests of long distances rely."""

import os
import socket
import threading
import time
from contextlib import closing

from tests.relay import Relay


def test_a_delayed_link_holds_bytes_back_in_order_and_reads_on_meanwhile():
    sent = os.urandom(32 << 20)  # More than the sockets buffer.
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(Relay(f"127.0.0.1:{listener.getsockname()[1]}", delay_s=0.5)) as relay,
        socket.create_connection(("127.0.0.1", int(relay.address.split(":")[1]))) as caller,
        listener.accept()[0] as target,
    ):
        began = time.monotonic()
        caller.sendall(b"first")
        assert target.recv(5) == b"first"
        assert time.monotonic() - began >= 0.5

        caller.sendall(sent[: 16 << 20])  # This returns although the target reads nothing yet.
        relay.delay_s = 0
        rest = threading.Thread(target=caller.sendall, args=(sent[16 << 20 :],))
        rest.start()
        assert target.recv(len(sent), socket.MSG_WAITALL) == sent
        rest.join()
