"""What only the async client meets: cancellation, and event loops."""

import asyncio
import gc
import time

import pytest

import tenure
from tenure import Ledger
from tests.waiting import eventually


@pytest.fixture
async def client(server):
    async with tenure.AsyncClient(server.address) as client:
        yield client


async def test_concurrent_publishes_are_stored_in_the_order_given(client):
    calls = [client.publish("s", str(n)) for n in range(3000)]
    calls.insert(1500, client.publish_many("s", ["many"]))
    receipts = await asyncio.gather(*calls)
    receipts[1500] = receipts[1500][0]
    assert [receipt.offset for receipt in receipts] == list(range(3001))


async def test_a_cancelled_publish_disturbs_no_other(client):
    await client.publish("s", "a")
    tasks = [asyncio.create_task(client.publish("s", text)) for text in "bcd"]
    await asyncio.sleep(0)
    tasks[1].cancel()
    assert [(await task).offset for task in tasks[::2]] == [1, 2]


@pytest.mark.parametrize("shards", [1, 3])
async def test_a_poll_cancelled_at_any_moment_strands_no_job(client, shards):
    await client.declare_stream("s", shards=shards)
    for turns in range(40):
        polling = asyncio.create_task(client.poll("s", "g", wait=3600))
        publishing = asyncio.create_task(client.publish("s", "job"))
        if turns >= 20:
            await publishing
        for _ in range(turns % 20):
            await asyncio.sleep(0)
        cancelled = polling.cancel()
        [message] = await (client.poll("s", "g", wait=10) if cancelled else polling)
        assert message.attempts == 1
        await message.complete()
        await publishing


@pytest.mark.parametrize("call", ["consume", "subscribe"])
async def test_a_cancelled_wait_for_a_message_leaves_nothing_and_loses_nothing(client, call):
    feed = client.consume("s", "g") if call == "consume" else client.subscribe("s")
    async with feed as items:
        staying, *leaving = [asyncio.create_task(anext(items)) for _ in range(4)]
        await eventually(lambda: len(items._feed._waiters) == 4)
        for task in leaving:
            task.cancel()
        await asyncio.wait(leaving)
        assert len(items._feed._waiters) == 1
        await client.publish("s", "job")
        assert (await staying).text == "job"


async def test_each_request_times_out_by_its_own_deadline(server, relay):
    between = relay(server.address)
    async with tenure.AsyncClient(between.address) as client:
        await client.publish("s", "x")
        between.go_silent()
        sent = []
        for timeout in (3600, 0.2, 0.1):
            sent.append(asyncio.create_task(client.publish("s", "x", timeout=timeout)))
            await asyncio.sleep(0)
            await eventually(
                lambda: not client._driver().core.publisher.streams["s"].unsent_bytes()
            )
        patient, *hasty = sent
        await eventually(lambda: all(task.done() for task in hasty))
        assert [type(task.exception()) for task in hasty] == [tenure.OutcomeUnknown] * 2
        between.cut()
        assert (await patient).offset == 1


async def test_a_cancelled_settlement_is_still_made(client):
    await client.publish("s", "job")
    [message] = await client.poll("s", "g")
    completing = asyncio.create_task(message.complete())
    await asyncio.sleep(0)
    completing.cancel()
    await client.close()
    assert await client.ledger("s", "g") == Ledger(1, completed=1)


async def test_a_blocked_event_loop_is_not_taken_for_a_silent_node(client, logged):
    async with client.consume("s", "g") as messages:
        publishing = asyncio.create_task(client.publish("s", "job"))
        await anext(messages)
        time.sleep(3.2)
        await publishing
        await client.publish("s", "job")
    assert not logged("lost")


async def test_a_message_settled_on_another_loop_frees_its_slot(client):
    await client.publish_many("s", ["a", "b"])
    async with client.consume("s", "g", prefetch=1) as messages:
        await asyncio.to_thread(asyncio.run, (await anext(messages)).complete())
        assert (await anext(messages)).text == "b"


async def test_no_task_outlives_a_client_that_is_closed_or_dropped(server):
    before = asyncio.all_tasks()
    async with tenure.AsyncClient(server.address) as client:
        await client.publish("s", "x")
    await tenure.AsyncClient(server.address).publish("s", "x")
    gc.collect()
    assert await eventually(lambda: asyncio.all_tasks() == before)


def test_one_client_serves_successive_and_concurrent_loops(server, meanwhile):
    client = tenure.AsyncClient(server.address)

    async def publish():
        return [await client.publish("s", "job") for _ in range(20)]

    runs = [meanwhile(asyncio.run, publish()) for _ in range(3)]
    assert sorted(receipt.offset for run in runs for receipt in run.result()) == list(range(60))
    [message] = asyncio.run(client.poll("s", "g"))
    asyncio.run(message.complete(confirm=False))
    assert asyncio.run(client.ledger("s", "g")) == Ledger(60, ready=59, completed=1)


def test_a_loop_that_ends_leaves_grpc_nothing_to_complain_of(server, caplog):
    client = tenure.AsyncClient(server.address)
    for _ in range(20):
        asyncio.run(client.publish("s", "x"))
    assert "Event loop is closed" not in caplog.text
