"""A TCP relay on loopback whose open connections can be made to lose bytes, or to break."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target):
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._pairs = []
        self._muted = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self):
        self._muted.update(node for _, node in self._pairs)

    def go_silent(self):
        self._muted.update(end for pair in self._pairs for end in pair)

    def cut(self):
        pairs, self._pairs = self._pairs, []
        for pair in pairs:
            for end in pair:
                _close(end)

    def close(self):
        _close(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    node = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._pairs.append((client, node))
                for ends in ((client, node), (node, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._muted:
                    sink.sendall(data)
        _close(sink)


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
