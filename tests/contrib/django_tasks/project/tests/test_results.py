"""What `get_result` says in each state, retries, and the signals."""

import os
import socket
from datetime import timedelta

import pytest
from django.tasks import default_task_backend, signals
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.utils import timezone
from shop import tasks
from shop.models import OutOfStock

import tenure
from tenure.contrib.django import Backend

QUEUE = ("django.default.default", "workers")
WORKER = f"{socket.gethostname()}:{os.getpid()}"


def reread(result):
    return result.task.get_result(result.id)


def test_a_result_is_ready_and_then_successful(drain):
    before = timezone.now()
    urgent = tasks.echo.using(priority=7)
    result = urgent.enqueue((1, 2**70), "\ud800é", version=None)
    for ready in (result, reread(result)):
        assert (ready.id, ready.task, ready.backend) == (result.id, urgent, "default")
        assert (ready.args, ready.kwargs) == ([[1, 2**70], "\ud800é"], {"version": None})
        assert (ready.status, ready.attempts, ready.errors) == ("READY", 0, [])
        assert ready.started_at is ready.last_attempted_at is ready.finished_at is None
        assert abs(ready.enqueued_at - before) < timedelta(minutes=1)
    enqueued_at = reread(result).enqueued_at

    drain()
    result.refresh()
    assert result == reread(result)
    assert result.return_value == {"args": result.args, "kwargs": result.kwargs}
    assert (result.status, result.worker_ids, result.errors) == ("SUCCESSFUL", [WORKER], [])
    assert before < result.started_at == result.last_attempted_at <= result.finished_at
    assert result.enqueued_at == enqueued_at


def test_a_running_task_and_its_observers_see_the_same(drain):
    result = tasks.describe_self.using(priority=3).enqueue()
    drain()
    assert reread(result).return_value == [[result.id, "RUNNING", [WORKER], 3]] * 2


@pytest.mark.parametrize("task", [tasks.sell, tasks.sell_async], ids=["plain", "async"])
def test_a_task_that_raises_fails_at_once_and_is_a_dead_letter(client, drain, task):
    result = task.enqueue("tea")
    drain()
    result.refresh()
    [error] = result.errors
    assert (result.status, result.worker_ids) == ("FAILED", [WORKER])
    assert result.started_at <= result.finished_at
    assert error.exception_class is OutOfStock
    assert 'raise OutOfStock(f"no {item}")' in error.traceback
    assert error.traceback.endswith("\nshop.models.OutOfStock: no tea\n")
    [letter] = client.dead_letters(*QUEUE)
    assert letter.reason == "shop.models.OutOfStock: no tea"

    client.redrive_dead(*QUEUE, all=True)
    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("READY", 0, None)


def test_a_long_error_keeps_its_class_and_its_end(drain):
    result = tasks.sell.enqueue("é\nAttempt: {}\n" * 2000 + "the end")
    drain()
    result.refresh()
    assert result.errors[0].exception_class is OutOfStock
    assert result.errors[0].traceback.endswith("the end\n")
    assert result.finished_at is not None


def test_a_listed_exception_is_retried_after_each_delay(tenure_server, drain):
    result = tasks.call_bank.enqueue(opens_at_attempt=4)
    drain("patient")
    for attempts, delay in enumerate([5, 60, 60], 1):
        tenure_server.advance(delay - 1)
        drain("patient")
        result.refresh()
        assert (result.status, result.attempts, result.finished_at) == ("READY", attempts, None)
        assert result.errors[0].exception_class is ConnectionRefusedError
        tenure_server.advance(1)
        drain("patient")
    result.refresh()
    assert (result.return_value, result.worker_ids) == (4, ["unknown"] * 3 + [WORKER])


def test_retries_end_at_max_attempts_and_other_exceptions_get_none(tenure_server, drain, heard):
    closed = tasks.call_bank.enqueue(opens_at_attempt=5)
    sold_out = tasks.sell.using(backend="patient").enqueue("tea")
    for _ in range(5):
        drain("patient")
        tenure_server.advance(60)
    assert (reread(closed).status, reread(closed).attempts) == ("FAILED", 4)
    assert (reread(sold_out).status, reread(sold_out).attempts) == ("FAILED", 1)
    names = [name for name, result in heard if result.id == closed.id]
    assert names == ["enqueued", *["started"] * 4, "finished"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("set", TypeError),
        ("nan", ValueError),
        ("large", tenure.TooLarge),
        ("give up", tenure.Fail),
        ("hand on", RuntimeError),
    ],
)
def test_no_retry_follows_a_fail_or_an_outcome_that_cannot_be_stored(configure, drain, name, kind):
    configure(OPTIONS={"RETRY_ON": ["Exception"]})
    result = tasks.evaluate.enqueue(name)
    drain()
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", kind)


