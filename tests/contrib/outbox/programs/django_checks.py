"""Tests of the Django side. Settings are global, so test_django.py runs these in a process."""

import threading
from contextlib import suppress

import django
import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connections, transaction
from django.test import override_settings

import tenure
from tenure.contrib.django import outbox
from tests.contrib.outbox.databases import run_dry, texts

django.setup()

from tenure.contrib.django.models import OutboxRow  # noqa: E402

app = tenure.Worker()
greeted = []


@app.task(stream="greetings")
def greet(name: str, times: int = 1) -> None:
    greeted.append((name, times, tenure.current_message().id))


app.background(outbox.relay())


@pytest.fixture
def client(tenure_server):
    greeted.clear()
    with tenure.Client() as client:
        yield client


def test_the_migration_matches_the_model():
    call_command("makemigrations", "--check", "--dry-run")
    call_command("check", "--database=default", "--fail-level=WARNING")


def test_only_what_commits_is_run(tenure_server, client):
    with suppress(KeyError), transaction.atomic():
        outbox.enqueue(greet, "rolled back")
        raise KeyError
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic():
            outbox.enqueue(greet, "in a savepoint that was rolled back")
            raise KeyError
        with transaction.atomic():
            job_id = outbox.enqueue(greet.using(priority=3), "ada", times=2)

    tenure_server.drain(app)

    assert greeted == [("ada", 2, job_id)]
    assert not OutboxRow.objects.exists()


def test_every_call_joins_the_transaction(client):
    async def add_async():
        await outbox.aenqueue(greet, "ada")
        await outbox.apublish("jobs", json=[3], key="k")
        await outbox.aadd("jobs", tenure.Outgoing("4"))

    for roll_back in (True, False):
        with transaction.atomic():
            outbox.publish("jobs", "1", headers={"a": "100%s :b"})
            outbox.add("jobs", tenure.Outgoing("2"))
            async_to_sync(add_async)()
            transaction.set_rollback(roll_back)
    run_dry(outbox.relay(client))

    assert texts(client, "jobs") == ["1", "2", "[3]", "4"]
    assert next(client.replay("jobs")).headers == {"a": "100%s :b"}
    assert len(texts(client, "greetings")) == 1


def test_each_database_has_its_own_outbox(client):
    with transaction.atomic():
        outbox.publish("jobs", "rolled back")
        outbox.using("other").publish("jobs", "other")
        transaction.set_rollback(True)
    outbox.publish("jobs", "default")

    run_dry(outbox.using("other").relay(client))
    assert texts(client, "jobs") == ["other"]
    run_dry(outbox.relay(client))
    assert texts(client, "jobs") == ["other", "default"]


def test_a_mistake_is_refused_and_spoils_no_transaction(client):
    with transaction.atomic():
        with pytest.raises(tenure.InvalidArgument, match="stream name"):
            outbox.publish("no spaces", "x")
        with pytest.raises(tenure.InvalidArgument, match="no 'typo', only default, other"):
            outbox.using("typo").publish("jobs", "x")
        outbox.publish("jobs", "good")
    run_dry(outbox.relay(client))

    assert texts(client, "jobs") == ["good"]


def test_the_app_must_be_installed():
    with override_settings(INSTALLED_APPS=[]), pytest.raises(ImproperlyConfigured, match="APPS"):
        outbox.publish("jobs", "x")


def test_a_relay_does_not_publish_its_own_threads_uncommitted_rows(client):
    with transaction.atomic():
        outbox.publish("jobs", "uncommitted")
        with pytest.raises(tenure.InvalidArgument, match="TransactionTestCase"):
            outbox.relay(client)()
        transaction.set_rollback(True)

    transaction.set_autocommit(False)
    try:
        outbox.publish("jobs", "uncommitted")
        with pytest.raises(tenure.InvalidArgument, match="inside a transaction"):
            outbox.relay(client)()
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)
    assert texts(client, "jobs") == []


def test_a_relays_connection_closes_with_its_thread(client):
    used = []

    def relay_once():
        outbox.relay(client)()
        used.append(connections["default"])

    thread = threading.Thread(target=relay_once)
    thread.start()
    thread.join()

    assert used[0].connection is None


def test_the_model_shows_and_mends_a_parked_row(client):
    outbox.publish("jobs", "x")
    OutboxRow.objects.update(version=2)
    run_dry(outbox.relay(client))
    assert "format 2" in OutboxRow.objects.get(parked=True).error

    OutboxRow.objects.update(version=1, parked=False)
    run_dry(outbox.relay(client))
    assert texts(client, "jobs") == ["x"]
