"""A job that never ends harms only itself, or else stops the worker for all to see."""

import asyncio
import contextlib
import logging
import threading

import pytest

import tenure
from tenure import Ledger
from tenure._worker import retries, slots
from tenure._worker.runners import coroutines
from tests.waiting import PATIENCE, eventually, until


@pytest.fixture
def server(start_server):
    return start_server(frozen=True)


@pytest.fixture
def app(server):
    return tenure.Worker(server.address)


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


async def test_the_next_job_runs_and_a_stuck_one_that_returns_changes_nothing(app, client, release):
    returned = []

    @app.handler("jobs", "g", timeout=1, backoff=60)
    def handle(msg):
        if msg.text == "hang":
            release.wait()
        returned.append(msg.text)

    client.publish_many("jobs", ["hang", "next"])
    async with app.running():
        await eventually(lambda: returned == ["next"])
        release.set()
        await eventually(lambda: returned == ["next", "hang"])
        client.publish("jobs", "last")
        await eventually(lambda: "last" in returned)
    assert client.ledger("jobs", "g") == Ledger(published=3, delayed=1, completed=2)


async def test_jobs_that_return_late_do_not_add_up_to_the_bound(app, client, caplog):
    @app.handler("jobs", "g", timeout=0.01, backoff=60)
    def handle(msg):
        until(lambda: f"offset {msg.offset}, attempt 1) is stuck" in caplog.text)

    async with app.running():
        for number in range(1, 15):
            client.publish("jobs", "slow")
            await eventually(lambda n=number: client.ledger("jobs", "g").delayed == n)
    assert caplog.text.count("is stuck") >= 13


def test_past_the_bound_the_worker_exits_with_an_error(project, server, client):
    project.write("""
        app = tenure.Worker()

        @app.handler("jobs", "g", timeout=0.05, backoff=60)
        def handle(msg):
            note("began")
            wait_for("never")
    """)
    client.publish_many("jobs", ["hang"] * 15)
    assert project.start(server.address).wait(PATIENCE) == 1
    assert "in wait_for" in project.log()
    assert "10 jobs of handle are stuck" in project.log().splitlines()[-1]
    assert client.ledger("jobs", "g") == Ledger(published=15, delayed=10, ready=5)


async def test_a_task_that_ignores_its_cancellation_gives_up_its_slot(app, client, monkeypatch):
    monkeypatch.setattr(slots, "_STUCK_AFTER_S", 0.1)
    release = asyncio.Event()

    @app.handler("jobs", "g", timeout=0.2, backoff=60)
    async def handle(msg):
        while msg.text == "stubborn" and not release.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await release.wait()

    client.publish_many("jobs", ["stubborn", "fine"])
    try:
        async with app.running():
            await eventually(lambda: client.ledger("jobs", "g").completed)
    finally:
        release.set()
    assert client.ledger("jobs", "g") == Ledger(published=2, delayed=1, completed=1)


def test_an_event_loop_that_stays_blocked_stops_the_worker(project, server, client):
    project.write("""
        from tenure._worker.runners import coroutines
        coroutines._BLOCKED_S = 0.2
        app = tenure.Worker()

        @app.handler("jobs", "g", timeout=0.05, backoff=60)
        async def handle(msg):
            wait_for("never")
    """)
    client.publish_many("jobs", ["hang", "next"])
    assert project.start(server.address).wait(PATIENCE) == 1
    assert "in wait_for" in project.log()
    assert "the event loop of handle is still blocked" in project.log()
    assert client.ledger("jobs", "g") == Ledger(published=2, delayed=1, ready=1)


def test_an_executor_full_of_hung_threads_stops_the_worker(project, server, client):
    project.write("""
        import asyncio
        from tenure._worker.runners import coroutines
        coroutines._BLOCKED_S = 0.2
        app = tenure.Worker()

        @app.handler("jobs", "g", timeout=0.2, backoff=60, concurrency=40)
        async def handle(msg):
            await asyncio.to_thread(wait_for, "never")
    """)
    client.publish_many("jobs", ["hang"] * 40)
    assert project.start(server.address).wait(PATIENCE) == 1
    assert "no thread free for asyncio.to_thread" in project.log()


async def test_one_hung_thread_in_the_executor_stops_nothing(app, client, release, monkeypatch):
    monkeypatch.setattr(coroutines, "_BLOCKED_S", 1)
    checked, after = threading.Event(), slots.Slots.after

    def after_and_tell(self, delay_s, callback):
        return after(self, delay_s, lambda: (callback(), delay_s == 1 and checked.set()))

    monkeypatch.setattr(slots.Slots, "after", after_and_tell)

    @app.handler("jobs", "g", timeout=0.5, backoff=60)
    async def handle(msg):
        if msg.text == "hang":
            await asyncio.to_thread(release.wait, PATIENCE)

    client.publish("jobs", "hang")
    async with app.running():
        await eventually(checked.is_set)
        client.publish("jobs", "fine")
        await eventually(lambda: client.ledger("jobs", "g").completed)
        release.set()


def test_a_child_that_never_finishes_importing_stops_the_worker(project, server, client):
    project.write("""
        import multiprocessing
        from tenure._worker.runners import processes
        processes._MIN_IMPORT_S = 0
        app = tenure.Worker()

        if multiprocessing.current_process().name != "MainProcess":
            wait_for("never")

        @app.handler("jobs", "g", processes=True, timeout=0.1)
        def handle(msg):
            pass
    """)
    client.publish("jobs", "job")
    assert project.start(server.address).wait(PATIENCE) == 1
    assert project.log().endswith("it had not imported the handler after 0.1 s\n")
    assert [msg.attempts for msg in client.poll("jobs", "g")] == [1]


@pytest.mark.parametrize("failure", ["raise", "hang"])
async def test_a_backoff_function_that_hangs_holds_up_nothing(
    failure, app, client, release, monkeypatch
):
    monkeypatch.setattr(retries, "_BACKOFF_PATIENCE_S", 0.1)

    @app.handler("jobs", "g", timeout=0.3, backoff=lambda attempts: release.wait() * 1.0)
    def handle(msg):
        if msg.text == "raise":
            raise ValueError
        if msg.text == "hang":
            release.wait()

    client.publish_many("jobs", [failure, "fine"])
    async with app.running():
        try:
            await eventually(
                lambda: client.ledger("jobs", "g") == Ledger(2, delayed=1, completed=1)
            )
        finally:
            release.set()


async def test_a_backoff_function_applies_to_a_job_that_timed_out(app, server, client):
    @app.handler("jobs", "g", timeout=0.05, backoff=lambda attempts: 1000 * attempts)
    async def handle(msg):
        await asyncio.Event().wait()

    client.publish("jobs", "job")
    async with app.running():
        await eventually(lambda: client.ledger("jobs", "g").delayed)
    server.advance(999)
    assert client.ledger("jobs", "g").delayed == 1
    server.advance(1)
    assert client.ledger("jobs", "g").ready == 1


async def test_a_logging_handler_that_hangs_keeps_no_job_from_running(app, client, release, caplog):
    caplog.set_level(logging.INFO, "tenure.worker")
    stuck, logger = logging.Handler(), logging.getLogger("tenure.worker")
    stuck.emit = lambda record: release.wait(2 * PATIENCE)
    app.handler("jobs", "g")(lambda msg: None)
    client.publish("jobs", "job")
    logger.addHandler(stuck)
    try:
        async with asyncio.timeout(PATIENCE), app.running():
            await eventually(lambda: client.ledger("jobs", "g").completed)
    finally:
        logger.removeHandler(stuck)
