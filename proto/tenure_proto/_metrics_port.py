"""The HTTP server of a node's or a worker's metrics. It holds only a few connections at a time."""

import socket
import threading
from contextlib import suppress
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import WSGIApplication

from prometheus_client.exposition import ThreadingWSGIServer

from tenure_proto._addresses import split_address

METRICS_CONNECTIONS = 8


class MetricsPort(ThreadingWSGIServer):
    """Serves on a thread of its own until it is closed. A new connection displaces an old one."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self, listen: str, app: WSGIApplication) -> None:
        host, port = split_address(listen)
        self.address_family, _, _, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        super().__init__((str(address[0]), port), _Handler)
        self.set_app(app)
        self._changed = threading.Condition()
        self._has_asked: dict[socket.socket, bool] = {}
        """Whether each open connection has sent its request, oldest first."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def note_request(self, connection: socket.socket) -> None:
        with self._changed:
            self._has_asked[connection] = True

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._changed:
            if len(self._has_asked) >= METRICS_CONNECTIONS:
                # The oldest of the silent ones, or else the oldest of all.
                with suppress(OSError):
                    min(self._has_asked, key=self._has_asked.__getitem__).shutdown(socket.SHUT_RDWR)
                self._changed.wait_for(lambda: len(self._has_asked) < METRICS_CONNECTIONS)
            self._has_asked[request] = False
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._changed:
            super().close_request(request)
            self._has_asked.pop(request, None)
            self._changed.notify()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A connection that breaks is no error of the server's, and gets no traceback."""


class _Handler(WSGIRequestHandler):
    server: MetricsPort

    def get_environ(self) -> dict[str, Any]:
        self.server.note_request(self.connection)
        return super().get_environ()

    def log_message(self, format: str, *arguments: Any) -> None:
        """Scrapes are not logged."""
