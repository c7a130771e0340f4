"""The Python client's driver. The benchmark has its own, so this lacks `flood` and `drain`."""

import asyncio
import itertools
import json
import sys
from base64 import b64decode, b64encode
from dataclasses import asdict
from datetime import UTC, datetime

import tenure

_TIMES = {"due_at_ms": "delay", "expires_at_ms": "expires"}


class Ops:
    def __init__(self, client):
        self.calls = {}
        self._client = client
        self._handles = {}
        self._numbers = itertools.count()

    async def publish(self, stream, record, **options):
        receipt = await self._client.publish(stream, **_record(record), **_keywords(options))
        return receipt._asdict()

    async def publish_many(self, stream, records, **options):
        items = [tenure.Outgoing(**_record(each)) for each in records]
        receipts = await self._client.publish_many(stream, items, **_keywords(options))
        return [each._asdict() for each in receipts]

    async def poll(self, stream, group, **options):
        return list(map(self._show, await self._client.poll(stream, group, **_keywords(options))))

    async def settle(self, message, verb, **options):
        await getattr(self._handles[message], verb)(*_keywords(options).values())

    async def complete_many(self, messages):
        lost = await self._client.complete_many([self._handles[each] for each in messages])
        return [each for each in messages if any(self._handles[each] is one for one in lost)]

    async def consume(self, stream, group, **options):
        consumer = self._client.consume(stream, group, **_keywords(options))
        return self._keep(await consumer.__aenter__())

    async def subscribe(self, stream, start):
        match start:
            case {"offsets": offsets}:
                start = {int(shard): offset for shard, offset in offsets.items()}
            case {"time_ms": time_ms}:
                start = _time(time_ms)
        return self._keep(await self._client.subscribe(stream, start=start).__aenter__())

    async def next(self, source):
        record = await anext(self._handles[source], None)
        return record and self._show(record)

    async def close(self, source):
        await self._handles[source].close()

    async def ledger(self, stream, group, **options):
        ledger = await self._client.ledger(stream, group, **_keywords(options))
        return {name: count for name, count in asdict(ledger).items() if isinstance(count, int)}

    async def cancel(self, target):
        if target in self.calls:
            self.calls[target].cancel()

    def _keep(self, thing):
        self._handles[number := next(self._numbers)] = thing
        return number

    def _show(self, record):
        shown = {
            name: getattr(record, name) for name in ("shard", "offset", "key", "id", "priority")
        }
        shown["payload"] = b64encode(record.payload).decode()
        shown["headers"] = dict(record.headers)
        shown["published_at_ms"] = round(record.published_at.timestamp() * 1000)
        if isinstance(record, tenure.Message):
            shown |= {"attempts": record.attempts, "handle": self._keep(record)}
        return shown


def _time(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, UTC)


def _keywords(fields):
    """Turn milliseconds into the client's seconds and datetimes."""
    keywords = {}
    for name, value in fields.items():
        if name in _TIMES:
            keywords[_TIMES[name]] = _time(value)
        elif name.endswith("_ms"):
            keywords[name.removesuffix("_ms").removesuffix("_in")] = value / 1000
        else:
            keywords[name] = value
    return keywords


def _record(record):
    return _keywords(record) | {"payload": b64decode(record["payload"])}


def _error(error):
    shown = {"kind": type(error).__name__, "message": str(error)}
    shown["state"] = getattr(error, "state", None)
    shown["results"] = [
        _error(each) if isinstance(each, Exception) else each._asdict()
        for each in getattr(error, "results", ())
    ]
    return shown


async def _serve(client):
    ops = Ops(client)

    def answer(task):
        del ops.calls[number := int(task.get_name())]
        if task.cancelled():
            outcome = {"error": {"kind": "Cancelled", "message": "cancelled"}}
        elif task.exception():
            outcome = {"error": _error(task.exception())}
        else:
            outcome = {"ok": task.result()}
        print(json.dumps({"call": number, **outcome}), flush=True)

    lines = asyncio.StreamReader(limit=2**30)
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with client:
        async for line in lines:
            call = json.loads(line)
            number, op = call.pop("call"), getattr(ops, call.pop("op"))
            ops.calls[number] = asyncio.create_task(op(**call), name=str(number))
            ops.calls[number].add_done_callback(answer)


if __name__ == "__main__":
    asyncio.run(_serve(tenure.AsyncClient(timeout=int(sys.argv[1]) / 1000)))
