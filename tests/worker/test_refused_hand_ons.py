"""A job whose hand-on is refused is completed without it only if its handler has seen the error."""

import warnings

import pytest

import tenure
from tenure import Ledger
from tests.waiting import eventually
from tests.worker import scripted


@pytest.fixture
def server(start_server):
    return start_server(frozen=True, shards=1)


@pytest.fixture(autouse=True)
def full_stream(client):
    client.declare_stream("next", max_bytes=10_000)
    client.declare_group("next", "g")
    client.publish("next", b"x" * 9500)


@pytest.mark.parametrize("kind", ["async", "threads", "processes"])
async def test_the_error_retries_the_job_unless_the_handler_catches_it(server, client, kind):
    app = tenure.Worker(server.address)
    function = scripted.awaiting if kind == "async" else scripted.plain
    app.handler("jobs", "g", processes=kind == "processes", backoff=60)(function)
    raising, catching = client.publish_many("jobs", ["hand on", "hand on, or else return"])
    async with app.running():
        await eventually(lambda: client.ledger("jobs", "g") == Ledger(2, delayed=1, completed=1))
        assert client.locate("jobs", "g", *raising[:2]).reason.startswith("StreamFull")
        assert client.result("jobs", "g", catching) is None
        client.purge("next", "g")
        server.advance(60)
        await eventually(lambda: client.ledger("jobs", "g").completed == 2)
    assert [job.text.strip() for job in client.peek("next", "g")] == ["from 0"]


@pytest.mark.parametrize("confirm", [True, False], ids=["not awaited", "unconfirmed"])
async def test_a_refusal_that_the_handler_never_sees_leaves_the_job_to_run_again(
    server, client, confirm
):
    app, returned = tenure.Worker(server.address), []

    @app.handler("jobs", "g")
    async def handler(message):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            message.complete(publish={"next": [b"y" * 1000]}, confirm=confirm)
        if message.attempts == 1:
            await message.extend(30)  # It is answered after the refusal.
        returned.append(message.attempts)

    client.publish("jobs", "x")
    async with app.running():
        await eventually(lambda: returned)
    assert client.ledger("jobs", "g") == Ledger(published=1, inflight=1)
    client.purge("next", "g")
    server.advance(30)
    async with app.running():
        await eventually(lambda: returned == [1, 2])
    assert client.ledger("jobs", "g") == Ledger(published=1, completed=1)
    assert client.ledger("next", "g").ready == 1
