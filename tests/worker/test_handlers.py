"""What becomes of a message, for each kind of handler."""

import functools
import math
import os
import signal
import subprocess

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import messaging_attributes as messaging

import tenure
from tenure import Ledger
from tenure._worker.handlers import default_backoff_s
from tests.waiting import eventually, until
from tests.worker import scripted, traced


@pytest.fixture
def client(tenure_server):
    with tenure.Client() as client:
        yield client


@pytest.fixture(params=["async", "threads", "processes"])
def kind(request):
    return request.param


def worker(kind, module=scripted, **options):
    app = tenure.Worker()
    function = module.awaiting if kind == "async" else module.plain
    register = app.handler("jobs", group="g", processes=kind == "processes", **options)
    assert register(function) is function
    return app


def reasons(client):
    return [letter.reason for letter in client.dead_letters("jobs", "g")]


def reports(client):
    return [record.json() for record in client.replay("reports")]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_returning_completes_and_raising_gives_the_reason(kind, tenure_server, client):
    client.publish_many("jobs", ["raise", "give up", "sys.exit", "cancelled", "fine"])
    client.publish("jobs", "give up in a group")
    tenure_server.drain(worker(kind, backoff=0, max_attempts=2))
    assert client.ledger("jobs", "g") == Ledger(published=6, completed=1, dead=5)
    assert [(each.attempts, each.reason) for each in client.dead_letters("jobs", "g")] == [
        (2, "ValueError: attempt 2"),
        (1, "no such customer"),
        (2, "SystemExit: 4"),
        (2, "CancelledError"),
        (1, "no such shop"),
    ]


def test_the_first_settlement_wins(kind, tenure_server, client):
    client.publish_many("jobs", ["fail, then return", "complete, then raise", "settle twice"])
    tenure_server.drain(worker(kind))
    assert client.ledger("jobs", "g") == Ledger(published=3, completed=2, dead=1)
    assert reasons(client) == ["by hand"]
    assert reports(client) == ["acked"]


def test_a_handler_sees_its_message_and_nothing_of_the_last(kind, tenure_server, client):
    described = tenure.Outgoing("describe", key="k", id="i", headers={"h": "v"})
    client.publish_many("jobs", ["tenant"] * 8 + [described])
    tenure_server.drain(worker(kind, concurrency=1 if kind == "processes" else 4))
    assert client.ledger("jobs", "g") == Ledger(published=9, completed=9)
    assert reports(client) == [["jobs", 8, "k", "i", {"h": "v"}, 1]]


def test_a_trace_runs_from_publish_to_handler(kind, tenure_server, client):
    with TracerProvider().get_tracer("shop").start_as_current_span("checkout") as span:
        client.publish("jobs", "trace")
    client.publish("jobs", "trace")
    client.publish("jobs", "trace", headers={"traceparent": "nonsense"})
    tenure_server.drain(worker(kind, traced))
    first, *others = reports(client)
    assert first == span.get_span_context().trace_id
    assert len(others) == 2
    assert first not in others


@pytest.mark.parametrize("kind", ["async", "threads"])
def test_a_span_has_the_attributes_of_the_messaging_conventions(
    kind, tenure_server, client, monkeypatch
):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    with TracerProvider().get_tracer("shop").start_as_current_span("checkout"):
        shard = client.publish("jobs", "fine", id="order-1").shard
        client.publish("jobs", "raise")
    tenure_server.drain(worker(kind))
    common = {
        messaging.MESSAGING_SYSTEM: "tenure",
        messaging.MESSAGING_OPERATION_NAME: "process",
        messaging.MESSAGING_OPERATION_TYPE: messaging.MessagingOperationTypeValues.PROCESS.value,
        messaging.MESSAGING_DESTINATION_NAME: "jobs",
        messaging.MESSAGING_DESTINATION_PARTITION_ID: str(shard),
        messaging.MESSAGING_CONSUMER_GROUP_NAME: "g",
    }
    assert [(span.name, span.attributes) for span in exporter.get_finished_spans()] == [
        ("process jobs", {**common, messaging.MESSAGING_MESSAGE_ID: "order-1"}),
        ("process jobs", {**common, "error.type": "ValueError"}),
    ]


