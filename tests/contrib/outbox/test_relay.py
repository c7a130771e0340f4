"""The relay that both frameworks share, called a batch at a time."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

import tenure
from tenure_cluster.local import free_ports
from tenure_cluster.security import keyring, starter
from tests.contrib.outbox.databases import on_postgres, outbox, run_dry, texts
from tests.relay import Relay as TcpRelay
from tests.waiting import until


@contextmanager
def before_statement(database, opening, action):
    """An engine that calls `action` once, before the first statement that opens so."""
    engine, actions = sa.create_engine(database.url), [action]

    @sa.event.listens_for(engine, "before_cursor_execute")
    def act(connection, cursor, sql, *_):
        if actions and sql.strip().startswith(opening):
            actions.pop()()

    yield engine
    engine.dispose()
    assert not actions


def fail():
    raise ConnectionError("the database went away")


def publish_and_fail_to_delete(database, client):
    """Returns the relay, which has left its rows in the table."""
    with before_statement(database, "DELETE", fail) as engine:
        relay = outbox.relay(engine, client)
        with pytest.raises(tenure.TenureError, match="went away"):
            relay()
    return relay


def test_several_relays_do_not_need_the_dedupe_window(database, client):
    client.declare_stream("jobs", dedupe_window=0)
    relays = [outbox.relay(database.engine, client, lease=600) for _ in range(4)]
    expected = []
    with ThreadPoolExecutor(4) as threads:
        for turn in range(20):
            expected += (payloads := [f"{turn}.{n}" for n in range(10)])
            database.add("jobs", *payloads, key="k")
            list(threads.map(run_dry, relays))
    run_dry(relays[0])

    assert texts(client, "jobs") == expected


def test_a_relay_that_loses_the_first_rows_publishes_none_of_the_rest(database, client, relay):
    database.add("jobs", "1", "2", "3", key="k")

    def another_takes_the_first():
        database.sql("UPDATE tenure_outbox SET holder = 'x', held_until_ms = 9e15 WHERE id = 1")

    with before_statement(database, "UPDATE", another_takes_the_first) as engine:
        run_dry(outbox.relay(engine, client))
    assert texts(client, "jobs") == []
    assert database.count("held_until_ms = 0") == 2

    database.end_holds()
    run_dry(relay)
    assert texts(client, "jobs") == ["1", "2", "3"]


@on_postgres
def test_a_row_that_commits_late_is_not_passed_over(database, client, relay):
    with database.engine.begin() as slow:
        outbox.publish(slow, "jobs", "first id, last commit")
        database.add("jobs", "second id")
        run_dry(relay)
        assert texts(client, "jobs") == ["second id"]
    run_dry(relay)

    assert texts(client, "jobs") == ["second id", "first id, last commit"]


@on_postgres
def test_a_row_that_an_operator_has_locked_holds_up_only_its_stream(database, client, relay):
    database.add("locked", "1", "2")
    database.add("free", "3")
    with database.engine.begin() as operator:
        operator.execute(sa.text("SELECT 1 FROM tenure_outbox WHERE id = 1 FOR UPDATE"))
        run_dry(relay)
        assert (texts(client, "locked"), texts(client, "free")) == ([], ["3"])
    run_dry(relay)
    assert texts(client, "locked") == ["1", "2"]


def test_databases_and_reused_row_numbers_share_no_ids(database, new_database, client, relay):
    other = new_database()
    database.add("jobs", "same")
    other.add("jobs", "same")
    run_dry(relay)
    run_dry(outbox.relay(other.engine, client))
    database.add("jobs", "same")
    database.sql("UPDATE tenure_outbox SET id = 1")
    run_dry(relay)

    assert texts(client, "jobs") == ["same"] * 3


def test_a_late_relay_does_not_delete_a_new_row_with_an_old_number(database, client, relay):
    database.add("jobs", "old")
    late = publish_and_fail_to_delete(database, client)
    database.sql("DELETE FROM tenure_outbox")
    database.add("jobs", "new")
    database.sql("UPDATE tenure_outbox SET id = 1")

    run_dry(late)

    assert texts(client, "jobs") == ["old", "new"]


@pytest.mark.parametrize(
    ("window", "outage", "options", "copies"),
    [
        (600, 590, {}, 1),
        (600, 590, {"id": "mine"}, 1),
        (600, 700, {}, 2),
        (0, 0, {}, 2),
        (0, 0, {"id": "mine", "unique": True}, 1),
        (600, 700, {"id": "mine", "unique": True}, 1),
    ],
)
def test_what_once_rests_on(window, outage, options, copies, database, client, tenure_server):
    client.declare_stream("jobs", dedupe_window=window)
    client.declare_group("jobs", "workers")
    [record_id] = database.add("jobs", "x", **options)
    publish_and_fail_to_delete(database, client)

    tenure_server.advance(outage)
    database.end_holds()
    run_dry(outbox.relay(database.engine, client))

    assert [record.id for record in client.replay("jobs")] == [record_id] * copies
    assert database.count() == 0


def test_a_repeat_reaches_the_same_shard(database, server):
    with tenure.Client(server.address) as client:
        client.declare_stream("jobs", shards=3)
        ids = database.add("jobs", *map(str, range(50)))
        publish_and_fail_to_delete(database, client)
        database.end_holds()
        run_dry(outbox.relay(database.engine, client))
        records = list(client.replay("jobs"))

    assert sorted(record.id for record in records) == sorted(ids)
    assert len({record.shard for record in records}) == 3


def test_rows_with_one_id_of_the_users_are_one_job(database, client, relay):
    database.add("jobs", "first", "second", id="order-17")
    run_dry(relay)

    assert (texts(client, "jobs"), database.count()) == (["first"], 0)


def test_a_relay_that_outlives_an_outage_deletes_what_it_had_published(database, client):
    client.declare_stream("jobs", dedupe_window=0)
    database.add("jobs", "x")
    relay = publish_and_fail_to_delete(database, client)

    database.end_holds()
    run_dry(relay)

    assert (texts(client, "jobs"), database.count()) == (["x"], 0)


def test_a_full_stream_keeps_each_keys_order_and_holds_up_no_other(database, client, relay):
    client.declare_stream("full", max_bytes=65_536)
    client.declare_group("full", "workers")
    client.publish("full", bytes(50_000))
    large = "large" * 6000
    database.add("full", large, "small", key="k")
    database.add("other", "x")

    run_dry(relay)

    assert len(texts(client, "full")) == 1
    assert texts(client, "other") == ["x"]
    assert database.count("error LIKE 'StreamFull%' AND NOT parked") == 1

    client.update_stream("full", max_bytes=0)
    until(lambda: not (relay() or database.count()))
    assert texts(client, "full")[1:] == [large, "small"]


def test_the_rows_of_a_deleted_stream_wait_for_it_longer_each_time(database, client, relay, caplog):
    client.declare_stream("gone")
    client.delete_stream("gone")
    database.add("gone", *map(str, range(1500)))
    database.add("other", "x")
    for _ in range(8):
        database.end_holds()
        assert relay()
    assert not relay()

    assert texts(client, "other") == ["x"]
    waits = [each.args[1] for each in caplog.records if each.name == "tenure.relay"]
    assert waits == [0.5, 1, 2, 4, 8, 16, 32, 32]
    assert "the rows for 'gone' wait 32 s: NotFound" in caplog.text

    client.declare_stream("gone")
    database.end_holds()
    run_dry(relay)
    assert texts(client, "gone") == list(map(str, range(1500)))


def test_the_rows_of_a_forbidden_stream_wait(database, start_server, tmp_path):
    list(starter.create(files := tmp_path / "files", ["local"], []))
    tokens, ca = files / "common/tokens.toml", files / "common/ca.pem"
    token = keyring.add_token(tokens, "relay", {"publish": ["allowed"], "consume": ["allowed"]})
    database.add("allowed", "1")
    database.add("forbidden", "2")
    node = start_server(
        tokens=tokens, tls_cert=files / "local/node.pem", tls_key=files / "local/node.key"
    )
    with tenure.Client(node.address, token=token, tls_ca=ca) as client:
        run_dry(outbox.relay(database.engine, client))

        assert texts(client, "allowed") == ["1"]
    assert database.count() == database.count("error LIKE 'PermissionDenied%' AND NOT parked") == 1


def test_a_payload_past_the_servers_limit_is_parked(database, start_server, caplog):
    database.add("jobs", "before", bytes(2**20 + 1), "after", key="k")
    with tenure.Client(start_server(max_payload=2**20).address) as client:
        run_dry(outbox.relay(database.engine, client))

        assert texts(client, "jobs") == ["before", "after"]
    assert database.count() == database.count("parked AND error LIKE 'TooLarge%'") == 1
    [logged] = [each for each in caplog.records if each.name == "tenure.relay"]
    assert logged.levelno == logging.ERROR
    assert "parked 1 row(s) for 'jobs', from row 2: TooLarge" in logged.message


def test_only_the_row_that_spoils_a_batch_is_parked(database, start_server):
    now = datetime.now(UTC)
    slow_clock = start_server(frozen=True, at=int((now - timedelta(days=30)).timestamp()))
    with tenure.Client(slow_clock.address) as client:
        client.publish("jobs", "opens the route", priority=1)
        database.add("jobs", "too late for that clock", delay=now + timedelta(days=360))
        database.add("jobs", *map(str, range(70)))
        run_dry(outbox.relay(database.engine, client, lease=600))

        assert texts(client, "jobs")[1:] == list(map(str, range(70)))
    assert database.count() == database.count("parked") == 1


def test_rows_that_cannot_be_read_are_parked(database, client, relay):
    damage = {
        "version = 2": "has format 2, and this relay reads only format 1",
        "options = '{'": "not a valid record",
        "options = '[]'": "no id",
        """options = '{"id": "a", "colour": "\\u001b"}'""": "colour",
        """options = '{"id": "a", "priority": "high"}'""": "priority",
        """options = '{"id": "a", "delay": "\\u0000"}'""": "isoformat",
        "stream = 'no spaces'": "stream name",
    }
    database.add("jobs", *damage, "sound")
    for number, change in enumerate(damage, 1):
        database.sql(f"UPDATE tenure_outbox SET {change} WHERE id = {number}")
    run_dry(relay)

    assert texts(client, "jobs") == ["sound"]
    errors = database.sql("SELECT error FROM tenure_outbox WHERE parked ORDER BY id")
    for (error,), cause in zip(errors, damage.values(), strict=True):
        assert cause in error


def test_a_row_of_format_1_is_read(database, client, relay):
    options = {"id": "i", "key": "k", "headers": {"a": "b"}, "priority": 2, "unique": True}
    options |= {"delay": 1.5, "expires": "2999-01-01T00:00:00+00:00"}
    row = {"version": 1, "stream": "jobs", "enqueued_at_ms": 0, "payload": b"x"}
    with database.engine.begin() as connection:
        connection.execute(outbox.table.insert(), {**row, "options": json.dumps(options)})
    run_dry(relay)

    [job] = client.poll("jobs", "workers", wait=5)
    assert (job.text, job.id, job.key, job.headers, job.priority) == ("x", "i", "k", {"a": "b"}, 2)


def test_a_fault_of_the_client_parks_nothing(database, monkeypatch):
    monkeypatch.setenv("TENURE_ADDRESS", "http://not an address")
    database.add("jobs", "x")

    assert outbox.relay(database.engine)()

    assert database.count("error LIKE 'InvalidArgument%' AND NOT parked") == 1


def test_rows_wait_through_an_outage_of_the_cluster(database, start_server):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    database.add("jobs", "1", "2", key="k")
    with tenure.Client(address) as client:
        relay = outbox.relay(database.engine, client, lease=1)
        assert relay()
        assert database.count("error IS NOT NULL AND NOT parked") == 1

        start_server(listen=address)
        until(lambda: not (relay() or database.count()))
        assert texts(client, "jobs") == ["1", "2"]


def test_the_database_is_free_during_a_publish(database, server):
    added = []

    def write_meanwhile(data, inbound):
        if b"in flight" in data:
            added.extend(database.add("jobs", "added meanwhile"))
            database.sql("UPDATE tenure_outbox SET failures = 0")

    database.add("jobs", "in flight")
    with (
        closing(TcpRelay(server.address, new_gate=lambda: write_meanwhile)) as proxy,
        tenure.Client(proxy.address) as client,
    ):
        assert outbox.relay(database.engine, client)()

    assert len(added) == database.count() == database.count("error IS NULL") == 1


def test_a_batch_is_bounded_in_rows_and_in_bytes(database, client):
    relay = outbox.relay(database.engine, client, lease=600)
    database.add("jobs", *["x"] * 1001)
    assert relay()
    assert database.count() == 1

    database.add("jobs", *[bytes(3 * 2**20)] * 3, bytes(8 * 2**20))
    left = [relay() and database.count() for _ in range(3)]
    assert left == [2, 1, 0]


def test_streams_take_turns(database, client):
    relay = outbox.relay(database.engine, client, lease=600)
    for number in range(16):
        database.add(f"backlog-{number}", *["x"] * 130)
    database.add("urgent", "x")

    relay()
    assert database.count("stream = 'urgent'") == 1
    relay()
    assert database.count("stream = 'urgent'") == 0
    assert database.count()


def add_two_backlogs(database):
    """The first row of the earlier one is held."""
    database.sql("""
        INSERT INTO tenure_outbox (version, stream, enqueued_at_ms, options, payload, held_until_ms)
        SELECT 1, CASE WHEN n <= 30000 THEN 'held' ELSE 'jobs' END, 0, '{"id":"' || n || '"}', '',
            CASE WHEN n = 1 THEN 9e15 ELSE 0 END
        FROM generate_series(1, 60000) AS n
    """)


def plans_of_a_batch(database, client):
    engine, plans = sa.create_engine(database.url), []

    @sa.event.listens_for(engine, "before_cursor_execute")
    def explain(connection, cursor, sql, parameters, *_):
        with cursor.connection.transaction(force_rollback=True):
            cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", parameters)
            plans.append(cursor.fetchone()[0][0]["Plan"])

    assert outbox.relay(engine, client, lease=600)()
    engine.dispose()
    return plans


def most_rows_read(plan):
    rows = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    return max([rows * plan["Actual Loops"], *map(most_rows_read, plan.get("Plans", []))])


@on_postgres
def test_a_backlog_that_waits_is_not_searched(database, client):
    add_two_backlogs(database)
    database.sql("ANALYZE")

    streams, candidates, *_ = plans_of_a_batch(database, client)

    assert most_rows_read(streams) < 10
    assert most_rows_read(candidates) == 1000


@on_postgres
def test_a_burst_after_the_table_was_analyzed_empty_is_not_read_for_each_row(database, client):
    database.sql("ALTER TABLE tenure_outbox SET (autovacuum_enabled = off)")
    database.add("jobs", "x")
    database.sql("DELETE FROM tenure_outbox")
    database.sql("ANALYZE")
    add_two_backlogs(database)

    plans = plans_of_a_batch(database, client)

    assert max(map(most_rows_read, plans)) <= 60_000
    assert max(plan["Shared Hit Blocks"] for plan in plans) < 50_000


@pytest.mark.parametrize(
    ("error", "arguments"),
    [
        (tenure.InvalidArgument, {"lease": 0.5}),
        (tenure.InvalidArgument, {"lease": float("nan")}),
        (tenure.InvalidArgument, {"lease": timedelta(hours=2)}),
        (TypeError, {"lease": "10s"}),
        (TypeError, {"client": tenure.AsyncClient()}),
    ],
)
def test_bad_arguments_of_a_relay(error, arguments):
    with pytest.raises(error, match=next(iter(arguments))):
        outbox.relay("sqlite://", **arguments)
