"""`tenure web`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tenure._cli.exits import CommandError
from tenure._cli.options import DURATION, FILE, Size
from tenure._web.options import DEFAULT_BODY_BYTES, DEFAULT_LISTEN, DEFAULT_TIMEOUT_S, Options

_EXTRA = ("fastapi", "httptools", "jinja2", "uvicorn")


def web(
    *,
    listen: Annotated[str, Parameter(metavar="HOST:PORT")] = DEFAULT_LISTEN,
    tls_cert: Annotated[Path | None, FILE] = None,
    tls_key: Annotated[Path | None, FILE] = None,
    insecure: bool = False,
    allow_host: Annotated[list[str] | None, Parameter(metavar="NAME")] = None,
    max_body: Size = None,
    address: Annotated[str | None, Parameter(metavar="HOST:PORT,...")] = None,
    tls: bool = False,
    tls_ca: Annotated[Path | None, FILE] = None,
    timeout: Annotated[float, DURATION] = DEFAULT_TIMEOUT_S,
    stop_with_parent: Annotated[bool, Parameter(show=False)] = False,
) -> None:
    """Serve the dashboard and the HTTP API, until SIGTERM or Ctrl-C.

    It has no token of its own, and passes each caller's on.

    Parameters
    ----------
    listen
        Where to serve. Default: 127.0.0.1:7480.
    tls_cert
        Serve HTTPS with this certificate.
    tls_key
        The certificate's key.
    insecure
        Listen beyond loopback without TLS.
    allow_host
        A host name that callers use, besides localhost and addresses. Repeat it for more.
    max_body
        The largest body of a request. Default: 12MiB.
    address
        Any of the nodes. Default: $TENURE_ADDRESS, else localhost:7400.
    tls
        Use TLS to the nodes, trusting the public CAs. Default: $TENURE_TLS.
    tls_ca
        Use TLS to the nodes, trusting the CA in this file. Default: $TENURE_TLS_CA.
    timeout
        How long each request to the cluster may take. Default: 10s.
    """
    if not all(map(find_spec, _EXTRA)):
        raise CommandError("this command needs FastAPI, uvicorn and Jinja2: install tenure[web]")
    from tenure._web import server

    server.serve(
        Options(
            listen=listen,
            tls_cert=tls_cert,
            tls_key=tls_key,
            insecure=insecure,
            allowed_hosts=frozenset(name.lower() for name in allow_host or ()),
            max_body_bytes=max_body or DEFAULT_BODY_BYTES,
            address=address,
            tls=True if tls or tls_ca else None,
            tls_ca=tls_ca,
            timeout_s=timeout,
            stop_with_parent=stop_with_parent,
        )
    )