def test_a_backoff_that_has_just_passed_is_none(tenure_server, client):
    client.publish("jobs", "raise")
    tenure_server.drain(worker("async", backoff=lambda attempts: -0.001, max_attempts=2))
    assert reasons(client) == ["ValueError: attempt 2"]


def test_backoff_follows_the_attempts(tenure_server, client):
    app = worker("async", backoff=lambda attempts: 100 * attempts)
    client.publish("jobs", "raise")
    for attempts in (1, 2):
        tenure_server.drain(app)
        assert client.locate("jobs", "g", *place(client)).reason.endswith(f"attempt {attempts}")
        tenure_server.advance(100 * attempts - 1)
        assert client.ledger("jobs", "g").delayed == 1
        tenure_server.advance(1)
        assert client.ledger("jobs", "g").ready == 1


def place(client):
    first = next(client.replay("jobs"))
    return first.shard, first.offset


@pytest.mark.parametrize("backoff", [None, lambda attempts: 1 / 0, lambda attempts: "soon"])
def test_the_default_backoff_applies_unless_a_good_one_is_given(backoff, tenure_server, client):
    client.publish("jobs", "raise")
    tenure_server.drain(worker("async", backoff=backoff))
    tenure_server.advance(7.4)
    assert client.ledger("jobs", "g").delayed == 1
    tenure_server.advance(5.2)
    assert client.ledger("jobs", "g").ready == 1


@pytest.mark.parametrize(
    ("attempts", "least", "most"), [(1, 7.5, 12.5), (3, 120, 200), (2**31, 2700, 3600)]
)
def test_the_default_backoff_grows_with_jitter_up_to_an_hour(attempts, least, most):
    delays = {default_backoff_s(attempts) for _ in range(100)}
    assert len(delays) > 90
    assert least <= min(delays) <= max(delays) <= most


async def test_a_job_past_its_time_limit_is_retried_and_work_goes_on(kind, client, caplog):
    scripted.unstick.clear()
    client.publish("jobs", "hang")
    async with worker(kind, timeout=1, backoff=60).running():
        await eventually(lambda: client.ledger("jobs", "g").delayed)
        client.publish("jobs", "fine")
        await eventually(lambda: client.ledger("jobs", "g").completed)
    scripted.unstick.set()
    assert client.locate("jobs", "g", *place(client)).reason == "timed out after 1 s"
    assert ("cannot be stopped" in caplog.text) == (kind == "threads")


async def test_killing_a_process_kills_what_it_started(client, tmp_path):
    file = tmp_path / "pid"
    client.publish("jobs", "start a sleeper", headers={"file": str(file)})
    app = tenure.Worker(grace=0)
    app.handler("jobs", "g", processes=True)(scripted.plain)
    async with app.running():
        pid = await eventually(lambda: file.exists() and file.read_text())
        assert is_running(pid)
    until(lambda: not is_running(pid))


def test_what_a_crashed_process_started_is_killed(tenure_server, client, tmp_path):
    file = tmp_path / "pid"
    client.publish("jobs", "start a sleeper and crash", headers={"file": str(file)})
    tenure_server.drain(worker("processes", max_attempts=1))
    until(lambda: not is_running(file.read_text()))


def test_a_crashed_process_costs_only_its_own_job_an_attempt(tenure_server, client):
    client.publish_many("jobs", ["fine", "exit", "fine", "kill", "fine", "fine"])
    tenure_server.drain(worker("processes", concurrency=2, max_attempts=1))
    assert client.ledger("jobs", "g") == Ledger(published=6, completed=4, dead=2)
    exited, killed = sorted(reasons(client))
    assert exited == "the handler's process exited with status 3"
    assert killed.startswith("the handler's process was killed by signal 9")


