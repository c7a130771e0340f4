"""The callers of the HTTP rows. They write ready-made bytes, and so take little CPU."""

import asyncio
import json
import time
from collections.abc import Sequence

import httptools

from tenure_proto._serving import raise_open_files_limit
from tests.bench.child import Parent
from tests.bench.load import Load, TrialError
from tests.bench.systems.tenure_driver import GROUP

_WARM_UP_S = 0.5
_WAIT_S = 300


class Caller(asyncio.Protocol):
    """One connection, with one request in flight."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[bytes] | None = None

    def ask(self, request: bytes) -> asyncio.Future[bytes]:
        self._reply, self._body = asyncio.get_running_loop().create_future(), b""
        self._transport.write(request)
        return self._reply

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) == 200:
            self._reply.set_result(self._body)
        else:
            self._reply.set_exception(TrialError(f"the answer was {status}: {self._body!r}"))

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(TrialError("the server closed a connection"))


async def connect(port: int) -> Caller:
    return (await asyncio.get_running_loop().create_connection(Caller, "127.0.0.1", port))[1]


def post(path: str, content: object) -> bytes:
    body = json.dumps(content)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def one_record(stream: str) -> bytes:
    records = [{"text": "x" * Load().payload_bytes}]
    return post(f"/v1/streams/{stream}/records", {"records": records})


async def flood(parent: Parent, port: int, request: bytes, callers: int, seconds: float) -> None:
    """Tell how many were answered in the warm-up, and after the cue how many in `seconds`."""

    async def repeat(caller: Caller, until: float) -> int:
        count = 0
        while time.monotonic() < until:
            await caller.ask(request)
            count += 1
        return count

    connected = [await connect(port) for _ in range(callers)]
    for length_s in (min(_WARM_UP_S, seconds), seconds):
        until = time.monotonic() + length_s
        parent.tell(sum(await asyncio.gather(*(repeat(each, until) for each in connected))))
        await parent.cue()


async def time_each(port: int, request: bytes, seconds: float) -> list[float]:
    caller, until, times_s = await connect(port), time.monotonic() + seconds, []
    while (began := time.monotonic()) < until:
        await caller.ask(request)
        times_s.append(time.monotonic() - began)
    return times_s


async def poll_each(parent: Parent, port: int, streams: Sequence[str]) -> None:
    """Send a poll for each of `streams`. Tell when all are sent, and then what each was given."""
    raise_open_files_limit(2 * len(streams))
    # The leases outlast the row, so that no job comes back to a later round.
    options, path = {"wait": _WAIT_S, "lease": _WAIT_S}, f"/v1/streams/{{}}/groups/{GROUP}/poll"
    replies = [(await connect(port)).ask(post(path.format(each), options)) for each in streams]
    parent.tell()
    bodies = await asyncio.gather(*replies)
    parent.tell([[each["text"] for each in json.loads(body)["messages"]] for body in bodies])
    await parent.cue()
