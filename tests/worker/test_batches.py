"""Handlers that take a list of messages."""

import math
import threading

import pytest

import tenure
from tenure import Ledger
from tests.waiting import eventually
from tests.worker import batched
from tests.worker.test_handlers import reasons, reports, worker

KINDS = pytest.mark.parametrize("kind", ["async", "threads", "processes"])


@pytest.fixture
def client(tenure_server):
    with tenure.Client() as client:
        yield client


@KINDS
def test_batches_are_full_until_the_last(kind, tenure_server, client):
    client.publish_many("jobs", [str(number) for number in range(25)])
    tenure_server.drain(worker(kind, batched, batch=10, linger=3600))
    batches = reports(client)
    assert [len(batch) for batch in batches] == [10, 10, 5]
    assert [text for batch in batches for text in batch] == list(map(str, range(25)))
    assert client.ledger("jobs", "g") == Ledger(published=25, completed=25)


@KINDS
@pytest.mark.parametrize(
    ("last", "ledger", "reason"),
    [
        ("fine", Ledger(4, completed=3, dead=1), None),
        ("raise", Ledger(4, completed=1, dead=1, delayed=2), None),
        ("give up", Ledger(4, completed=1, dead=3), "all of them"),
    ],
)
def test_the_outcome_is_for_those_left_unsettled(kind, last, ledger, reason, tenure_server, client):
    client.publish_many("jobs", ["complete", "fail", "fine", last])
    tenure_server.drain(worker(kind, batched, batch=4, linger=60))
    assert client.ledger("jobs", "g") == ledger
    assert reasons(client) == ["by hand", *[reason] * (ledger.dead - 1)]


@KINDS
def test_the_time_limit_is_for_the_whole_batch(kind, tenure_server, client, monkeypatch):
    monkeypatch.setattr(batched, "unstick", threading.Event())
    client.publish_many("jobs", ["fine", "fine", "hang"])
    try:
        tenure_server.drain(worker(kind, batched, batch=3, timeout=0.3, max_attempts=1))
    finally:
        batched.unstick.set()
    assert reasons(client) == ["timed out after 0.3 s"] * 3


async def test_a_suspected_poison_message_does_not_linger(tenure_server, client):
    app, batches = tenure.Worker(), []
    app.handler("jobs", "g", batch=9, linger=3600)(lambda messages: batches.append(len(messages)))
    client.declare_group("jobs", "g", max_attempts=2)
    client.publish_many("jobs", ["x"] * 3)
    assert len(client.poll("jobs", "g", limit=3)) == 3
    tenure_server.advance(31)
    async with app.running():
        await eventually(lambda: client.ledger("jobs", "g").completed == 3)
    assert batches == [1, 1, 1]


def test_a_failed_batch_is_logged_once_and_comes_back_together(tenure_server, client, caplog):
    client.publish_many("jobs", ["fine"] * 4 + ["raise"])
    tenure_server.drain(worker("threads", batched, batch=5, linger=60))
    [line] = [each for each in caplog.messages if "failed with" in each]
    assert "offset 0, attempt 1, and 4 more" in line
    assert len({job.deadline for job in client.peek("jobs", "g", "delayed")}) == 1


async def test_a_batch_lingers_until_it_is_full_and_is_given_back_at_a_stop(client):
    app, batches = tenure.Worker(), []
    app.handler("jobs", "g", batch=3, linger=3600)(lambda messages: batches.append(len(messages)))
    async with app.running():
        for held in (1, 2):
            client.publish("jobs", "x")
            await eventually(lambda held=held: client.ledger("jobs", "g").inflight == held)
        client.publish_many("jobs", ["x", "x"])
        await eventually(lambda: client.ledger("jobs", "g") == Ledger(4, inflight=1, completed=3))
    assert batches == [3]
    assert [message.attempts for message in client.poll("jobs", "g")] == [1]


async def test_what_is_left_of_a_full_batch_runs_after_its_linger_in_another_slot(client):
    app, batches = tenure.Worker(), []

    @app.handler("jobs", "g", batch=3, linger=0.2, concurrency=2, lease=3600)
    async def handle(messages):
        batches.append(len(messages))
        await eventually(lambda: len(batches) == 2)

    client.publish_many("jobs", ["x"] * 4)
    async with app.running():
        await eventually(lambda: client.ledger("jobs", "g").completed == 4)
    assert batches == [3, 1]


def test_a_batch_cannot_enqueue_on_completion(tenure_server, client):
    app = tenure.Worker()
    task = app.task(stream="next")(lambda: None)
    app.handler("jobs", "g", batch=2, max_attempts=1)(lambda _: task.enqueue_on_completion())
    client.publish("jobs", "x")
    tenure_server.drain(app)
    assert "use each message's complete(publish=...)" in reasons(client)[0]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"batch": 0}, "batch is 0"),
        ({"linger": 1}, "so it needs batch"),
        ({"batch": 2, "linger": math.inf}, "linger is inf"),
        ({"batch": 1000, "concurrency": 1000}, r"concurrency \* batch \+ prefetch is 1,000,000"),
        ({"prefetch": -1}, "prefetch is -1"),
        ({"max_jobs": 5}, "so it needs processes"),
        ({"max_jobs": 0, "processes": True}, "max_jobs is 0"),
    ],
)
def test_a_bad_size_is_refused_by_name(options, text):
    with pytest.raises(tenure.InvalidArgument, match=text):
        tenure.Worker().handler("jobs", "g", **options)(batched.plain)
