"""Celery's features, on one long-lived worker for each kind of pool."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from celery import chain, chord, group
from celery.exceptions import TaskRevokedError

from tests.contrib.celery.deployment import Deployment, value
from tests.waiting import PATIENCE, until

LEASE_S = 2


@pytest.fixture(scope="module", params=["prefork", "threads", "gevent"])
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def running(node, pool, tmp_path_factory):
    options = {"lease": LEASE_S, "max_attempts": 3}
    directory = tmp_path_factory.mktemp(pool)
    with Deployment(node.address, directory, broker_transport_options=options) as deployment:
        deployment.worker("shared", "--task-events", pool=pool)
        until(lambda: deployment.app.control.ping(limit=1))
        yield deployment


@pytest.fixture
def program(running):
    yield running
    running.wait_until_idle()


def on_pools(*pools):
    return pytest.mark.parametrize("pool", pools, indirect=True, scope="module")


def inspector(program):
    return program.app.control.inspect(destination=["shared@test"], timeout=PATIENCE)


def test_a_result_and_an_error_come_back(program):
    assert value(program.send("add", 2, 3)) == 5
    with pytest.raises(ValueError, match="no good"):
        value(program.send("broken"))


def test_retries_reuse_the_id_and_all_run(program):
    assert value(program.send("flaky", 3)) == 3


def test_a_countdown_is_spent_in_the_broker(program):
    result = program.send("note", "later", countdown=3600)
    assert (program.ledger().delayed, program.ledger().inflight) == (1, 0)
    assert inspector(program).scheduled() == {"shared@test": []}
    assert (program.app.control.purge(), result.state) == (1, "PENDING")

    eta = datetime.now(UTC) + timedelta(seconds=0.5)
    assert value(program.send("note", "soon", eta=eta)) >= eta.timestamp()


def test_chains_groups_and_chords(program):
    add, total = program.app.tasks["add"], program.app.tasks["total"]
    assert value(chain(add.s(1, 1), add.s(10), add.s(100))()) == 112
    assert value(group(add.s(n, n) for n in range(10))()) == list(range(0, 20, 2))
    assert value(chord([add.s(n, 1) for n in range(4)], total.s())()) == 10


def test_a_task_that_outlasts_its_lease_runs_once(program):
    result = program.hold("long")
    (job,) = program.client.peek(program.stream, "workers", state="inflight")

    def renewed_for_s():
        now = program.client.locate(program.stream, "workers", job.shard, job.offset)
        assert now.attempts == 1
        return (now.deadline - job.deadline).total_seconds()

    until(lambda: renewed_for_s() > 1.5 * LEASE_S)
    program.let_go("long")
    assert value(result) is False
    assert program.runs().count("long") == 1
    assert "gone unsettled" not in program.log("shared")


def test_by_default_a_task_is_acknowledged_before_it_runs(program):
    result = program.hold("early", task="hold_acked")
    program.wait_until_idle()
    assert not result.ready()
    program.let_go("early")
    value(result)


def test_inspect_sees_the_worker_and_its_task(program):
    result = program.hold("watched")
    assert inspector(program).ping() == {"shared@test": {"ok": "pong"}}
    assert [task["id"] for task in inspector(program).active()["shared@test"]] == [result.id]
    program.let_go("watched")


def test_a_revoked_task_does_not_run(program):
    program.client.pause(program.stream, "workers")
    result = program.send("note", "revoked")
    assert program.app.control.revoke(result.id, reply=True, limit=1, timeout=PATIENCE)
    program.client.resume(program.stream, "workers")
    program.wait_until_idle()
    assert (result.state, program.runs().count("revoked")) == ("REVOKED", 0)


@pytest.mark.parametrize("countdown", [None, 3600])
def test_an_expired_task_is_marked_as_revoked(program, countdown):
    expires = datetime.now(UTC) + timedelta(seconds=0.2 if countdown else -1)
    with pytest.raises(TaskRevokedError):
        value(program.send("note", "stale", expires=expires, countdown=countdown))
    assert "stale" not in program.runs()


def test_rejected_and_unknown_tasks_are_dead_letters(program):
    program.send("refuse")
    program.app.send_task("not_deployed_yet")
    until(lambda: program.ledger().dead == 2)
    assert program.client.discard_dead(program.stream, "workers", all=True) == 2


def test_a_topic_route_and_a_broadcast_arrive(program):
    value(program.send("note", "routed", exchange="mail", routing_key="mail.eu.fr"))
    value(program.send("note", "named", queue="mail@eu west"))
    value(program.send("note", "broadcast", queue="everyone"))


def test_a_monitor_sees_a_task_succeed(program):
    seen, sent = [], []

    def on_event(event):
        seen.append((event["type"], event.get("uuid")))
        if not sent:  # A heartbeat, so the monitor is listening.
            sent.append(program.send("add", 1, 1))
        receiver.should_stop = ("task-succeeded", sent[0].id) in seen

    with program.app.connection() as connection:
        receiver = program.app.events.Receiver(connection, handlers={"*": on_event})
        monitor = threading.Thread(target=receiver.capture, daemon=True)
        monitor.start()
        monitor.join(PATIENCE)
        assert not monitor.is_alive()
    assert ("task-received", sent[0].id) in seen


def test_a_queue_is_added_and_cancelled_at_run_time(program):
    control = {"destination": ["shared@test"], "reply": True, "timeout": PATIENCE}
    program.app.control.add_consumer("extra", **control)
    assert value(program.send("add", 1, 2, queue="extra")) == 3
    program.app.control.cancel_consumer("extra", **control)
    until(lambda: not program.client.consumers(f"{program.namespace}.queue.extra", "workers"))


@on_pools("prefork")
def test_a_time_limit_and_a_terminating_revoke_stop_a_task(program):
    assert value(program.send("overrun")) == "stopped"
    result = program.hold("doomed")
    result.revoke(terminate=True, signal="SIGKILL")
    with pytest.raises(TaskRevokedError):
        value(result)


@on_pools("prefork")
def test_growing_the_pool_raises_the_prefetch(program):
    control = {"destination": ["shared@test"], "reply": True, "timeout": PATIENCE}
    for _ in range(20):
        program.send("hold", "crowd")
    until(lambda: program.ledger().inflight == 8)
    program.app.control.pool_grow(1, **control)
    until(lambda: program.ledger().inflight == 12)
    program.let_go("crowd")
