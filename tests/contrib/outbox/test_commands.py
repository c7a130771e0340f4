"""`tenure relay` and `manage.py tenure_relay`, as an operator meets them."""

import sys

import httpx
import pytest

from tenure_cluster.local import free_ports
from tests.commands import tenure
from tests.contrib.outbox.databases import on_postgres, on_sqlite, texts
from tests.waiting import PATIENCE, until

for_both = pytest.mark.parametrize("framework", ["sqlalchemy", "django"])


def complaint(relay, status):
    assert relay.wait(PATIENCE) == status
    [line] = relay.output().splitlines()
    return line


@for_both
@on_sqlite
def test_it_relays_until_sigterm_and_serves_its_health(database, client, tenure_server):
    listen = f"127.0.0.1:{free_ports(1)[0]}"
    relay = database.start_relay(tenure_server.address, "--metrics-listen", listen)
    for text in ("first", "second"):
        database.add("jobs", text)
        until(lambda: database.count() == 0)

    until(lambda: httpx.get(f"http://{listen}/healthz", trust_env=False).status_code == 200)
    relay.terminate()

    assert relay.wait(PATIENCE) == 0
    assert texts(client, "jobs") == ["first", "second"]


@on_postgres
def test_it_takes_an_async_driver_and_another_table(database, client, tenure_server):
    database.add("jobs", "x")
    database.sql("CREATE SCHEMA shop; ALTER TABLE tenure_outbox SET SCHEMA shop")
    database.sql("ALTER TABLE shop.tenure_outbox RENAME TO jobs")
    url = database.url.set(drivername="postgresql+asyncpg").render_as_string(hide_password=False)

    relay = database.start_relay(tenure_server.address, url, "--schema=shop", "--table=jobs")

    until(lambda: texts(client, "jobs") == ["x"])
    relay.terminate()
    assert relay.wait(PATIENCE) == 0
    assert "Traceback" not in relay.output()


@for_both
def test_a_missing_table_gets_one_line(new_database, tenure_server):
    relay = new_database(empty=True).start_relay(tenure_server.address)

    assert "tenure_outbox" in complaint(relay, 1)


@for_both
@on_postgres
def test_a_wrong_password_is_not_printed(database, tenure_server):
    url = database.url.set(password="wrong-secret").render_as_string(hide_password=False)
    database.environment["TENURE_DATABASE_URL"] = url

    line = complaint(database.start_relay(tenure_server.address), 1)

    assert "password authentication failed" in line
    assert "secret" not in line


@on_sqlite
@pytest.mark.parametrize("framework", ["django"])
@pytest.mark.parametrize(
    ("option", "cause"), [("--database=typo", "no 'typo'"), ("--interval=-1", "interval")]
)
def test_a_mistake_in_djangos_command(option, cause, database, tenure_server):
    assert cause in complaint(database.start_relay(tenure_server.address, option), 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "TENURE_DATABASE_URL"),
        ("user:secret@127.0.0.1/shop", "is not like"),
        ("postgresql+psycopg://user:p@secret@127.0.0.1/shop", "%40"),
        ("postgresql+psycopg://user:secret/shop", "is not like"),
        ("postgresql+nodriver://user:secret@127.0.0.1/shop", "cannot be loaded"),
        ("postgresql+pg8000://user:secret@127.0.0.1/shop", "No module named 'pg8000'"),
        ("postgres://user:secret@127.0.0.1/shop", "begin with postgresql+psycopg://"),
        ("mysql://user:secret@127.0.0.1/shop", "PostgreSQL or SQLite, not mysql"),
        ("sqlite://user:secret@127.0.0.1/shop?password=secret", "does not suit sqlite"),
        ("sqlite:// --lease 100ms", "lease is 0.1 s"),
    ],
)
def test_a_mistake_gets_one_line_without_the_password(arguments, cause, monkeypatch):
    monkeypatch.delenv("TENURE_DATABASE_URL", raising=False)

    line = tenure("relay", *arguments.split()).complaint(2)

    assert cause in line
    assert "secret" not in line


def test_it_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)

    assert "tenure[sqlalchemy]" in tenure("relay", "sqlite://").complaint()
