"""The checks that a request passes before it reaches a route, and the headers of every reply.

An open cluster on localhost trusts whatever reaches it, and a browser lets any page send requests
there. Three checks keep such a page out:

- DNS rebinding gives the page's own host name the gateway's address, and with that the right to
  read replies. So the Host header must be an address, localhost, or a name that was allowed.
- A browser says in Sec-Fetch-Site or Origin which site a request is from. Another site may only
  link to the dashboard.
- A browser that sends neither still cannot send JSON or a PUT to another site unasked. So the API
  takes a POST only as JSON. The dashboard's forms carry a CSRF token instead.
"""

import asyncio
import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tenure._web.options import Options
from tenure._web.problems import Problem
from tenure_proto._addresses import split_address
from tenure_proto.refusals import quoted
from tenure_proto.v1.refusal_pb2 import Refusal

_BODY_TIMEOUT_S = 30.0
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_REPLY_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]
_NO_STORE = (b"cache-control", b"no-store")

Headers = Mapping[bytes, bytes]


class Guard:
    def __init__(self, app: ASGIApp, options: Options) -> None:
        self._app = app
        self._max_body_bytes = options.max_body_bytes
        self._names = options.allowed_hosts | {split_address(options.listen).host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        added = _REPLY_HEADERS if path.startswith("/static/") else [*_REPLY_HEADERS, _NO_STORE]

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            _check_host(headers.get(b"host", b""), self._names)
            _check_site(method, path, headers)
            _check_media_type(method, path, headers)
            body = await self._read_body(headers, receive)
        except Problem as problem:
            await problem.response()(scope, receive, reply)
            return
        if body is None:
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, reply)

    async def _read_body(self, headers: Headers, receive: Receive) -> bytes | None:
        """Return None if the caller hangs up first."""
        self._check_size(int(headers.get(b"content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                while (message := await receive())["type"] == "http.request":
                    body += message["body"]
                    self._check_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            detail = f"the body did not arrive within {_BODY_TIMEOUT_S:.0f} s"
            raise Problem(Refusal.INVALID_ARGUMENT, detail, HTTPStatus.REQUEST_TIMEOUT) from None
        return None

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            detail = f"the body is above the limit of {self._max_body_bytes:,} bytes"
            raise Problem(Refusal.TOO_LARGE, detail)


@lru_cache(maxsize=64)
def _check_host(header: bytes, names: frozenset[str]) -> None:
    text = header.decode("latin-1")
    try:
        host = split_address(text, default_port=0).host.lower()
        if host != "localhost" and host not in names:
            ipaddress.ip_address(host)
    except ValueError:
        detail = f"this gateway does not answer to {quoted(text)}; --allow-host adds a name"
        raise Problem(Refusal.PERMISSION_DENIED, detail) from None


def _check_site(method: str, path: str, headers: Headers) -> None:
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site is None:
        # The scheme is left out, since a balancer may have taken the TLS off.
        is_own = origin is None or origin.partition(b"://")[2] == headers[b"host"]
    else:
        is_own = site in (b"same-origin", b"none")
    is_link = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
    if not (is_own or (is_link and not path.startswith("/v1/"))):
        raise Problem(Refusal.PERMISSION_DENIED, "a page of another site may not use this gateway")


def _check_media_type(method: str, path: str, headers: Headers) -> None:
    if method in ("POST", "PUT", "PATCH") and path.startswith("/v1/"):
        media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if media_type != b"application/json":
            detail = "send the header Content-Type: application/json, even with no body"
            raise Problem(Refusal.INVALID_ARGUMENT, detail, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
