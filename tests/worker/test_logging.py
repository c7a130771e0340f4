"""Failures are logged however the worker's module sets logging up."""

import pytest

from tests.waiting import PATIENCE

INI = """
[loggers]
keys = root
[handlers]
keys = console
[formatters]
keys =
[logger_root]
handlers = console
[handler_console]
class = StreamHandler
"""
CONSOLE = {"console": {"class": "logging.StreamHandler"}}
WITH_ROOT = {"version": 1, "handlers": CONSOLE, "root": {"handlers": ["console"]}}
OWN_LOGGER = {"version": 1, "handlers": CONSOLE, "loggers": {"shop": {"handlers": ["console"]}}}


@pytest.mark.parametrize(
    ("on_import", "in_the_job"),
    [
        ("logging.config.dictConfig({'version': 1})", ""),
        (f"logging.config.dictConfig({WITH_ROOT})", ""),
        (f"logging.config.dictConfig({OWN_LOGGER})", ""),
        ("logging.config.fileConfig('logging.ini')", ""),
        ("logging.basicConfig()", ""),
        ("import structlog; structlog.stdlib.recreate_defaults(log_level=None)", ""),
        ("", "logging.config.fileConfig('logging.ini')"),
    ],
    ids=["bare", "root", "own logger", "fileConfig", "basicConfig", "structlog", "in the job"],
)
def test_a_failure_is_logged_once(on_import, in_the_job, project, server, client):
    (project.directory / "logging.ini").write_text(INI)
    project.write(f"""
        import logging.config
        {on_import}
        app = tenure.Worker()

        @app.handler("jobs", "g", max_attempts=1)
        def handle(msg):
            {in_the_job}
            raise ValueError("no such shop")
    """)
    client.publish("jobs", "job")
    worker = project.start(server.address)
    project.await_log("now a dead letter")
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert project.log().count("failed with 'ValueError: no such shop'") == 1


@pytest.mark.parametrize("processes", [False, True])
def test_the_clients_warnings_are_logged_too(processes, project, server, client):
    project.write(f"""
        import logging.config
        logging.config.dictConfig({WITH_ROOT})
        app = tenure.Worker()

        @app.handler("jobs", "g", processes={processes})
        def handle(msg):
            with tenure.Client() as client:
                [other] = client.poll("others", "g")
                other.complete()
                other.complete(confirm=False)
    """)
    client.publish("others", "job")
    client.publish("jobs", "job")
    project.start(server.address)
    project.await_log("an unconfirmed settlement failed")
