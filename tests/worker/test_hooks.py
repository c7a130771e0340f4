"""Middleware, start-up and shutdown hooks, and recycled children."""

import asyncio
import contextvars
import signal
import threading

import pytest

import tenure
from tenure import Ledger
from tenure._worker import run
from tests.waiting import PATIENCE, eventually, until
from tests.worker.test_handlers import is_running


@pytest.fixture
def app(server):
    return tenure.Worker(server.address)


def add_job(app, kind, body, **options):
    async def awaiting(text: str):
        return body(text)

    def plain(text: str):
        return body(text)

    return app.task(stream="jobs", **options)(awaiting if kind == "async" else plain)


@pytest.mark.parametrize("kind", ["async", "threads"])
def test_middleware_wraps_each_job_in_order_and_sees_its_error(kind, tenure_server):
    app, events, tenant = tenure.Worker(), [], contextvars.ContextVar("tenant", default=None)

    def body(text):
        events.append(f"{text} for {tenant.get()}")
        return 1 / len(text)

    task = add_job(app, kind, body, max_attempts=1)

    @app.middleware
    def outer(message):
        assert message is tenure.current_message()
        assert tenant.get() is None
        tenant.set(message.key)
        try:
            yield
        except ZeroDivisionError:
            events.append("reported")
            raise

    @app.middleware
    def inner(message):
        events.append(f"begin for {tenant.get()}")
        yield
        events.append("commit")

    good, bad = task.using(key="a").enqueue("ok"), task.using(key="b").enqueue("")
    tenure_server.drain(app)
    assert events == ["begin for a", "ok for a", "commit", "begin for b", " for b", "reported"]
    assert good.result() == 0.5
    with pytest.raises(tenure.JobFailed, match="ZeroDivisionError"):
        bad.result()


@pytest.mark.parametrize("kind", ["async", "threads"])
@pytest.mark.parametrize("failing", ["begin", "job", "commit"])
def test_an_error_that_middleware_catches_still_fails_the_attempt(kind, failing, tenure_server):
    app, caught = tenure.Worker(), []
    second = app.task(stream="second")(lambda: None)

    def step(name):
        if name == failing:
            raise ConnectionError(name)

    @app.middleware
    def report(message):
        try:
            yield
        except ConnectionError as error:
            caught.append(str(error))

    @app.middleware
    def transaction(message):
        step("begin")
        yield
        step("commit")

    add_job(app, kind, lambda text: second.enqueue_on_completion() or step(text)).enqueue("job")
    tenure_server.drain(app)
    assert caught == [failing]
    with tenure.Client() as client:
        assert list(client.ledgers().values()) == [Ledger(1, delayed=1), Ledger()]


def test_async_middleware_wraps_only_async_handlers(tenure_server):
    app, events = tenure.Worker(), []

    @app.middleware
    async def session(message):
        await asyncio.sleep(0)
        events.append("open")
        yield
        events.append("close")

    add_job(app, "async", events.append).enqueue("job")
    tenure_server.drain(app)
    assert events == ["open", "job", "close"]

    app.handler("other", "g")(lambda message: None)
    with pytest.raises(tenure.InvalidArgument, match="session is async, and so cannot wrap"):
        tenure_server.drain(app)


def test_middleware_that_does_not_yield_completes_nothing(tenure_server):
    app = tenure.Worker()

    @app.middleware
    def skips(message):
        yield from ()

    job = add_job(app, "threads", print, max_attempts=1).enqueue("job")
    tenure_server.drain(app)
    with pytest.raises(tenure.JobFailed, match="didn't yield"):
        job.result()


def test_a_function_of_the_wrong_form_is_refused(app, tenure_server):
    def lifespan():
        yield

    for decorator, function, text in [
        (app.middleware, lambda message, call_next: 1, "must be a generator that takes the"),
        (app.middleware, lifespan, "must take one argument, the message"),
        (app.on_startup, lifespan, "is a generator"),
        (app.on_shutdown, lambda app: 1, "must take no arguments"),
    ]:
        with pytest.raises(TypeError, match=text):
            decorator(function)
    app.on_startup(lambda: None)
    app.handler("jobs", "g", processes=True)(repr)
    with pytest.raises(tenure.InvalidArgument, match="at the top level of a module"):
        tenure_server.drain(app)


