"""A worker inside an application's event loop."""

import asyncio
import contextlib
import threading

import pytest
import uvicorn
from fastapi import FastAPI

import tenure
from tenure import Ledger
from tests.waiting import PATIENCE, eventually, until


@pytest.fixture
def app(server):
    return tenure.Worker(server.address)


async def test_each_handler_fills_its_own_slots_and_no_more(app, client):
    gate, loops, threads = asyncio.Event(), [], []
    thread_gate = threading.Event()

    @app.handler("a", "g", concurrency=50)
    async def on_the_loop(msg):
        loops.append(asyncio.get_running_loop())
        await gate.wait()

    @app.handler("b", "g", concurrency=3)
    def in_threads(msg):
        threads.append(threading.current_thread())
        thread_gate.wait(PATIENCE)

    client.declare_stream("a", shards=3)
    client.publish_many("a", ["job"] * 300)
    client.publish_many("b", ["job"] * 20)
    async with app.running():
        await eventually(lambda: (len(loops), len(threads)) == (50, 3))
        await eventually(lambda: client.ledger("a", "g").inflight == 50)
        assert client.ledger("b", "g").inflight == 3
        gate.set()
        thread_gate.set()
        await eventually(lambda: (len(loops), len(threads)) == (300, 20))
    assert set(loops) == {asyncio.get_running_loop()}
    assert len(set(threads)) == 3
    assert client.ledger("a", "g") == Ledger(published=300, completed=300)


async def test_a_job_waits_in_no_busy_worker_while_another_is_idle(server, client):
    gate, began = asyncio.Event(), []

    def worker(name):
        async def slow(msg):
            began.append(name)
            await gate.wait()

        app = tenure.Worker(server.address)
        app.handler("jobs", "g", concurrency=2)(slow)
        return app

    client.publish_many("jobs", ["job"] * 4)
    async with worker("early").running():
        await eventually(lambda: len(began) == 2)
        async with worker("late").running():
            await eventually(lambda: len(began) == 4)
            gate.set()
    assert began == ["early", "early", "late", "late"]


@pytest.mark.parametrize("own_client", [False, True])
async def test_a_handler_that_has_settled_keeps_its_slot_until_it_returns(own_client, app, client):
    gate = asyncio.Event()

    @app.handler("jobs", "g")
    async def linger(msg):
        if own_client:
            client.complete_many([msg])
        else:
            await msg.complete()
        await gate.wait()

    client.publish_many("jobs", ["first", "second"])
    async with app.running():
        await eventually(lambda: client.ledger("jobs", "g").completed)
        [passed_over] = client.poll("jobs", "g")
        passed_over.release()
        gate.set()
        await eventually(lambda: client.ledger("jobs", "g").completed == 2)


async def test_leaving_releases_messages_whose_job_has_not_begun(app, client):
    began = []

    @app.handler("jobs", "g", concurrency=10)
    async def handle(msg):
        began.append(msg)

    running = app.running()
    await running.__aenter__()
    # From here on the loop is blocked, so the leases come and no job can begin.
    client.publish_many("jobs", ["job"] * 10)
    until(lambda: client.ledger("jobs", "g").inflight == 10)
    leaving = running.__aexit__(None, None, None)
    stopped = leaving.send(None)
    until(lambda: client.ledger("jobs", "g").ready == 10)
    await asyncio.wait([stopped])
    with pytest.raises(StopIteration):
        leaving.send(None)
    assert not began
    assert [msg.attempts for msg in client.poll("jobs", "g", limit=10)] == [1] * 10


async def test_a_job_that_outlasts_the_grace_period_is_cancelled_and_retried(server, client):
    app, events = tenure.Worker(server.address, grace=0.1), []

    @app.handler("jobs", "g")
    async def endless(msg):
        events.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("unwound")

    client.publish("jobs", "job")
    async with app.running():
        await eventually(lambda: events)
    assert events == ["began", "unwound"]
    assert [msg.attempts for msg in client.poll("jobs", "g")] == [2]


async def test_deleting_the_group_ends_the_block_with_an_error(app, client, caplog):
    app.handler("jobs", "g")(lambda msg: None)
    client.publish("jobs", "job")
    with pytest.raises(tenure.NotFound, match="deleted"):
        async with app.running():
            await eventually(lambda: client.ledger("jobs", "g").completed)
            client.delete_group("jobs", "g")
            await asyncio.Event().wait()
    assert "the worker has stopped" in caplog.text
    with pytest.raises(tenure.NotFound, match="deleted"):
        async with app.running():
            pytest.fail("the worker brought the group back")


async def test_a_conflict_is_raised_before_any_job_begins(app, client):
    began = []
    app.handler("a", "g")(began.append)
    app.handler("b", "g", lease=60)(began.append)
    client.publish("a", "job")
    client.declare_group("b", "g", lease=30)
    with pytest.raises(tenure.Conflict, match="lease"):
        async with app.running():
            pytest.fail("the worker started")
    assert not began


async def test_an_error_in_the_block_comes_out_unchanged(app):
    app.handler("jobs", "g")(lambda msg: None)
    with pytest.raises(TimeoutError, match="mine"):
        async with app.running():
            raise TimeoutError("mine")


async def test_a_fastapi_lifespan_runs_it_and_drains_it(app, client):
    began, gate = asyncio.Event(), asyncio.Event()

    @app.handler("jobs", "g")
    async def handle(msg):
        began.set()
        await gate.wait()

    @contextlib.asynccontextmanager
    async def lifespan(api):
        async with app.running():
            yield
            asyncio.get_running_loop().call_later(0.1, gate.set)

    web = uvicorn.Server(uvicorn.Config(FastAPI(lifespan=lifespan), port=0, log_config=None))
    serving = asyncio.create_task(web.serve())
    client.publish("jobs", "job")
    await eventually(lambda: web.started and began.is_set())
    web.should_exit = True
    await serving
    assert client.ledger("jobs", "g") == Ledger(published=1, completed=1)