async def test_a_process_that_dies_while_idle_costs_no_attempt(client):
    client.publish("jobs", "pid")
    async with worker("processes", max_attempts=1).running():
        await eventually(lambda: client.ledger("jobs", "g").completed)
        [pid] = reports(client)
        os.kill(pid, signal.SIGKILL)
        # Its main thread is a zombie before the others have gone and it can be waited for.
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        client.publish("jobs", "pid")
        await eventually(lambda: client.ledger("jobs", "g").completed == 2)
    until(lambda: not is_running(reports(client)[1]))


def test_a_function_that_cannot_reach_a_process_stops_the_worker(tenure_server, client):
    app = tenure.Worker()
    app.handler("jobs", "g", processes=True)(functools.partial(lambda msg: None))
    client.publish("jobs", "fine")
    with pytest.raises(tenure.TenureError, match="cannot start a process"):
        tenure_server.drain(app)
    assert [msg.attempts for msg in client.poll("jobs", "g")] == [1]


def test_a_failing_key_holds_up_no_other(tenure_server, client):
    app, seen = tenure.Worker(), []

    @app.handler("jobs", "g", ordered=True, concurrency=8, backoff=60)
    async def handle(msg):
        seen.append(msg.text)
        if msg.key == "a":
            raise ValueError

    client.publish_many("jobs", [tenure.Outgoing(f"a{n}", key="a") for n in range(10_000)])
    client.publish_many("jobs", [tenure.Outgoing(f"b{n}", key="b") for n in range(3)])
    tenure_server.drain(app)
    tenure_server.advance(60)
    tenure_server.drain(app)
    assert seen == ["a0", "b0", "b1", "b2", "a0"]


@pytest.mark.parametrize(
    ("function", "options", "error", "text"),
    [
        (scripted.plain, {"concurrency": 0}, tenure.InvalidArgument, "concurrency is 0"),
        (scripted.plain, {"timeout": 0}, tenure.InvalidArgument, "timeout is 0"),
        (scripted.plain, {"timeout": math.nan}, tenure.InvalidArgument, "timeout is nan"),
        (scripted.plain, {"backoff": "5s"}, TypeError, "backoff must be seconds"),
        (scripted.plain, {"lease": 0}, tenure.InvalidArgument, "lease is 0"),
        (scripted.plain, {"group": "a b"}, tenure.InvalidArgument, "group name"),
        (scripted.plain, {"group": "taken"}, tenure.InvalidArgument, "handled by plain"),
        (scripted.awaiting, {"processes": True}, TypeError, "needs a plain def"),
        (lambda msg: None, {"processes": True}, TypeError, "top level of a module"),
        (lambda: None, {}, TypeError, "must take one argument"),
        (lambda msg: (yield), {}, TypeError, "is a generator"),
        ("send", {}, TypeError, "must be a function"),
    ],
)
def test_a_bad_handler_is_refused_where_it_is_written(function, options, error, text):
    app = tenure.Worker()
    app.handler("jobs", "taken")(scripted.plain)
    with pytest.raises(error, match=text):
        app.handler("jobs", **{"group": "g", **options})(function)


def test_a_dead_letter_keeps_the_end_of_its_traceback(kind, tenure_server, client):
    raised, _, _ = client.publish_many("jobs", ["raise", "give up", "fail, then return"])
    tenure_server.drain(worker(kind, backoff=0, max_attempts=2))
    error, given_up, by_hand = (each.traceback for each in client.dead_letters("jobs", "g"))
    assert "in _without_settling" in error
    assert error.endswith("ValueError: attempt 2")
    assert given_up.endswith("Fail: no such customer")
    assert by_hand is None
    with pytest.raises(tenure.JobFailed) as failed:
        client.result("jobs", "g", raised)
    assert failed.value.traceback == error


def test_a_handler_hands_on_and_sees_priority_and_age(kind, tenure_server, client):
    jobs = [tenure.Outgoing("hand on", priority=7), "hand on unconfirmed"]
    receipts = client.publish_many("jobs", jobs)
    tenure_server.advance(90)
    tenure_server.drain(worker(kind))
    handed_on = [(each.text.strip(), each.priority) for each in client.replay("next")]
    assert handed_on == [("from 0", 7), ("from 1", 0)]
    assert [client.result("jobs", "g", each) for each in receipts] == [b"90 s old"] * 2
