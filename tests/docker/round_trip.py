"""A client for the host or a container: it completes one job on each shard of a new stream."""

import asyncio
import secrets
import sys

import tenure
from tenure_proto.routing import route


async def main(address: str) -> None:
    async with tenure.AsyncClient(address) as client:
        stream = await client.declare_stream(f"round-trip-{secrets.token_hex(4)}", shards=3)
        keys = {route(str(number), "", stream.shard_ids): str(number) for number in range(100)}
        for key in keys.values():
            await client.publish(stream.name, "a job", key=key)
        for _ in keys:
            [message] = await client.poll(stream.name, "workers", wait=30)
            await message.complete()
        ledger = await client.ledger(stream.name, "workers")
        await client.delete_stream(stream.name)
    print(f"{ledger.published} published, {ledger.completed} completed")


asyncio.run(main(sys.argv[1]))
