"""Queues, priorities, delays and aliases."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction
from django.tasks import default_task_backend, task, task_backends
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.test import override_settings
from django.utils import timezone
from shop import tasks
from shop.models import Order

import tenure
from tenure.contrib.django import outbox


def test_a_task_waits_for_a_worker_and_then_writes_to_the_database(drain, transactional_db):
    order = Order.objects.create(item="tea")
    tasks.ship.enqueue(order.id)
    assert not Order.objects.get().shipped
    drain()
    assert Order.objects.get().shipped


async def test_an_async_task_is_enqueued_run_and_read_without_blocking_calls(
    transactional_db, drain
):
    order = await Order.objects.acreate(item="tea")
    result = await tasks.send_receipt.aenqueue(order.id)
    assert (await tasks.send_receipt.aget_result(result.id)).status == "READY"
    drain()
    await result.arefresh()
    assert result.return_value == "receipt for tea"


def test_a_higher_priority_runs_first(drain, notes):
    for priority in (-100, 0, 100, 5.0):
        tasks.write_note.using(priority=priority).enqueue(priority)
    drain()
    assert notes() == ["100", "5.0", "0", "-100"]


@pytest.mark.parametrize("use_tz", [True, False])
def test_run_after_holds_a_task_back(tenure_server, drain, use_tz):
    with override_settings(USE_TZ=use_tz):
        due = timezone.now() + timedelta(days=30)
        result = tasks.echo.using(run_after=due).enqueue()
        tenure_server.advance(timedelta(days=30, minutes=-5))
        drain()
        stored = tasks.echo.get_result(result.id)
        assert (stored.status, stored.task.run_after) == ("READY", due)

        tenure_server.advance(timedelta(minutes=10))
        drain()
        result.refresh()
        assert result.status == "SUCCESSFUL"
        assert abs(result.finished_at - timezone.now()) < timedelta(minutes=5)


def test_a_run_after_in_the_past_runs_at_once_and_one_too_far_off_is_refused(drain, notes):
    tasks.write_note.using(run_after=datetime(1960, 1, 1, tzinfo=UTC)).enqueue("late")
    with pytest.raises(tenure.InvalidArgument, match="366"):
        tasks.write_note.using(run_after=timezone.now() + timedelta(days=400)).enqueue("early")
    drain()
    assert notes() == ["late"]


def test_a_worker_takes_only_its_own_queues_and_alias(tenure_server, client, drain, notes):
    tasks.write_note.enqueue("default")
    tasks.write_note.using(queue_name="mail").enqueue("mail")
    elsewhere = tasks.write_note.using(backend="patient").enqueue("patient")
    assert {place: ledger.ready for place, ledger in client.ledgers().items()} == {
        ("django.default.default", "workers"): 1,
        ("django.default.mail", "workers"): 1,
        ("django.patient.default", "workers"): 1,
    }
    tenure_server.drain(default_task_backend.worker(["mail"]))
    assert notes() == ["mail"]
    drain()
    assert notes() == ["mail", "default"]
    drain("patient")
    elsewhere.refresh()
    assert (elsewhere.status, elsewhere.backend) == ("SUCCESSFUL", "patient")
    with pytest.raises(TaskResultDoesNotExist):
        default_task_backend.get_result(elsewhere.id)


def test_with_an_empty_list_of_queues_any_may_be_used(tenure_server, configure):
    backend = configure(QUEUES=[], OPTIONS={"STREAM_PREFIX": "shop"})
    result = tasks.echo.using(queue_name="q" * 32).enqueue()
    with pytest.raises(tenure.InvalidArgument, match="name the queues"):
        backend.worker()
    tenure_server.drain(backend.worker(["q" * 32]))
    assert backend.get_result(result.id).task.queue_name == "q" * 32
    queue, _, _, nonce = result.id.split(":")
    assert len(f"{queue}:255:{10**12}:{nonce}") < 64
    for name in ("q" * 33, "two words", "a:b", ""):
        with pytest.raises(InvalidTask, match="must match"):
            tasks.echo.using(queue_name=name)


def test_a_stream_may_have_several_shards(client, drain):
    client.declare_stream("django.default.default", shards=3)
    results = [tasks.echo.enqueue(number) for number in range(30)]
    drain()
    assert len({each.id.split(":")[1] for each in results}) > 1
    values = [tasks.echo.get_result(each.id).return_value["args"] for each in results]
    assert values == [[number] for number in range(30)]


def test_what_could_never_run_is_refused_and_nothing_is_stored(client):
    with pytest.raises(InvalidTask, match="not valid for backend"):
        tasks.echo.using(queue_name="unlisted")
    with pytest.raises(InvalidTask, match="is a generator"):
        task(tasks.generator)
    with pytest.raises(InvalidTask, match=r"is a function, not a django\.tasks\.Task"):
        task(tasks.plain_function).enqueue()
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(timezone.now())
    with pytest.raises(ValueError, match="JSON"):
        tasks.echo.enqueue(float("nan"))
    assert client.streams() == []


def test_an_outage_is_raised_after_the_call_timeout(configure, unused_tcp_port):
    backend = configure(OPTIONS={"ADDRESS": f"127.0.0.1:{unused_tcp_port}", "CALL_TIMEOUT": 0.1})
    with pytest.raises(tenure.Unavailable):
        tasks.echo.enqueue()
    with pytest.raises(tenure.Unavailable):
        backend.get_result("default:0:0:abc")


def test_the_back_ends_of_all_threads_share_one_client(tenure_server):
    tasks.echo.enqueue()
    backends = []

    def enqueue():
        backends.append(task_backends["default"])
        tasks.echo.enqueue()

    def clients():
        return sum(thread.name == "tenure" for thread in threading.enumerate())

    before = clients()
    for _ in range(10):
        thread = threading.Thread(target=enqueue)
        thread.start()
        thread.join()
    assert len(set(backends)) == 10
    assert 0 < clients() <= before


def test_the_outbox_starts_a_task_by_its_payload(tenure_server, transactional_db, notes):
    with transaction.atomic():
        with pytest.raises(TypeError, match=r"not django\.tasks\..*outbox's publish"):
            outbox.enqueue(tasks.write_note, "refused")
        call = {"version": 1, "task": "shop.tasks.write_note", "kwargs": {"text": "committed"}}
        outbox.publish("django.default.default", json=call)
    app = default_task_backend.worker()
    app.background(outbox.relay())
    tenure_server.drain(app)
    assert notes() == ["committed"]


def test_a_schedule_can_enqueue_a_task(tenure_server, client, drain, notes):
    call = {"version": 1, "task": "shop.tasks.write_note", "args": ["tick"]}
    client.declare_schedule("hourly", "django.default.default", every=3600, json=call)
    tenure_server.advance(3600)
    drain()
    assert notes() == ["tick"]


def test_a_task_outlasts_retention_in_a_stream_that_another_program_began(
    tenure_server, client, configure, drain, notes
):
    configure(OPTIONS={"STREAM_PREFIX": "begun"})
    client.publish("begun.default", json={"version": 1, "task": "shop.tasks.echo"})
    tasks.write_note.enqueue("kept")
    tenure_server.advance(timedelta(days=8))
    drain()
    assert notes() == ["kept"]
