"""Each test that asks for a database runs on SQLite, and under `-m postgres` on PostgreSQL."""

import itertools
import shutil
from contextlib import ExitStack, closing

import pytest

import tenure
from tests.contrib.outbox import postgres as postgres_server
from tests.contrib.outbox.databases import Database, outbox

_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgres():
    with postgres_server.running() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def dialect(request):
    return request.param


@pytest.fixture
def framework():
    """Whose table and whose relay command. Tests override this."""
    return "sqlalchemy"


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    """Where the tables are made once, to be copied for each test."""
    return tmp_path_factory.mktemp("templates"), {}


@pytest.fixture
def new_database(request, dialect, framework, templates, tmp_path):
    server = request.getfixturevalue("postgres") if dialect == "postgresql" else None
    template_directory, made = templates

    def create(directory, template=None):
        name = f"test_{next(_numbers)}"
        if server:
            server.administer(f"CREATE DATABASE {name} TEMPLATE {template or 'template1'}")
        elif template:
            shutil.copy(template, directory / name)
        url = server.url(name) if server else f"sqlite:///{directory / name}"
        return Database(url, framework, directory)

    def new(*, empty=False):
        if not empty and (dialect, framework) not in made:
            with closing(create(template_directory)) as template:
                template.create_tables()
            made[dialect, framework] = template.url.database
        database = create(tmp_path, None if empty else made[dialect, framework])
        if server:
            opened.callback(server.administer, f"DROP DATABASE {database.url.database} (FORCE)")
        return opened.enter_context(closing(database))

    with ExitStack() as opened:
        yield new


@pytest.fixture
def database(new_database):
    return new_database()


@pytest.fixture
def client(tenure_server):
    with tenure.Client(tenure_server.address) as client:
        yield client


@pytest.fixture
def relay(database, client):
    return outbox.relay(database.engine, client)
