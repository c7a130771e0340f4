"""The real relay commands of both frameworks, killed, frozen and cut off."""

import os
import random
import signal
import threading
from collections import defaultdict
from contextlib import closing

import pytest

import tenure
from tests.contrib.outbox.databases import PROGRAMS, on_postgres, on_sqlite, outbox, run_dry, texts
from tests.relay import Relay as TcpRelay
from tests.waiting import PATIENCE, until

pytestmark = pytest.mark.parametrize("framework", ["sqlalchemy", "django"])

PAYLOADS = [f"job number {n}" for n in range(6)]
LONG_LEASE = ("--lease", "600")


@pytest.fixture
def client(server):
    with tenure.Client(server.address) as client:
        yield client


def assert_that_another_relay_finishes(database, client, *, stored, leased):
    assert len(texts(client, "jobs")) == stored
    assert database.count("holder IS NOT NULL") == leased
    relay = outbox.relay(database.engine, client)
    if leased:
        assert not relay()
        database.end_holds()
    run_dry(relay)
    assert (texts(client, "jobs"), database.count()) == (PAYLOADS, 0)


@pytest.mark.parametrize(
    ("step", "stored", "leased"),
    [("chosen", 0, 0), ("leased", 0, 6), ("read", 0, 6), ("published", 6, 6), ("deleted", 6, 0)],
)
def test_a_relay_killed_between_steps(step, stored, leased, database, server, client):
    database.add("jobs", *PAYLOADS)

    relay = database.start_relay(server.address, *LONG_LEASE, stop=("SIGKILL", step))

    assert relay.wait(PATIENCE) == -signal.SIGKILL
    assert_that_another_relay_finishes(database, client, stored=stored, leased=leased)


def test_a_relay_killed_in_the_middle_of_a_publish(database, server, client):
    """It has had answers for three rows. The fourth is stored, but it never reads the answer."""
    sent = threading.Event()

    def gate(data, inbound):
        if PAYLOADS[3].encode() in data:
            relay.send_signal(signal.SIGSTOP)
            sent.set()

    database.add("jobs", *PAYLOADS, key="k")
    with closing(TcpRelay(server.address, new_gate=lambda: gate)) as proxy:
        relay = database.start_relay(proxy.address, *LONG_LEASE)
        assert sent.wait(PATIENCE)
        until(lambda: len(texts(client, "jobs")) == 4)
        relay.kill()
        relay.wait()

    assert database.count() >= 3
    assert_that_another_relay_finishes(database, client, stored=4, leased=database.count())


@on_sqlite
def test_a_relay_killed_before_sqlite_commits_its_delete(database, server, client):
    database.add("jobs", *PAYLOADS)

    relay = database.start_relay(server.address, *LONG_LEASE, stop=("SIGKILL", "deleting"))

    assert relay.wait(PATIENCE) == -signal.SIGKILL
    assert_that_another_relay_finishes(database, client, stored=6, leased=6)


@on_postgres
def test_a_relay_killed_before_postgres_commits_its_delete(database, server, client):
    database.add("jobs", *PAYLOADS)
    database.sql("""
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER at_commit AFTER DELETE ON tenure_outbox INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION wait()
    """)
    relay = database.start_relay(server.address, *LONG_LEASE)
    committing = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    [(backend,)] = until(lambda: database.sql(committing))

    relay.kill()
    database.sql(f"SELECT pg_terminate_backend({backend})")

    database.sql("DROP TRIGGER at_commit ON tenure_outbox")
    assert_that_another_relay_finishes(database, client, stored=6, leased=6)


def test_a_frozen_relay_loses_its_rows_and_does_not_publish_them_later(database, server, client):
    client.declare_stream("jobs", dedupe_window=0)
    client.declare_stream("later")
    database.add("jobs", *PAYLOADS)
    frozen = database.start_relay(server.address, "--lease", "1", stop=("SIGSTOP", "read"))
    assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])

    relay = outbox.relay(database.engine, client)
    until(lambda: not (relay() or database.count()))
    database.add("later", "x")
    frozen.send_signal(signal.SIGCONT)
    until(lambda: texts(client, "later"))

    assert texts(client, "jobs") == PAYLOADS


@on_postgres
def test_a_relay_that_freezes_as_it_writes_holds_no_lock(database, server):
    database.add("jobs", *PAYLOADS)
    frozen = database.start_relay(server.address, stop=("SIGSTOP", "written"))
    assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])

    database.sql("LOCK TABLE tenure_outbox NOWAIT")

    assert database.count("holder IS NOT NULL") == 6


@on_postgres
def test_a_relay_waits_through_a_crash_of_the_database(database, postgres, server, client):
    relay = database.start_relay(server.address)
    database.add("jobs", "before")
    until(lambda: database.count() == 0)

    postgres.crash()
    try:
        until(lambda: "the relay cannot use its table" in relay.output())
    finally:
        postgres.start()
    database.add("jobs", "after")

    until(lambda: texts(client, "jobs") == ["before", "after"])
    assert database.url.password not in relay.output()


def test_several_relays_and_writers_with_relays_and_leaders_killed(database, cluster):
    def start_relay():
        return database.start_relay(cluster.address, "--lease", "2", "--interval", "0.02")

    def stored():
        return [record for stream in ("narrow", "wide") for record in client.replay(stream)]

    def await_progress():
        before = len(stored())
        until(lambda: len(stored()) > before + 50, timeout=2 * PATIENCE)

    def kill_a_relay():
        # While rows are leased, so that it has a good chance of being the one that holds them.
        until(lambda: database.count("holder IS NOT NULL"))
        relays.pop(random.randrange(len(relays))).kill()
        relays.append(start_relay())

    if database.engine.name == "sqlite":
        database.sql("PRAGMA journal_mode = WAL")
        database.environment["TENURE_DATABASE_URL"] += "?timeout=30"
    with tenure.Client(cluster.address) as client:
        client.declare_stream("narrow")
        client.declare_stream("wide", shards=3)
        relays = [start_relay() for _ in range(3)]
        writers = [database.start(PROGRAMS / "writer.py", database.framework, n) for n in "xyz"]
        for turn in range(4):
            await_progress()
            kill_a_relay()
            if turn == 1:
                shard = client.declare_stream("narrow").shard_ids[0]
                cluster.kill(until(lambda shard=shard: client.status().shards[shard].leader))
        await_progress()
        for writer in writers:
            writer.terminate()
        assert [writer.wait(PATIENCE) for writer in writers] == [0, 0, 0]
        until(lambda: database.count() == 0, timeout=2 * PATIENCE)
        records = stored()

    committed = [name for (name,) in database.sql("SELECT name FROM orders")]
    assert sorted(record.text for record in records) == sorted(committed)
    numbers = defaultdict(list)
    for record in records:
        if record.key:
            numbers[record.stream, record.key].append(int(record.text.split()[1]))
    assert all(each == sorted(each) for each in numbers.values())
    assert [relay.poll() for relay in relays] == [None] * 3
