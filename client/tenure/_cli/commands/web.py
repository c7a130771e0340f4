"""`tenure web`."""

import math
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tenure._cli.exits import CommandError, usage_error
from tenure._cli.options import DURATION, FILE, Size
from tenure._web.options import DEFAULT_BODY_BYTES, DEFAULT_LISTEN, DEFAULT_TIMEOUT_S, Options
from tenure_proto._addresses import is_loopback, split_address

_EXTRA = ("fastapi", "httptools", "jinja2", "uvicorn")


def web(
    *,
    listen: Annotated[str, Parameter(metavar="HOST:PORT")] = DEFAULT_LISTEN,
    tls_cert: Annotated[Path | None, FILE] = None,
    tls_key: Annotated[Path | None, FILE] = None,
    insecure: bool = False,
    allow_host: Annotated[list[str] | None, Parameter(metavar="NAME", json_list=False)] = None,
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
    options = Options(
        listen=listen,
        tls_cert=tls_cert,
        tls_key=tls_key,
        insecure=insecure,
        allowed_hosts=frozenset(map(_host_name, allow_host or ())),
        max_body_bytes=DEFAULT_BODY_BYTES if max_body is None else max_body,
        stop_with_parent=stop_with_parent,
        address=address,
        tls=True if tls or tls_ca else None,
        tls_ca=tls_ca,
        timeout_s=timeout,
    )
    _check(options)
    if not all(map(find_spec, _EXTRA)):
        raise CommandError("this command needs FastAPI, uvicorn and Jinja2: install tenure[web]")
    with suppress(KeyboardInterrupt):  # Until it serves, a signal raises this.
        from tenure._web import server

        server.serve(options)


def _host_name(text: str) -> str:
    with suppress(ValueError):
        if text.isascii() and split_address(text, default_port=0).host == text:
            return text.lower()
    raise usage_error(f"--allow-host {text!r} is not a host name; give no scheme, port or wildcard")


def _check(options: Options) -> None:
    try:
        host, _ = split_address(options.listen)
    except ValueError as error:
        raise usage_error(f"--listen {error}") from None
    if (options.tls_cert is None) != (options.tls_key is None):
        raise usage_error("give --tls-cert and --tls-key together")
    if not (options.tls_cert or options.insecure or is_loopback(host)):
        raise usage_error(
            f"listening on {options.listen} would carry tokens and jobs unencrypted; "
            "set --tls-cert and --tls-key, or pass --insecure to accept that"
        )
    if not 0 < options.timeout_s < math.inf:
        raise usage_error("--timeout must be above 0")
    if not options.max_body_bytes:
        raise usage_error("--max-body must be above 0")
