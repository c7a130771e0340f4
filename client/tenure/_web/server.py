"""Serving the gateway with uvicorn, until SIGTERM or Ctrl-C."""

import asyncio
import gc
import math
import os
import signal
import socket
import ssl
import time
from pathlib import Path
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from tenure._types.errors import InvalidArgument, TenureError
from tenure._web import app, bounds, logs
from tenure._web.connections import Connection
from tenure._web.gateway import Gateway
from tenure._web.options import Options
from tenure_proto._addresses import Address, split_address
from tenure_proto._serving import keep_freed_memory, on_parent_exit, server_context

_BACKLOG = 4096


class Server(uvicorn.Server):
    """It takes any application, so that the benchmark can serve a bare one in the same way."""

    def __init__(self, application: ASGIApp, options: Options, stopping: asyncio.Event) -> None:
        certificate, key = options.tls_cert, options.tls_key
        tls = _load_certificate(certificate, key) if certificate and key else None
        config = uvicorn.Config(
            application,
            http=Connection,
            ws="none",
            lifespan="on",
            workers=1,
            backlog=_BACKLOG,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            timeout_graceful_shutdown=math.ceil(options.timeout_s + 2 * bounds.CLOSING_TIMEOUT_S),
        )
        super().__init__(config)
        self._options = options
        self._stopping = stopping

    def listen_and_run(self) -> None:
        host, port = split_address(self._options.listen)
        with _listen(Address(host, port)) as listener:
            scheme = "https" if self._options.tls_cert else "http"
            self._url = f"{scheme}://{Address(host, listener.getsockname()[1])}"
            logs.configure()
            keep_freed_memory()
            self.run([listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._watch = asyncio.create_task(self._watch_connections())
        if self._options.stop_with_parent:
            on_parent_exit(lambda: self.handle_exit(signal.SIGTERM, None))
        # Objects from start-up are never freed, and scanning them again would stall the loop.
        gc.freeze()
        print(f"Serving the dashboard and the HTTP API at {self._url}", flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again at the end, and so change the status."""
        if self.should_exit and sig == signal.SIGINT:
            os._exit(128 + sig)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stopping.set()
        await super().shutdown(sockets)

    async def _watch_connections(self) -> None:
        while True:
            await asyncio.sleep(bounds.CLOSING_TIMEOUT_S / 2)
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                assert isinstance(connection, Connection)
                connection.check_timeouts(now)


def serve(options: Options) -> None:
    gateway = Gateway(options)
    Server(app.build(gateway), options, gateway.stopping).listen_and_run()


def _load_certificate(certificate: Path, key: Path) -> ssl.SSLContext:
    for path in (certificate, key):
        path.open("rb").close()  # Unlike the ssl module's, this error names the file.
    try:
        return server_context(certificate, key)
    except ValueError as error:
        raise InvalidArgument(str(error)) from None


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        *_, resolved = socket.getaddrinfo(*address, family, socket.SOCK_STREAM)[0]
        return socket.create_server(resolved, family=family)
    except (socket.gaierror, UnicodeError):
        raise TenureError(f"cannot listen on {address}: the host does not resolve") from None
    except OSError as error:
        raise TenureError(f"cannot listen on {address}: {os.strerror(error.errno or 0)}") from None