def test_a_task_that_exits_fails_and_the_worker_goes_on(drain):
    exited, after = tasks.evaluate.enqueue("exit"), tasks.evaluate.enqueue("small")
    drain()
    assert reread(exited).errors[0].exception_class is SystemExit
    assert reread(after).return_value == "x"


def test_arguments_may_be_larger_than_a_result(drain):
    result = tasks.evaluate.enqueue("small", padding="p" * 2**21)
    drain()
    assert (reread(result).return_value, reread(result).kwargs) == ("x", result.kwargs)


def test_an_end_that_no_exception_caused_is_a_job_failed(tenure_server, client):
    abandoned = tasks.echo.enqueue()
    client.update_group(*QUEUE, max_attempts=1)
    client.poll(*QUEUE)
    assert reread(abandoned).status == "RUNNING"
    tenure_server.advance(60)
    cancelled = tasks.echo.enqueue()
    assert client.cancel(*QUEUE, next(client.peek(*QUEUE)))
    for result, reason in ((abandoned, "lease expired\n"), (cancelled, "cancelled\n")):
        result.refresh()
        [error] = result.errors
        assert result.status == "FAILED"
        assert (error.exception_class, error.traceback) == (tenure.JobFailed, reason)


def test_a_result_outlasts_its_record_until_keep_results(tenure_server, client, configure, drain):
    configure(OPTIONS={"KEEP_RESULTS": timedelta(days=30)})
    succeeded, failed = tasks.echo.enqueue(1), tasks.sell.using(priority=1).enqueue("tea")
    drain()
    tenure_server.advance(timedelta(days=29))
    assert list(client.replay(QUEUE[0])) == []
    assert reread(succeeded).return_value == {"args": [1], "kwargs": {}}
    tenure_server.advance(timedelta(days=2))
    with pytest.raises(TaskResultDoesNotExist):
        succeeded.refresh()
    assert reread(failed).status == "FAILED"


def test_a_task_is_ready_while_its_queue_has_no_group(client):
    result = tasks.echo.enqueue()
    client.delete_group(*QUEUE)
    assert reread(result).status == "READY"


def test_junk_ids_name_no_result(client, drain):
    result = tasks.echo.enqueue()
    queue, shard, offset, nonce = result.id.split(":")
    foreign = client.publish(QUEUE[0], "not a task")
    junk = [
        *("", "junk", "é" * 10_000, None, 7, result.id + "\n", result.id[:-1]),
        f"{queue}:{shard}:{offset}:",
        f"{queue}:{shard}:{foreign.offset}:",
        f"{queue}:{shard}:99:{nonce}",
        f"{queue}:{shard}:{'9' * 18}:{nonce}",
        f"{queue}:{shard}:{'9' * 30}:{nonce}",
        f"{queue}:999:{offset}:{nonce}",
        f"mail:{shard}:{offset}:{nonce}",
        f"unlisted:{shard}:{offset}:{nonce}",
    ]
    for _ in ("before they have run", "and after"):
        for result_id in junk:
            with pytest.raises(TaskResultDoesNotExist):
                default_task_backend.get_result(result_id)
        drain()
    with pytest.raises(TaskResultMismatch):
        tasks.ship.get_result(result.id)


def test_an_id_does_not_pass_to_the_next_task_at_its_offset(client):
    old = tasks.echo.enqueue("old")
    client.delete_stream(QUEUE[0])
    client.declare_stream(QUEUE[0])
    tasks.echo.enqueue("new")
    with pytest.raises(TaskResultDoesNotExist):
        old.refresh()


@pytest.fixture
def heard():
    heard = []

    def hear(signal, sender, task_result, **kwargs):
        assert sender is Backend
        heard.append((names[signal], task_result))

    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}
    for signal in names:
        signal.connect(hear)
    yield heard
    for signal in names:
        signal.disconnect(hear)


@pytest.mark.parametrize(("task", "end"), [(tasks.echo, "SUCCESSFUL"), (tasks.sell, "FAILED")])
def test_the_signals_follow_a_task(drain, heard, caplog, task, end):
    result = task.enqueue("tea")
    drain()
    assert [(name, each.id, each.status) for name, each in heard] == [
        ("enqueued", result.id, "READY"),
        ("started", result.id, "RUNNING"),
        ("finished", result.id, end),
    ]
    assert heard[1][1].finished_at is None
    assert heard[2][1] == reread(result)
    logged = [each.exc_info[0] for each in caplog.records if each.levelname == "ERROR"]
    assert logged == [OutOfStock] * (end == "FAILED")


def test_a_receiver_that_raises_changes_nothing(drain, notes):
    def receiver(**kwargs):
        raise RuntimeError("a broken receiver")

    signals.task_started.connect(receiver)
    signals.task_finished.connect(receiver)
    try:
        result = tasks.write_note.enqueue("once")
        drain()
    finally:
        signals.task_started.disconnect(receiver)
        signals.task_finished.disconnect(receiver)
    assert (reread(result).status, notes()) == ("SUCCESSFUL", ["once"])