async def test_hooks_run_before_the_first_job_and_after_the_last(app, client):
    events, loop = [], asyncio.get_running_loop()

    @app.on_startup
    async def connect():
        await asyncio.sleep(0)
        events.append(f"connect here: {asyncio.get_running_loop() is loop}")

    @app.handler("jobs", "g")
    async def handle(message):
        events.append("job")
        await eventually(lambda: "stopping" in events)
        events.append("job ends")

    app.on_startup(lambda: events.append("load"))
    app.on_shutdown(lambda: 1 / 0)
    app.on_shutdown(lambda: events.append(f"{client.ledger('jobs', 'g').completed} completed"))
    client.publish("jobs", "x")
    async with app.running():
        await eventually(lambda: "job" in events)
        events.append("stopping")
    assert events == ["connect here: True", "load", "job", "stopping", "job ends", "1 completed"]


async def test_a_startup_hook_that_raises_stops_the_worker_before_any_job(app, client):
    events = []
    app.on_startup(lambda: {}["DATABASE_URL"])
    app.on_shutdown(lambda: events.append("shutdown"))
    app.handler("jobs", "g")(events.append)
    client.publish("jobs", "x")
    with pytest.raises(tenure.TenureError, match="start-up hook <lambda> raised KeyError: 'DATA"):
        async with app.running():
            events.append("entered")
    assert events == []


async def test_a_shutdown_hook_that_hangs_is_left_behind(app, monkeypatch, caplog):
    monkeypatch.setattr(run, "SHUTDOWN_S", 0.1)
    never = threading.Event()
    app.on_shutdown(never.wait)
    app.handler("jobs", "g")(print)
    async with app.running():
        pass
    never.set()
    await eventually(lambda: "the shutdown hooks have not returned after 0.1 s" in caplog.messages)


CHILDREN = """
    app = tenure.Worker()

    @app.on_startup
    async def start():
        note(f"start {os.getpid()}")

    @app.on_shutdown
    def stop():
        note(f"stopping {os.getpid()}")
        wait_for("may-stop")
        note(f"stopped {os.getpid()}")

    @app.middleware
    def around(message):
        note(f"around {os.getpid()}")
        yield

    @app.handler("jobs", "g", processes=True, max_jobs=2, prefetch=1)
    def handle(message):
        note(f"job {os.getpid()}")
"""


def test_each_child_has_its_hooks_and_is_replaced_after_max_jobs(project, server, client):
    project.write(CHILDREN)
    project.open("may-stop")
    client.declare_group("jobs", "g")
    client.publish_many("jobs", ["x"] * 5)
    worker = project.start(server.address)
    until(lambda: client.ledger("jobs", "g").completed == 5)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0

    lives = {}
    for event, pid in map(str.split, project.notes()):
        lives.setdefault(int(pid), []).append(event)
    assert worker.pid not in lives
    assert list(lives.values()) == [
        ["start", *["around", "job"] * jobs, "stopping", "stopped"] for jobs in (2, 2, 1)
    ]


def test_a_stopping_worker_waits_for_its_childrens_hooks(project, server, client):
    project.write(
        CHILDREN
        + """
    if __name__ == "__main__":
        async def main():
            async with app.running():
                await asyncio.to_thread(wait_for, "leave")
            note("left")

        asyncio.run(main())
    """
    )
    client.publish("jobs", "x")
    program = project.run_script(server.address)
    project.await_notes(3)
    project.open("leave")
    project.await_notes(4)
    project.open("may-stop")
    assert program.wait(PATIENCE) == 0
    assert [note.split()[0] for note in project.notes()[3:]] == ["stopping", "stopped", "left"]


def test_no_child_outlives_a_worker_that_stops_while_it_starts_up(project, server, client):
    starting = 'note(f"start {os.getpid()}")'
    project.write(CHILDREN.replace(starting, f'{starting}; wait_for("may-start")'))
    project.open("may-stop")
    client.publish("jobs", "x")
    worker = project.start(server.address)
    child = int(project.await_notes(1)[0].split()[1])
    worker.send_signal(signal.SIGTERM)
    project.await_log("stopped")
    assert not is_running(child)
    assert worker.wait(PATIENCE) == 0


def test_a_childs_startup_hook_that_raises_costs_no_attempt(project, server, client):
    project.write(CHILDREN.replace('note(f"start {os.getpid()}")', "raise OSError('no database')"))
    client.publish("jobs", "x")
    assert project.start(server.address).wait(PATIENCE) == 1
    assert project.log().endswith("the start-up hook start raised OSError: no database\n")
    assert project.notes() == []
    assert [message.attempts for message in client.poll("jobs", "g")] == [1]
