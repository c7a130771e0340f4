"""JetStream through nats-py."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass

import nats
from nats.aio.client import Client
from nats.js import JetStreamContext

from tests.bench.load import Load, Pace
from tests.bench.systems.contract import Handler

CONSUMER = "workers"
_FETCHES_PER_WINDOW = 4
_RETRY_S = 0.5


@contextlib.asynccontextmanager
async def connected(url: str) -> AsyncIterator[Client]:
    async def unlogged(error: Exception) -> None:
        """Whatever matters also fails a call, or shows as a message that never arrives."""

    # A client that moved would no longer be where the trial put it.
    connection = await nats.connect(
        url,
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0,
        error_cb=unlogged,
    )
    try:
        yield connection
    finally:
        await connection.close()


@dataclass
class NatsDriver:
    load: Load
    leader: str
    stream: str
    producer_url: str
    consumer_url: str

    @contextlib.asynccontextmanager
    async def producing(self) -> AsyncIterator[None]:
        async with connected(self.producer_url) as connection:
            self._jetstream = connection.jetstream(publish_async_max_pending=self.load.window)
            yield

    async def warm_up(self, payloads: Iterator[bytes]) -> None:
        await self.publish(next(payloads))

    async def publish(self, payload: bytes) -> None:
        while True:
            try:
                await self._jetstream.publish(self.stream, payload, timeout=2 * _RETRY_S)
                return
            except nats.errors.Error:
                await asyncio.sleep(_RETRY_S)

    async def flood(self, payloads: Iterator[bytes]) -> None:
        confirmations: deque[asyncio.Future[object]] = deque()
        for payload in payloads:
            confirmations.append(await self._jetstream.publish_async(self.stream, payload))
            while confirmations and confirmations[0].done():
                confirmations.popleft().result()
        await asyncio.gather(*confirmations)

    async def is_empty(self) -> bool:
        try:
            return not (await self._jetstream.stream_info(self.stream)).state.messages
        except nats.errors.Error:
            return False  # After a fault, the servers may still be electing whoever answers this.

    async def consume(self, handle: Handler, attached: Callable[[], None]) -> None:
        async with connected(self.consumer_url) as connection:
            # Pulling is the way to move many messages, and being pushed the way to get one soon.
            receive = self._pull if self.load.pace is Pace.FLOOD else self._be_pushed
            await receive(connection.jetstream(), handle, attached)

    async def _pull(
        self, jetstream: JetStreamContext, handle: Handler, attached: Callable[[], None]
    ) -> None:
        subscription = await jetstream.pull_subscribe_bind(CONSUMER, self.stream)
        attached()
        while True:
            with contextlib.suppress(TimeoutError):
                for message in await subscription.fetch(self.load.window // _FETCHES_PER_WINDOW):
                    handle(message.data)
                    await message.ack()

    async def _be_pushed(
        self, jetstream: JetStreamContext, handle: Handler, attached: Callable[[], None]
    ) -> None:
        config = (await jetstream.consumer_info(self.stream, CONSUMER)).config
        subscription = await jetstream.subscribe_bind(self.stream, config, CONSUMER)
        attached()
        async for message in subscription.messages:
            handle(message.data)
            await message.ack()
