"""A database with an outbox's table, and the programs that use it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from tenure.contrib.sqlalchemy import Outbox
from tests.environment import inherited_environment
from tests.waiting import PATIENCE

PROGRAMS = Path(__file__).parent / "programs"
RELAY_COMMANDS = {
    "sqlalchemy": ["-m", "tenure._cli", "relay"],
    "django": ["-m", "django", "tenure_relay"],
}

on_postgres = pytest.mark.parametrize(
    "dialect", [pytest.param("postgresql", marks=pytest.mark.postgres)]
)
on_sqlite = pytest.mark.parametrize("dialect", ["sqlite"])

metadata = sa.MetaData()
outbox = Outbox(metadata)
orders = sa.Table("orders", metadata, sa.Column("name", sa.Text, primary_key=True))


def with_savepoints(engine):
    """Python's SQLite driver begins no transaction before a SAVEPOINT, unless it is told to."""
    if engine.name == "sqlite":
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


class Database:
    """Both frameworks' tables have the same columns, so SQLAlchemy can fill and read either."""

    def __init__(self, url, framework, directory):
        self.url, self.framework, self._directory = sa.make_url(url), framework, directory
        self.engine = sa.create_engine(url, pool_pre_ping=True)
        self.environment = {
            "PYTHONPATH": os.pathsep.join(map(str, [PROGRAMS, Path(__file__).parents[3]])),
            "DJANGO_SETTINGS_MODULE": "django_settings",
            "TENURE_DATABASE_URL": url,
        }
        self._processes = []

    def create_tables(self):
        if self.framework == "django":
            self.run("-m", "django", "migrate")
        metadata.create_all(self.engine)

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement))
            return result.all() if result.returns_rows else None

    def add(self, stream, *payloads, **options):
        with self.engine.begin() as connection:
            return [outbox.publish(connection, stream, each, **options) for each in payloads]

    def count(self, condition="true"):
        return self.sql(f"SELECT count(*) FROM tenure_outbox WHERE {condition}")[0][0]

    def end_holds(self):
        """As if every lease and pause had run out."""
        self.sql("UPDATE tenure_outbox SET held_until_ms = 0")

    def start(self, *arguments, **variables):
        """Start Python. The process has an `output()`."""
        path = (
            self._directory / f"{self.url.database.rpartition('/')[2]}-{len(self._processes)}.log"
        )
        with path.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self._directory,
                env={**inherited_environment(), **self.environment, **variables},
                stdout=log,
                stderr=log,
            )
        process.output = path.read_text
        self._processes.append(process)
        return process

    def run(self, *arguments, status=0, **variables):
        process = self.start(*arguments, **variables)
        assert process.wait(4 * PATIENCE) == status, process.output()
        return process.output()

    def start_relay(self, address, *options, stop=None):
        """Run the framework's command. `stop` is a signal's name and a step of `stopping.py`."""
        command = RELAY_COMMANDS[self.framework]
        if stop:
            command = [PROGRAMS / "stopping.py", *stop, *command[1:]]
        return self.start(*command, "--address", address, *options)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            print(f"--- {process.args[1:]}\n{process.output()}")
        self.engine.dispose()


def run_dry(relay):
    for _ in range(1000):
        if not relay():
            return
    raise AssertionError("the relay never ran out of work")


def texts(client, stream):
    client.declare_stream(stream)
    return [record.text for record in client.replay(stream)]
