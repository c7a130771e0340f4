"""JetStream through nats-py."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import nats
from nats.aio.client import Client
from nats.js import JetStreamContext

from tests.bench.load import Load, Pace
from tests.bench.systems.contract import Handler
from tests.bench.systems.streams import ON_THE_CLOCK, fill_window, for_each

CONSUMER = "workers"
_FETCHES_PER_WINDOW = 4
_RETRY_S = 0.5
_PATIENCE_S = 20


def pulls(load: Load) -> bool:
    """Pulling is the way to move many messages of a stream, and being pushed to get one soon."""
    return load.pace is Pace.FLOOD and load.streams == 1


async def count_messages(jetstream: JetStreamContext, streams: Sequence[str]) -> int:
    return sum(info.state.messages for info in await for_each(streams, jetstream.stream_info))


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
    streams: list[str]
    producer_url: str
    consumer_url: str

    @contextlib.asynccontextmanager
    async def producing(self) -> AsyncIterator[None]:
        async with connected(self.producer_url) as connection:
            self._jetstream = connection.jetstream(publish_async_max_pending=self.load.window)
            yield

    async def warm_up(self, payloads: Iterator[bytes]) -> None:
        await for_each(self.streams, lambda stream: self._publish_to(stream, next(payloads)))

    async def publish(self, payload: bytes) -> None:
        await self._publish_to(self.streams[0], payload)

    async def flood(self, payloads: Iterator[bytes]) -> None:
        if len(self.streams) > 1:
            publish = partial(self._jetstream.publish, timeout=_PATIENCE_S)
            await fill_window(self.streams, self.load.window, publish, payloads)
            return
        [stream] = self.streams
        confirmations: deque[asyncio.Future[object]] = deque()
        for payload in payloads:
            confirmations.append(await self._jetstream.publish_async(stream, payload))
            while confirmations and confirmations[0].done():
                confirmations.popleft().result()
        await asyncio.gather(*confirmations)

    async def is_empty(self) -> bool:
        try:
            return not await count_messages(self._jetstream, self.streams[-ON_THE_CLOCK:])
        except nats.errors.Error:
            return False  # After a fault, the servers may still be electing whoever answers this.

    async def consume(self, handle: Handler, attached: Callable[[], None]) -> None:
        async with connected(self.consumer_url) as connection:
            receive = self._pull if pulls(self.load) else self._be_pushed
            await receive(connection.jetstream(), handle, attached)

    async def _publish_to(self, stream: str, payload: bytes) -> None:
        while True:
            try:
                await self._jetstream.publish(stream, payload, timeout=2 * _RETRY_S)
                return
            except nats.errors.Error:
                await asyncio.sleep(_RETRY_S)

    async def _pull(
        self, jetstream: JetStreamContext, handle: Handler, attached: Callable[[], None]
    ) -> None:
        subscription = await jetstream.pull_subscribe_bind(CONSUMER, self.streams[0])
        attached()
        while True:
            with contextlib.suppress(TimeoutError):
                for message in await subscription.fetch(self.load.window // _FETCHES_PER_WINDOW):
                    handle(message.data)
                    await message.ack()

    async def _be_pushed(
        self, jetstream: JetStreamContext, handle: Handler, attached: Callable[[], None]
    ) -> None:
        async def subscribe(stream: str) -> JetStreamContext.PushSubscription:
            config = (await jetstream.consumer_info(stream, CONSUMER)).config
            return await jetstream.subscribe_bind(stream, config, CONSUMER)

        async def settle(subscription: JetStreamContext.PushSubscription) -> None:
            async for message in subscription.messages:
                handle(message.data)
                await message.ack()

        subscriptions = await for_each(self.streams, subscribe)
        attached()
        await asyncio.gather(*map(settle, subscriptions))
