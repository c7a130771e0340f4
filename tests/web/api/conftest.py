"""A gateway inside the test's own event loop, for what cannot be seen or timed from outside."""

import asyncio
import json

import pytest

from tenure._web import app
from tenure._web.gateway import Gateway
from tenure._web.options import Options


class Exchange:
    """One request, made as an ASGI server would. The reply waits until the test reads it."""

    def __init__(self, application, method, url, body):
        path, _, query = url.partition("?")
        scope = {
            "type": "http",
            "scheme": "http",
            "method": method,
            "path": path,
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "headers": [(b"host", b"localhost"), (b"content-type", b"application/json")],
            "client": ("127.0.0.1", 1),
        }
        self.hung_up = asyncio.Event()
        self.answered_in_time = False
        self._unread = [{"type": "http.request", "body": json.dumps(body).encode()}]
        self._sent = asyncio.Queue(2)
        self.task = asyncio.create_task(application(scope, self._receive, self._send))

    def is_blocked(self):
        return self._sent.full()

    async def status(self):
        return (await self._sent.get())["status"]

    async def chunk(self):
        return (await self._sent.get())["body"]

    async def reply(self):
        return await self.status(), json.loads(await self.chunk())

    async def _receive(self):
        if self._unread:
            return self._unread.pop()
        await self.hung_up.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        if not self.hung_up.is_set():
            self.answered_in_time = True
            await self._sent.put(message)


class Inside:
    def __init__(self, address):
        self.gateway = Gateway(Options(address=address))
        self._application = app.build(self.gateway)
        self.exchanges = []

    @property
    def core(self):
        with self.gateway.clients.borrow("") as client:
            return client._driver().core

    def request(self, method, url, body=None):
        self.exchanges.append(Exchange(self._application, method, url, body or {}))
        return self.exchanges[-1]


@pytest.fixture
async def inside(node):
    inside = Inside(node.address)
    yield inside
    for exchange in inside.exchanges:
        exchange.task.cancel()
    await asyncio.gather(*(each.task for each in inside.exchanges), return_exceptions=True)
    await inside.gateway.clients.close()
