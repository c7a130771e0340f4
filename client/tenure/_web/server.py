"""Serving the gateway with uvicorn, until SIGTERM or Ctrl-C."""

import socket
from contextlib import suppress

import uvicorn

from tenure._types.errors import InvalidArgument
from tenure._web import app
from tenure._web.gateway import Gateway
from tenure._web.options import Options
from tenure._worker import logs
from tenure_proto._addresses import Address, is_loopback, split_address
from tenure_proto._serving import on_parent_exit


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway, url: str) -> None:
        super().__init__(config)
        self._gateway = gateway
        self._url = url

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._gateway.options.stop_with_parent:
            on_parent_exit(lambda: setattr(self, "should_exit", True))
        print(f"Serving the dashboard and the HTTP API at {self._url}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.stopping.set()
        await super().shutdown(sockets)


def serve(options: Options) -> None:
    host, port = split_address(options.listen)
    if not (options.tls_cert or options.insecure or is_loopback(host)):
        raise InvalidArgument(
            f"listening on {options.listen} would carry tokens and jobs unencrypted; "
            "set --tls-cert and --tls-key, or pass --insecure to accept that"
        )
    logs.configure()
    gateway = Gateway(options)
    config = uvicorn.Config(
        app.build(gateway),
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
        timeout_graceful_shutdown=int(options.timeout_s) + 1,
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener, suppress(KeyboardInterrupt):
        scheme = "https" if options.tls_cert else "http"
        url = f"{scheme}://{Address(host, listener.getsockname()[1])}"
        _Server(config, gateway, url).run([listener])
