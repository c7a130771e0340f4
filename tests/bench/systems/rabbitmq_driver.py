"""A quorum queue through aio-pika.

It uses the channel beneath aio-pika's own, which saves building objects for each message.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass

import aio_pika
from aiormq.abc import AbstractChannel, DeliveredMessage
from pamqp.commands import Basic

from tests.bench.load import Load, Pace
from tests.bench.systems.contract import Handler
from tests.bench.systems.streams import ON_THE_CLOCK, fill_window, for_each

_ACKS_PER_WINDOW = 10
_PERSISTENT = Basic.Properties(delivery_mode=2, message_id="-")
"""Given no id, the client would make a UUID for each message."""

# It logs every refused connection while the nodes start.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)


@contextlib.asynccontextmanager
async def connected(url: str) -> AsyncIterator[AbstractChannel]:
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel(publisher_confirms=True)
        yield await channel.get_underlay_channel()


async def ready_messages(channel: AbstractChannel, queues: Sequence[str]) -> int:
    return sum([(await channel.queue_declare(each, passive=True)).message_count for each in queues])


@dataclass
class RabbitDriver:
    load: Load
    leader: str
    queues: list[str]
    url: str

    @contextlib.asynccontextmanager
    async def producing(self) -> AsyncIterator[None]:
        async with connected(self.url) as self._channel:
            yield

    async def warm_up(self, payloads: Iterator[bytes]) -> None:
        await for_each(self.queues, lambda queue: self._publish_to(queue, next(payloads)))

    async def publish(self, payload: bytes) -> None:
        await self._publish_to(self.queues[0], payload)

    async def flood(self, payloads: Iterator[bytes]) -> None:
        await fill_window(self.queues, self.load.window, self._publish_to, payloads)

    async def is_empty(self) -> bool:
        # AMQP cannot count the unacknowledged, so RabbitMQ's last acks are off the clock.
        return not await ready_messages(self._channel, self.queues[-ON_THE_CLOCK:])

    async def consume(self, handle: Handler, attached: Callable[[], None]) -> None:
        flooded = self.load.pace is Pace.FLOOD
        async with connected(self.url) as channel:
            acks = _Acks(channel, self.load.window // _ACKS_PER_WINDOW if flooded else 1)

            async def on_message(message: DeliveredMessage) -> None:
                handle(message.body)
                await acks.add(message.delivery.delivery_tag)

            await channel.basic_qos(prefetch_count=self.load.window)
            consumers = [await channel.basic_consume(queue, on_message) for queue in self.queues]
            attached()
            try:
                await asyncio.Event().wait()
            finally:
                await acks.send()
                # An ack gets no reply, and closing at once could overtake it.
                for consumer in consumers:
                    await channel.basic_cancel(consumer.consumer_tag)

    async def _publish_to(self, queue: str, payload: bytes) -> None:
        # The node repeats an unconfirmed message to the next leader by itself.
        await self._channel.basic_publish(
            payload, routing_key=queue, properties=_PERSISTENT, wait=False
        )


class _Acks:
    """Acknowledges many deliveries at once."""

    def __init__(self, channel: AbstractChannel, every: int) -> None:
        self._channel = channel
        self._every = every
        self._handled = self._acknowledged = 0

    async def add(self, tag: int) -> None:
        self._handled = tag
        if tag >= self._acknowledged + self._every:
            await self.send()

    async def send(self) -> None:
        if self._handled > self._acknowledged:
            self._acknowledged = self._handled
            await self._channel.basic_ack(self._handled, multiple=True, wait=False)
