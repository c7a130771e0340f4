"""Tenure through its public client."""

import asyncio
import contextlib
import itertools
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field

import tenure
from tests.bench.load import Load, TrialError
from tests.bench.payloads import number_of
from tests.bench.systems.contract import Handler
from tests.bench.systems.streams import ON_THE_CLOCK, for_each

GROUP = "workers"
BATCHES_PER_WINDOW = 8


async def count_unfinished(client: tenure.AsyncClient, streams: Sequence[str]) -> int:
    ledgers = await for_each(streams, lambda stream: client.ledger(stream, GROUP))
    return sum(ledger.published - ledger.completed for ledger in ledgers)


@dataclass
class TenureDriver:
    load: Load
    leader: str
    address: str
    streams: list[str]
    next_stage: list[str] = field(default_factory=list)
    """The stream that records are handed on to, if there is one."""

    @contextlib.asynccontextmanager
    async def producing(self) -> AsyncIterator[None]:
        async with tenure.AsyncClient(self.address) as self._client:
            yield

    async def warm_up(self, payloads: Iterator[bytes]) -> None:
        await for_each(self.streams, lambda stream: self._client.publish(stream, next(payloads)))

    async def publish(self, payload: bytes) -> None:
        await self._client.publish(self.streams[0], payload)

    async def flood(self, payloads: Iterator[bytes]) -> None:
        if self.load.publish_many:
            senders = [self._send_batches(payloads) for _ in range(BATCHES_PER_WINDOW)]
        else:
            streams = itertools.islice(itertools.cycle(self.streams), self.load.window)
            senders = [self._send_singly(stream, payloads) for stream in streams]
        await asyncio.gather(*senders)

    async def is_empty(self) -> bool:
        return not await count_unfinished(
            self._client, self.streams[-ON_THE_CLOCK:] + self.next_stage
        )

    async def consume(self, handle: Handler, attached: Callable[[], None]) -> None:
        if self.load.keys:
            handle = _in_key_order(handle, self.load.keys)
        if self.load.worker:
            await self._work(handle, attached)
            return
        streams = self.next_stage or self.streams * self.load.consumers
        # One consumer gets the window. Many get the default prefetch, as they would in life.
        options = {"prefetch": self.load.window} if len(streams) == 1 else {}
        async with tenure.AsyncClient(self.address) as client:
            consumers = [client.consume(stream, GROUP, **options) for stream in streams]
            # Closing the client closes them all at once.
            await for_each(consumers, lambda consumer: consumer.__aenter__())
            work = [self._settle(consumer, handle) for consumer in consumers]
            if self.next_stage:
                first = await client.consume(self.streams[0], GROUP, **options).__aenter__()
                work.append(self._hand_on(first))
            attached()
            await asyncio.gather(*work)

    async def _send_singly(self, stream: str, payloads: Iterator[bytes]) -> None:
        publish, keys = self._client.publish, self.load.keys
        if keys:
            for payload in payloads:
                await publish(stream, payload, key=str(number_of(payload) % keys))
        elif levels := self.load.priorities:
            for payload in payloads:
                await publish(stream, payload, priority=_scattered(number_of(payload)) % levels)
        elif self.load.ids:
            for payload in payloads:
                await publish(stream, payload, id=scattered_id(number_of(payload)))
        else:
            for payload in payloads:
                await publish(stream, payload)

    async def _send_batches(self, payloads: Iterator[bytes]) -> None:
        while batch := list(itertools.islice(payloads, self.load.window // BATCHES_PER_WINDOW)):
            await self._client.publish_many(self.streams[0], batch)

    async def _settle(self, messages: AsyncIterator[tenure.Message], handle: Handler) -> None:
        retry_every = self.load.retry_every
        async for message in messages:
            if retry_every and message.offset % retry_every == 0 and message.attempts == 1:
                await message.retry(confirm=False)
            else:
                handle(message.payload)
                await message.complete(confirm=False)

    async def _hand_on(self, messages: AsyncIterator[tenure.Message]) -> None:
        [stream] = self.next_stage
        async for message in messages:
            await message.complete(publish={stream: [message.payload]}, confirm=False)

    async def _work(self, handle: Handler, attached: Callable[[], None]) -> None:
        app = tenure.Worker(self.address)

        @app.handler(self.streams[0], group=GROUP, concurrency=self.load.window)
        async def job(message: tenure.Message) -> None:
            handle(message.payload)

        async with app.running():
            attached()
            await asyncio.Event().wait()


def scattered_id(number: int) -> str:
    """Unique, and in no order, as UUIDs are. Ids that ascend would flatter an index."""
    return f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"


def _scattered(number: int) -> int:
    return zlib.crc32(number.to_bytes(8))


def _in_key_order(handle: Handler, keys: int) -> Handler:
    latest = [-1] * keys

    def checked(payload: bytes) -> None:
        number = number_of(payload)
        if number < latest[number % keys]:
            raise TrialError(f"message {number:,} arrived after a later one of its key")
        latest[number % keys] = number
        handle(payload)

    return checked
