"""Adding records through SQLAlchemy, and what becomes of each argument."""

import gc
import io
import math
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata, produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations import Operations
from opentelemetry.sdk.trace import TracerProvider
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import tenure
from tenure.contrib.sqlalchemy import Outbox
from tests.contrib.outbox.databases import (
    metadata,
    on_postgres,
    on_sqlite,
    outbox,
    run_dry,
    texts,
    with_savepoints,
)
from tests.waiting import until

ASYNC_DRIVERS = {
    "sqlite": ["sqlite+aiosqlite"],
    "postgresql": ["postgresql+asyncpg", "postgresql+psycopg_async"],
}
WRITERS = {
    "session": Session,
    "scoped_session": lambda engine: scoped_session(sessionmaker(engine)),
    "connection": sa.Engine.connect,
}


@pytest.fixture
def greeting():
    """A worker, its task, and the calls that the task has had."""
    app, calls = tenure.Worker(), []

    @app.task(stream="greetings")
    def greet(name: str, session: int = 1) -> None:
        calls.append((name, session, tenure.current_message().id))

    return app, greet, calls


@pytest.mark.parametrize("kind", WRITERS)
def test_only_what_commits_is_run(kind, database, tenure_server, greeting):
    app, greet, calls = greeting
    app.background(outbox.relay(with_savepoints(database.engine)))
    writer = WRITERS[kind](database.engine)

    with writer.begin_nested():
        outbox.enqueue(writer, greet, "released, and then rolled back")
    writer.rollback()
    with writer.begin_nested() as savepoint:
        outbox.enqueue(writer, greet, "in a savepoint that was rolled back")
        savepoint.rollback()
    job_id = outbox.enqueue(writer, greet.using(priority=3), "ada", session=2)
    tenure_server.drain(app)
    assert calls == []

    writer.commit()
    writer.close()
    tenure_server.drain(app)
    assert calls == [("ada", 2, job_id)]
    assert database.count() == 0


@pytest.mark.parametrize("connect", [AsyncSession, lambda engine: engine.connect()])
async def test_async_writers_and_a_relay_on_their_url(connect, database, dialect, client, greeting):
    for driver in ASYNC_DRIVERS[dialect]:
        engine, stream = create_async_engine(database.url.set(drivername=driver)), driver[-7:]
        async with connect(engine) as writer:
            for end in (writer.rollback, writer.commit):
                await outbox.aenqueue(writer, greeting[1], "ada")
                await outbox.apublish(writer, stream, json=[1])
                await outbox.aadd(writer, stream, tenure.Outgoing("2"))
                await outbox.aadd(writer, "deleted", tenure.Outgoing("3"))
                await end()
            with pytest.raises(TypeError, match="await aenqueue"):
                outbox.publish(writer, stream, "would be lost")
        await engine.dispose()
        client.declare_stream("deleted")
        client.delete_stream("deleted")

        with pytest.raises(TypeError, match=r"give its \.url"):
            outbox.relay(engine)
        run_dry(outbox.relay(engine.url, client))

        assert texts(client, stream) == ["[1]", "2"]
    assert len(texts(client, "greetings")) == len(ASYNC_DRIVERS[dialect])
    assert database.count() == database.count("stream = 'deleted'")
    assert database.count("error LIKE 'NotFound%'")
    gc.collect()
    until(lambda: "tenure-relay" not in [thread.name for thread in threading.enumerate()])


@on_sqlite
@pytest.mark.parametrize("worker_first", [True, False])
def test_a_job_outlasts_retention_only_once_it_has_a_group(
    worker_first, database, relay, tenure_server, greeting
):
    app, greet, calls = greeting
    if worker_first:
        tenure_server.drain(app)
    with database.engine.begin() as connection:
        outbox.enqueue(connection, greet, "ada")
    run_dry(relay)
    tenure_server.advance(timedelta(days=8))
    tenure_server.drain(app)

    assert bool(calls) == worker_first


