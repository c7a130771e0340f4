"""Messages that are leased ahead of the slots."""

import asyncio
import signal
import sys
import threading

import pytest

import tenure
from tenure import Ledger
from tests.waiting import PATIENCE, eventually, until
from tests.worker import scripted
from tests.worker.test_handlers import worker


class Gated:
    """A handler that notes each job, and how many run at once, and waits at a gate."""

    def __init__(self):
        self.began, self.running, self.most = [], set(), 0
        self.gate = threading.Event()

    def plain(self, message):
        self._begin(message)
        self.gate.wait(PATIENCE)
        self.running.remove(message)

    async def awaiting(self, message):
        self._begin(message)
        await eventually(self.gate.is_set)
        await asyncio.sleep(0)
        self.running.remove(message)

    def _begin(self, message):
        self.began.append(message.offset)
        self.running.add(message)
        self.most = max(self.most, len(self.running))


@pytest.fixture(params=["plain", "awaiting"])
def gated(request):
    gated = Gated()
    gated.function = getattr(gated, request.param)
    yield gated
    gated.gate.set()


async def test_it_holds_that_many_beyond_its_slots_and_runs_no_more(gated, server, client):
    app = tenure.Worker(server.address)
    app.handler("jobs", "g", concurrency=2, prefetch=5)(gated.function)
    client.publish_many("jobs", ["x"] * 500)
    async with app.running():
        await eventually(lambda: len(gated.began) == 2)
        assert client.ledger("jobs", "g") == Ledger(500, ready=493, inflight=7)
        gated.gate.set()
        await eventually(lambda: client.ledger("jobs", "g").completed == 500)
    assert (sorted(gated.began), gated.most) == (list(range(500)), 2)


async def test_a_stuck_thread_that_returns_adds_no_slot(server, client):
    app, unstick, gated = tenure.Worker(server.address), threading.Event(), Gated()
    stuck = []

    @app.handler("jobs", "g", prefetch=5, timeout=3, backoff=3600)
    def handle(message):
        if message.offset == 0:
            unstick.wait(PATIENCE)
            stuck.append(threading.current_thread())
        else:
            gated.plain(message)

    def is_back_at_rest():
        return stuck and sys._current_frames()[stuck[0].ident].f_code.co_name == "_await_message"

    client.publish_many("jobs", ["x"] * 4)
    async with app.running():
        await eventually(lambda: gated.began)
        unstick.set()
        await eventually(lambda: is_back_at_rest() or len(gated.began) > 1)
        began = list(gated.began)
        gated.gate.set()
    assert began == [1]


async def test_a_stop_gives_them_back_with_their_attempts(gated, server, client):
    app = tenure.Worker(server.address)
    app.handler("jobs", "g", prefetch=3)(gated.function)
    client.publish_many("jobs", ["x"] * 4)

    async def open_once_given_back():
        await eventually(lambda: client.ledger("jobs", "g").ready == 3)
        gated.gate.set()

    async with app.running():
        await eventually(lambda: gated.began)
        opening = asyncio.create_task(open_once_given_back())
    await opening
    assert gated.began == [0]
    assert [message.attempts for message in client.poll("jobs", "g", limit=9)] == [1, 1, 1]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_one_whose_lease_may_have_lapsed_is_not_run(kind, project, server, client):
    project.write(f"""
        app = tenure.Worker()

        @app.handler("jobs", "g", prefetch=2, lease=2)
        {kind} handle(message):
            note(message.offset)
            wait_for("gate")
    """)
    client.publish_many("jobs", ["x"] * 3)
    frozen = project.start(server.address)
    project.await_notes(1)
    frozen.send_signal(signal.SIGSTOP)
    until(lambda: client.ledger("jobs", "g").ready == 3)
    while client.ledger("jobs", "g").ready:
        client.complete_many(client.poll("jobs", "g", limit=3, wait=1))
    project.open("gate")
    frozen.send_signal(signal.SIGCONT)
    client.publish("jobs", "next")
    until(lambda: client.ledger("jobs", "g").completed == 4)
    assert project.notes() == ["0", "3"]


@pytest.mark.parametrize("kind", ["async", "threads", "processes"])
def test_they_run_after_a_job_that_timed_out(kind, tenure_server):
    with tenure.Client() as client:
        client.publish_many("jobs", ["hang", "fine", "fine"])
        scripted.unstick.clear()
        try:
            tenure_server.drain(worker(kind, prefetch=5, timeout=2))
        finally:
            scripted.unstick.set()
        assert client.ledger("jobs", "g") == Ledger(3, delayed=1, completed=2)
