"""A job whose body has not run is never completed, whatever its handler returns."""

import pytest

import tenure
from tests.worker import deferring
from tests.worker.deferring import AWAITABLES, FUTURES, NEED_A_LOOP, NOT_RUNNABLE, RESULTS
from tests.worker.test_handlers import reasons, reports, worker

pytestmark = pytest.mark.parametrize("kind", ["async", "threads", "processes"])


@pytest.fixture
def client(tenure_server):
    with tenure.Client() as client:
        yield client


def runnable(kind):
    return [*FUTURES, *RESULTS, *(AWAITABLES | NEED_A_LOOP if kind == "async" else ())]


def test_work_that_is_returned_is_done_before_the_completion(kind, tenure_server, client):
    client.publish_many("jobs", runnable(kind))
    tenure_server.drain(worker(kind, deferring, max_attempts=1))
    assert reasons(client) == []
    assert reports(client) == runnable(kind)


def test_its_error_fails_the_attempt(kind, tenure_server, client):
    client.publish_many("jobs", [tenure.Outgoing(form, key="raise") for form in runnable(kind)])
    tenure_server.drain(worker(kind, deferring, max_attempts=1))
    assert reasons(client) == ["ValueError: from the body"] * len(runnable(kind))


@pytest.mark.parametrize("headers", [{}, {"traceparent": f"00-{1:032}-{2:016}-01"}], ids=len)
def test_work_that_cannot_be_run_fails_the_attempt(kind, headers, tenure_server, client):
    forms = [*NOT_RUNNABLE, *(AWAITABLES if kind != "async" else ())]
    client.publish_many("jobs", [tenure.Outgoing(form, headers=headers) for form in forms])
    tenure_server.drain(worker(kind, deferring, max_attempts=1))
    said = dict(zip(forms, reasons(client), strict=True))
    assert all(reason.startswith("the handler ") for reason in said.values())
    assert said["generator"] == "the handler returned a generator, so its work was not done"
    if kind != "async":
        assert said["coroutine"].endswith("a plain def that returned a coroutine; make it async")