@on_sqlite
def test_only_a_relay_without_an_address_follows_the_fixture(database, client, server):
    database.add("jobs", "default")
    run_dry(outbox.relay(database.engine))
    with tenure.Client(server.address) as elsewhere:
        database.add("jobs", "given")
        run_dry(outbox.relay(database.engine, elsewhere))

        assert (texts(client, "jobs"), texts(elsewhere, "jobs")) == (["default"], ["given"])


@on_sqlite
async def test_a_relay_in_a_worker_publishes_to_the_workers_cluster(
    database, start_server, monkeypatch
):
    workers, default = start_server(), start_server()
    monkeypatch.setenv("TENURE_ADDRESS", default.address)
    app = tenure.Worker(workers.address)
    app.background(outbox.relay(database.engine))
    database.add("jobs", "row")
    with tenure.Client(workers.address) as client:
        client.declare_stream("jobs")
        async with app.running():
            until(lambda: texts(client, "jobs") == ["row"])


def test_a_relay_leaves_a_shared_engines_transactions_alone(database, client, relay):
    database.add("jobs", "committed")
    run_dry(relay)
    with database.engine.connect() as connection:
        outbox.publish(connection, "jobs", "rolled back")
    run_dry(relay)

    assert texts(client, "jobs") == ["committed"]


@pytest.mark.parametrize("pool", [sa.StaticPool, sa.SingletonThreadPool])
def test_a_relay_refuses_to_share_the_writers_connection(pool):
    with pytest.raises(tenure.InvalidArgument, match="keep SQLite in a file"):
        outbox.relay(sa.create_engine("sqlite://", poolclass=pool))


def test_a_record_arrives_as_it_was_given(database, client, relay):
    payload, odd = bytes(range(256)), "'); DROP TABLE x; -- \0 é 😀 %s :name"
    [record_id] = database.add("a:b", payload, key=odd, headers={odd: odd, "": ""}, priority=-7)
    assert database.add("a:b", "", id=odd) == [odd]
    run_dry(relay)

    first, second = client.replay("a:b")
    assert (first.payload, first.key, first.id, first.priority) == (payload, odd, record_id, -7)
    assert first.headers == {odd: odd, "": ""}
    assert (second.payload, second.key, second.id, second.headers) == (b"", None, odd, {})


@on_sqlite
def test_a_bad_record_is_refused_in_the_callers_own_call(database, greeting):
    mistakes = [
        (tenure.InvalidArgument, "stream name", {"stream": "no spaces"}),
        (tenure.TooLarge, "the key", {"key": "k" * 1025}),
        (tenure.TooLarge, "the payload", {"payload": bytes(32 * 2**20 + 1)}),
        (tenure.TooLarge, "header", {"headers": {str(n): "" for n in range(65)}}),
        (TypeError, "header 'a'", {"headers": {"a": 1}}),
        (tenure.InvalidArgument, "priority", {"priority": 101}),
        (tenure.InvalidArgument, "unique needs an id", {"unique": True}),
        (tenure.InvalidArgument, "delay", {"delay": timedelta(days=367)}),
        (tenure.InvalidArgument, "delay", {"delay": datetime.now(UTC) + timedelta(days=367)}),
        (tenure.InvalidArgument, "naive", {"expires": datetime(2030, 1, 1)}),  # noqa: DTZ001
        (tenure.InvalidArgument, "nan", {"expires": math.nan}),
        (TypeError, "exactly one", {"json": 1}),
        (TypeError, "timeout", {"timeout": 1}),
    ]
    with database.engine.begin() as connection:
        for error, cause, arguments in mistakes:
            with pytest.raises(error, match=cause):
                outbox.publish(connection, **{"stream": "jobs", "payload": "x", **arguments})
        with pytest.raises(TypeError, match=r"tenure\.Task"):
            outbox.enqueue(connection, print)
        with pytest.raises((TypeError, ValueError), match="name"):
            outbox.enqueue(connection, greeting[1])
        with pytest.raises(TypeError, match=r"tenure\.Outgoing"):
            outbox.add(connection, "jobs", b"x")
    with pytest.raises(TypeError, match="not Engine"):
        outbox.publish(database.engine, "jobs", "x")
    assert database.count() == 0


