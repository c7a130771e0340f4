"""The project's own tests. They need a process of their own, since Django is set up only once."""

from pathlib import Path

import django
import pytest
from django.core.management import call_command
from django.tasks import task_backends
from django.test import override_settings

import tenure

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0)


@pytest.fixture
def transactional_db():
    """Like pytest-django's: writes are committed, and removed after the test."""
    yield
    call_command("flush", interactive=False, verbosity=0)


@pytest.fixture
def client(tenure_server):
    with tenure.Client() as client:
        yield client


@pytest.fixture
def drain(tenure_server):
    return lambda alias="default": tenure_server.drain(task_backends[alias].worker())


@pytest.fixture
def notes():
    file = Path("notes")
    file.write_text("")
    return lambda: file.read_text().splitlines()


@pytest.fixture
def configure():
    """Replace the entries of the default back end, until the test ends."""
    overrides = []

    def configure(others=None, **entries):
        default = {"BACKEND": "tenure.contrib.django.Backend", **entries}
        overrides.append(override_settings(TASKS={"default": default, **(others or {})}))
        overrides[-1].enable()
        return task_backends["default"]

    yield configure
    for override in reversed(overrides):
        override.disable()
