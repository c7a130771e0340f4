"""One HTTP/1.1 connection: uvicorn's protocol, with the bounds that it lacks.

uvicorn buffers a head of any size, queues any number of pipelined requests, and waits without end
for a caller who has gone quiet. Here a connection carries one request at a time, and the server
calls `check_timeouts` on each at intervals, which costs less than a timer for every request.

Closing a socket that has unread input resets it, and the caller may lose the reply. So after a
refusal the connection lingers: it discards its input until the caller closes, or time is up.
"""

import asyncio
import time
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tenure._web import bounds
from tenure._web.capacity import max_connections
from tenure._web.guard import REPLY_HEADERS
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal


class Connection(HttpToolsProtocol):
    _head_bytes = 0
    """Bytes read since the last complete head or piece of a body, so trailers count too."""
    _is_surplus = False
    """It was opened past the limit on connections, so its request is refused."""
    _is_closing = False
    _discards_input = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._waiting_since = time.monotonic()
        surplus = len(self.connections) - max_connections()
        self._is_surplus = self._is_closing = surplus > 0
        if surplus > max_connections() // 8:  # Even refusals take a file each.
            transport.abort()

    def data_received(self, data: bytes) -> None:
        while data and not self._discards_input:
            room = bounds.MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
                self._check_head()
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + piece[upgrade.args[0] :] + data
            except Problem as problem:
                self._refuse(problem)
            except httptools.HttpParserError as error:
                # The parser wraps what its callbacks raise.
                cause = error.__context__
                self._refuse(cause if isinstance(cause, Problem) else _malformed())

    def on_message_begin(self) -> None:
        if self._is_surplus:
            raise Problem(Refusal.BUSY, f"this gateway has {max_connections():,} connections")
        if self._is_answering():
            raise Problem(Refusal.BUSY, "requests may not be pipelined")
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes, self._waiting_since = 0, time.monotonic()
        self._check_head()
        if not self.parser.should_upgrade():
            super().on_headers_complete()
        elif self.parser.get_method() == b"CONNECT":
            raise _malformed()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._waiting_since = time.monotonic()
        if self._discards_input:
            self.transport.close()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        self._waiting_since = time.monotonic()
        super().pause_writing()

    def shutdown(self) -> None:
        self._is_closing, self._waiting_since = True, time.monotonic()
        super().shutdown()

    def check_timeouts(self, now: float) -> None:
        """End the connection if it has waited too long for its caller to send or to read."""
        is_answering = self._is_answering()
        awaits_body = is_answering and self.cycle.more_body
        if is_answering and not (awaits_body or self.flow.write_paused):
            return
        timeout_s = bounds.BODY_TIMEOUT_S if awaits_body else bounds.IDLE_TIMEOUT_S
        if self._is_closing:
            timeout_s = bounds.CLOSING_TIMEOUT_S
        if now < self._waiting_since + timeout_s:
            return
        has_begun = not self.cycle.response_started if is_answering else self._head_bytes > 0
        if has_begun and not (self._discards_input or self.flow.write_paused):
            detail = f"the request did not arrive within {timeout_s:g} s"
            self._refuse(Problem(Refusal.INVALID_ARGUMENT, detail, HTTPStatus.REQUEST_TIMEOUT))
        else:
            self.transport.abort()

    def _is_answering(self) -> bool:
        cycle = self.cycle
        return cycle is not None and not (cycle.response_complete or cycle.disconnected)

    def _check_head(self) -> None:
        is_long = self._head_bytes >= bounds.MAX_HEAD_BYTES
        if is_long or len(self.headers or ()) > bounds.MAX_HEADERS:
            raise Problem(
                Refusal.TOO_LARGE,
                f"a request's URL and headers may have {bounds.MAX_HEAD_BYTES:,} bytes, "
                f"in {bounds.MAX_HEADERS} headers",
                HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
            )

    def _decline_upgrade(self) -> bytes:
        """Return the head without its Upgrade header, to be parsed again.

        `curl --http2` sends one. The parser takes all that follows for the new protocol, and so
        would lose the body.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        headers = [header for header in self.headers if header[0] != b"upgrade"]
        return b"%s %s HTTP/%s\r\n%s" % (method, self.url, version, _encode(headers))

    def _refuse(self, problem: Problem) -> None:
        self._discards_input = True
        if self._is_answering():
            if self.cycle.response_started or not self.cycle.more_body:
                # Finish the reply under way, and close. The caller repeats its later requests.
                self.cycle.keep_alive = False
                return
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self._is_closing, self._waiting_since = True, time.monotonic()
        if not self.transport.is_closing():
            reply = problem.response()
            headers = [*reply.raw_headers, *REPLY_HEADERS, (b"connection", b"close")]
            self.transport.write(STATUS_LINE[problem.status] + _encode(headers) + reply.body)
            self.flow.resume_reading()


def _malformed() -> Problem:
    return Problem(Refusal.INVALID_ARGUMENT, "the request is not valid HTTP/1.1")


def _encode(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%s:%s\r\n" % header for header in headers) + b"\r\n"