def test_another_kind_of_database_is_refused():
    def compile_for_mysql(statement, *_):
        statement.compile(dialect=sa.make_url("mysql://").get_dialect()())

    session = Session()
    session.execute = compile_for_mysql
    with pytest.raises(tenure.InvalidArgument, match="PostgreSQL or SQLite, not mysql"):
        outbox.publish(session, "jobs", "x")


def test_delays_and_expiries_count_from_the_enqueue(database, client, relay, tenure_server):
    def leased():
        return [each.text for each in client.poll("jobs", "workers", limit=10, lease=40_000)]

    client.declare_group("jobs", "workers")
    database.add("jobs", "overdue", delay=600)
    database.add("jobs", "expired", expires=timedelta(minutes=10))
    database.add("jobs", "never expires", expires=math.inf)
    database.add("jobs", "had no time", expires=0)
    database.add("jobs", "an hour left", delay=7200)
    database.add("jobs", "expires before it is due", delay=7200, expires=7000)
    database.add("jobs", "dated", delay=datetime.now(UTC) + timedelta(hours=2))
    database.sql("UPDATE tenure_outbox SET enqueued_at_ms = enqueued_at_ms - 3600000")
    run_dry(relay)

    assert leased() == ["overdue", "never expires"]
    tenure_server.advance(3300)
    assert leased() == []
    tenure_server.advance(300)
    assert leased() == ["an hour left"]
    tenure_server.advance(3900)
    assert leased() == ["dated"]


def test_the_trace_context_is_the_callers(database, client, relay):
    tracer = TracerProvider().get_tracer("test")
    with tracer.start_as_current_span("request") as span:
        database.add("jobs", "traced")
    database.add("jobs", "not traced")
    with tracer.start_as_current_span("relay"):
        run_dry(relay)

    traced, not_traced = client.replay("jobs")
    assert f"{span.get_span_context().span_id:016x}" in traced.headers["traceparent"]
    assert not_traced.headers == {}


def test_alembic_writes_a_migration_that_needs_no_tenure(new_database, client):
    database = new_database(empty=True)
    with database.engine.begin() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        upgrade = produce_migrations(context, metadata).upgrade_ops
        code = render_python_code(upgrade, migration_context=context)
        exec(f"if True:\n    {code}", {"sa": sa, "op": Operations(context)})

        assert compare_metadata(context, metadata) == []
    database.add("jobs", "x")
    run_dry(outbox.relay(database.engine, client))
    assert texts(client, "jobs") == ["x"]


@on_postgres
@pytest.mark.parametrize("is_translated", [False, True])
def test_a_table_of_another_name_in_another_schema(is_translated, database, client):
    database.sql('CREATE SCHEMA "Shop 1"')
    engine = database.engine.execution_options(schema_translate_map={"tenant": "Shop 1"})
    own = Outbox(sa.MetaData(), "order", schema="tenant" if is_translated else "Shop 1")
    with engine.begin() as connection:
        own.table.create(connection)
        own.publish(connection, "jobs", "x")

    run_dry(own.relay(engine, client))

    assert texts(client, "jobs") == ["x"]


def test_a_type_checker_sees_a_tasks_signature(tmp_path):
    (tmp_path / "program.py").write_text("""\
import sqlalchemy as sa, tenure
from sqlalchemy.orm import Session
from tenure.contrib.django import outbox as django_outbox
from tenure.contrib.sqlalchemy import Outbox
app, outbox = tenure.Worker(), Outbox(sa.MetaData())
@app.task
def resize(width: int) -> None: ...
outbox.enqueue(Session(), resize.using(key="k"), width=1)
django_outbox.enqueue(resize, 1)
outbox.enqueue(Session(), resize, "wide")
django_outbox.enqueue(resize, width="wide")
outbox.publish(Session(), "jobs", json=1, priority="high")
""")
    command = [sys.executable, "-m", "mypy", "--strict", str(tmp_path / "program.py")]

    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout

    assert [line.split(":")[1] for line in io.StringIO(output) if "error:" in line] == [
        "10",
        "11",
        "12",
    ]
