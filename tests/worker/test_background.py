"""Functions that a worker calls over and over."""

import math
import threading

import pytest

import tenure
from tenure._worker import background
from tests.waiting import eventually, until


async def test_it_is_called_again_at_once_while_it_finds_work(server):
    app, answers = tenure.Worker(server.address), [True, True, False, "never asked"]
    app.background(lambda: answers.pop(0), interval=math.inf)
    async with app.running():
        await eventually(lambda: len(answers) == 1)
    assert answers == ["never asked"]


async def test_it_goes_on_after_errors_and_only_the_first_has_a_traceback(
    server, monkeypatch, caplog
):
    monkeypatch.setattr(background, "_FIRST_BACKOFF_S", 0.01)
    caplog.set_level("INFO", "tenure.worker")
    app, divisors = tenure.Worker(server.address), [0, 0, 1]

    @app.background(interval=math.inf)
    def relay():
        return 0 / divisors.pop(0)

    async with app.running():
        await eventually(lambda: "relay works again" in caplog.messages)
    failures = [each for each in caplog.records if "relay failed with" in each.message]
    assert [(each.message[-6:], bool(each.exc_info)) for each in failures] == [
        ("0.01 s", True),
        ("0.02 s", False),
    ]


async def test_a_stop_waits_for_the_call_before_the_shutdown_hooks(server, client):
    app, events, began = tenure.Worker(server.address), [], threading.Event()
    app.handler("jobs", "g")(print)

    @app.background
    def relay():
        until(lambda: client.consumers("jobs", "g"))
        began.set()
        until(lambda: not client.consumers("jobs", "g"))
        events.append("call ends")

    app.on_shutdown(lambda: events.append("shutdown"))
    async with app.running():
        await eventually(began.is_set)
    assert events == ["call ends", "shutdown"]


def test_drain_calls_it_until_neither_it_nor_a_job_has_work(tenure_server):
    app, rows, ran = tenure.Worker(), [3], []

    @app.task
    def count_down(number: int) -> None:
        ran.append(number)
        rows.extend([number - 1] if number else [])

    app.background(lambda: rows and count_down.enqueue(rows.pop()), interval=math.inf)
    tenure_server.drain(app)
    assert ran == [3, 2, 1, 0]


def test_a_bad_one_is_refused():
    async def relay(): ...

    app = tenure.Worker()
    app.background(print, name="relay")
    with pytest.raises(tenure.InvalidArgument, match="relay runs already"):
        app.background(print, name="relay")
    with pytest.raises(TypeError, match="must be a plain def"):
        app.background(relay)
