"""The bound on publishes that wait to be sent."""

import asyncio
import gc
import math
import time
import tracemalloc
from contextlib import suppress

import pytest

import tenure
from tenure._core.net import session
from tenure._core.publish import unsent
from tenure_proto.units import KIB, MIB
from tests.waiting import eventually

PAYLOAD = bytes(64 * KIB)


@pytest.fixture(params=["no route", "no answers"])
async def stalled(request, server, relay, monkeypatch):
    """A client with room for 4 MiB whose publishes to "s" wait, and a way to let them through."""
    monkeypatch.setattr(unsent, "STALL_S", 0.3)
    between = relay(server.address)
    async with tenure.AsyncClient(between.address, max_unsent_bytes=4 * MIB) as client:
        await (client.status() if request.param == "no route" else client.publish("s", "x"))
        between.go_silent()
        if request.param == "no answers":
            # Fill the session's window, so that nothing more counts as sent.
            for _ in range(session._MAX_UNANSWERED):
                with pytest.raises(tenure.OutcomeUnknown):
                    await client.publish("s", "x", timeout=0.1)
        yield client, between.cut


async def start(client, count, stream="s"):
    tasks = [asyncio.create_task(client.publish(stream, PAYLOAD)) for _ in range(count)]
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    return tasks


async def test_past_the_bound_a_publish_to_a_stalled_stream_is_refused_and_others_are_stored(
    stalled,
):
    client, let_through = stalled
    tasks = await start(client, 100)
    await eventually(tasks[-1].done)
    tasks += await start(client, 3)
    refused = [task for task in tasks if task.done()]
    assert refused == tasks[64:]
    assert all("max_unsent_bytes" in str(task.exception()) for task in refused)
    if not client._driver().core.links:
        with pytest.raises(tenure.Unavailable, match="2 of 2") as raised:
            await client.publish_many("s", ["x", tenure.Outgoing("x", delay=math.nan)])
        assert list(map(type, raised.value.results)) == [tenure.Unavailable, tenure.InvalidArgument]
    other_stream = await start(client, 4, "other")
    let_through()
    await asyncio.gather(*tasks[:64], *other_stream)
    await client.publish("s", PAYLOAD)
    assert len([r async for r in client.replay("s") if r.payload == PAYLOAD]) == 65


@pytest.mark.parametrize("blocked_s", [0, 1.2], ids=["at once", "with the loop blocked"])
async def test_a_burst_past_the_bound_is_stored_in_order(server, monkeypatch, blocked_s):
    monkeypatch.setattr(unsent, "STALL_S", 1)
    async with tenure.AsyncClient(server.address, max_unsent_bytes=MIB) as client:
        await client.publish("s", "x")
        tasks = await start(client, 200)
        time.sleep(blocked_s)
        tasks += await start(client, 100)
        receipts = await asyncio.gather(*tasks)
    assert [receipt.offset for receipt in receipts] == list(range(1, 301))


async def test_a_slow_shard_has_not_stalled_even_for_a_stream_that_waits_behind_another(
    start_server, relay, monkeypatch
):
    monkeypatch.setattr(unsent, "STALL_S", 1)
    between, payload = relay(start_server(shards=1).address), bytes(MIB)
    async with tenure.AsyncClient(between.address, max_unsent_bytes=MIB) as client:
        for stream in ("first", "second"):
            await client.publish(stream, "x")
        between.delay_s = 0.1
        streams = ["first"] * 40 + ["second"] * 4
        receipts = await asyncio.gather(*(client.publish(each, payload) for each in streams))
    assert [receipt.offset for receipt in receipts] == [*range(1, 41), *range(1, 5)]


async def test_one_call_may_be_larger_than_the_bound(server):
    async with tenure.AsyncClient(server.address, max_unsent_bytes=1) as client:
        for _ in range(2):
            assert len(await client.publish_many("s", [PAYLOAD] * 100)) == 100


@pytest.mark.parametrize("outage", ["no route", "no link"])
async def test_cancelled_publishes_do_not_pile_up_in_an_outage(server, outage):
    async with tenure.AsyncClient(server.address, timeout=math.inf) as client:
        if outage == "no link":
            await client.publish("s", "x")
        server.__exit__()
        links = client._driver().core.links.values()
        await eventually(lambda: not any(link.open for link in links))
        tracemalloc.start()
        try:
            for _ in range(100):
                for call in (
                    client.publish("s", bytes(MIB)),
                    client.publish_many("s", [bytes(16 * KIB) for _ in range(64)]),
                ):
                    task = asyncio.create_task(call)
                    await asyncio.sleep(0)
                    task.cancel()
                    with suppress(asyncio.CancelledError):
                        await task
            gc.collect()
            held_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        await client.close(timeout=0)
    assert held_bytes < 24 * MIB
