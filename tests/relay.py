"""A TCP relay on loopback, whose connections can be made to lag, lose bytes, stall or break."""

import queue
import socket
import threading
import time
from contextlib import suppress

_HOST = "127.0.0.1"
_READ_BYTES = 65_536
_MAX_READS_UNDER_WAY = 1024


class Relay:
    """Listens on `port`, or on a free one, and passes each connection on to `target`.

    `new_gate` is called for each connection. The gate that it returns is called as
    `gate(data, inbound)` before bytes are passed on, and may block to hold them back.

    `delay_s` is the latency in each direction, and may be set at any time. As on a long link,
    reading goes on while earlier bytes are under way, so it does not cap the bandwidth.
    """

    def __init__(self, target, *, port=0, delay_s=0, new_gate=lambda: lambda data, inbound: None):
        self.delay_s = delay_s
        host, target_port = target.rsplit(":", 1)
        self._target = (host, int(target_port))
        self._new_gate = new_gate
        self._listener = socket.create_server((_HOST, port))
        self.address = f"{_HOST}:{self._listener.getsockname()[1]}"
        self._connections = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self):
        """Drop whatever the target sends on the connections that are open."""
        for connection in list(self._connections):
            connection.muted.add(connection.target)

    def go_silent(self):
        """Drop whatever either end sends on the connections that are open."""
        for connection in list(self._connections):
            connection.muted.update((connection.caller, connection.target))

    def cut(self):
        """Close the connections that are open. New ones are still accepted."""
        for connection in list(self._connections):
            _close(connection.caller)
            _close(connection.target)

    def close(self):
        _close(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                try:
                    target = socket.create_connection(self._target)
                except OSError:
                    caller.close()
                    continue
                connection = _Connection(caller, target, self._new_gate())
                self._connections.add(connection)
                for source, sink in ((caller, target), (target, caller)):
                    arguments = (connection, source, sink)
                    threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def _copy(self, connection, source, sink):
        line = None  # Once there is one, all bytes go through it, so that they stay in order.
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(_READ_BYTES):
                connection.gate(data, source is connection.caller)
                if source in connection.muted:
                    continue
                if line is None and self.delay_s:
                    line = _DelayLine(sink)
                if line is None:
                    sink.sendall(data)
                else:
                    line.send(data, self.delay_s)
        if line is not None:
            line.finish()
        _close(sink)  # This ends the other direction too.
        self._connections.discard(connection)


class _DelayLine:
    """Sends bytes to `sink` in order, each when its delay has passed."""

    def __init__(self, sink):
        self._sink = sink
        self._under_way = queue.Queue(_MAX_READS_UNDER_WAY)
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def send(self, data, delay_s):
        self._under_way.put((time.monotonic() + delay_s, data))

    def finish(self):
        """Wait until all that is under way has arrived."""
        self._under_way.put(None)
        self._thread.join()

    def _deliver(self):
        for due, data in iter(self._under_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            with suppress(OSError):  # The thread that reads from `sink` sees the failure too.
                self._sink.sendall(data)


class _Connection:
    def __init__(self, caller, target, gate):
        self.caller, self.target, self.gate = caller, target, gate
        self.muted = set()
        """The ends whose bytes are dropped."""


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
