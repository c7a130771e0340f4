"""Connections that PostgreSQL ends between two jobs."""

import pytest

from tests.contrib.outbox import postgres

pytestmark = pytest.mark.postgres

END_CONNECTIONS = """
    SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = 'shop'
"""


@pytest.fixture(scope="module")
def database():
    with postgres.running() as server:
        yield server


@pytest.mark.parametrize(
    ("module", "task", "second"),
    [
        ("tasks", "use_connection", "reused"),
        ("tasks", "use_connection_async", "reused"),
        ("jobs", "use_connection", "reused"),
        ("jobs", "use_connection_async", "new"),
    ],
)
def test_the_next_job_gets_a_working_connection(project, database, module, task, second):
    settings = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "HOST": "127.0.0.1",
        "PORT": database.port,
        "USER": "tests",
        "PASSWORD": postgres.PASSWORD,
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": {"application_name": "shop"},
    }
    project.configure(f'DATABASES["default"] = {settings}')
    project.start_worker(*(["--app", "shop.jobs:app"] if module == "jobs" else []))
    project.shell(f"from shop.{module} import {task} as task; task.enqueue(); task.enqueue()")
    assert project.await_notes(2) == ["new", second]

    database.administer(END_CONNECTIONS)
    project.shell(f"from shop.{module} import {task} as task; task.enqueue()")
    assert project.await_notes(3)[2] == "new"
    assert "failed" not in project.log()
