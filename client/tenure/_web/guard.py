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

from tenure._web.capacity import Capacity, Share
from tenure._web.options import Options
from tenure._web.problems import Problem
from tenure_proto._addresses import split_address
from tenure_proto.refusals import quoted
from tenure_proto.v1.refusal_pb2 import Refusal

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_STATIC_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]
REPLY_HEADERS = [*_STATIC_HEADERS, (b"cache-control", b"no-store")]

Headers = Mapping[bytes, bytes]


class Guard:
    def __init__(self, app: ASGIApp, options: Options) -> None:
        self._app = app
        self._max_body_bytes = options.max_body_bytes
        self._capacity = Capacity(options.max_body_bytes)
        self._names = options.allowed_hosts | {split_address(options.listen).host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = _Exchange(scope, receive, send)
        try:
            await self._serve(scope, exchange)
        except Problem as problem:
            # Its traceback would keep the body in memory, which the capacity no longer counts.
            await exchange.refuse(problem.with_traceback(None))
        except asyncio.CancelledError:
            # Only a gateway that has run out of time to stop cancels a request.
            detail = "the gateway stopped before the request had finished"
            await exchange.refuse(Problem(Refusal.OUTCOME_UNKNOWN, detail))

    async def _serve(self, scope: Scope, exchange: "_Exchange") -> None:
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        _check_host(headers.get(b"host", b""), self._names)
        _check_site(method, path, headers)
        _check_media_type(method, path, headers)
        self._check_size(int(headers.get(b"content-length", 0)))
        with Share(self._capacity) as share:
            scope["share"] = share
            body = bytearray()
            while exchange.has_more_body:
                if (piece := await exchange.read()) is None:
                    return
                body += piece
                self._check_size(len(body))
                share.grow_body(len(body))
            exchange.replay(bytes(body))
            body.clear()
            await self._app(scope, exchange.receive, exchange.send)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            detail = f"the body is above the limit of {self._max_body_bytes:,} bytes"
            raise Problem(Refusal.TOO_LARGE, detail)


class _Exchange:
    """A request and its reply. The guard reads the body first, and the route then gets it whole."""

    __slots__ = ("_added", "_has_replied", "_receive", "_send", "_unread", "has_more_body")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.has_more_body = True
        self._receive = receive
        self._send = send
        self._added = _STATIC_HEADERS if scope["path"].startswith("/static/") else REPLY_HEADERS
        self._unread: list[Message] = []
        self._has_replied = False

    async def read(self) -> bytes | None:
        """Return the next piece of the body, or None if the caller has hung up."""
        message = await self._receive()
        self.has_more_body = message.get("more_body", False)
        return message.get("body")

    def replay(self, body: bytes) -> None:
        self._unread.append({"type": "http.request", "body": body})

    async def receive(self) -> Message:
        return self._unread.pop() if self._unread else await self._receive()

    async def send(self, message: Message) -> None:
        if not self._has_replied:
            self._has_replied = True
            message["headers"] = [*message.get("headers", ()), *self._added]
        await self._send(message)

    async def refuse(self, problem: Problem) -> None:
        """Answer at once, but close only after the body, or a reset could overtake the answer."""
        if self._has_replied:
            return
        reply = problem.response()
        headers = [*reply.raw_headers, (b"connection", b"close")]
        await self.send(
            {"type": "http.response.start", "status": reply.status_code, "headers": headers}
        )
        await self.send({"type": "http.response.body", "body": reply.body, "more_body": True})
        while self.has_more_body:
            await self.read()
        await self.send({"type": "http.response.body"})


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
