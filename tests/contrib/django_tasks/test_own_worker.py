"""What works on Django 5.2 too: the package's import, and a project's own `tenure.Worker`."""

import signal

import django
import pytest

from tests.waiting import PATIENCE

APP = ("--app", "shop.jobs:app")


def test_the_package_imports_without_settings_and_says_what_the_back_end_needs(project):
    (project.directory / "settings.py").unlink()
    project.succeed("-c", "from tenure.contrib.django import *; close_old_connections, setup")
    ran = project.run("-c", "from tenure.contrib.django import Backend")
    assert ran.returncode == (django.VERSION < (6,))
    assert ("needs Django 6" in ran.stderr) == (django.VERSION < (6,))


def test_the_sample_of_the_docs_runs(project):
    project.take_from_docs("shop/jobs.py")
    project.migrate()
    worker = project.start_worker(*APP)
    shipped = project.shell("""
        from shop.jobs import ship
        from shop.models import Order
        print(ship.enqueue(Order.objects.create().id).result(wait=60), Order.objects.get().shipped)
    """)
    assert shipped == "1 True"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0


@pytest.mark.parametrize(("max_age", "second"), [(0, "new"), (None, "reused")])
def test_a_plain_jobs_connection_lasts_as_conn_max_age_says(project, max_age, second):
    project.configure(f'DATABASES["default"]["CONN_MAX_AGE"] = {max_age}')
    project.start_worker(*APP, "--only", "use_connection")
    project.shell("from shop.jobs import use_connection as task; task.enqueue(); task.enqueue()")
    assert project.await_notes(2) == ["new", second]


def test_an_async_jobs_connection_is_closed_after_it(project):
    project.migrate()
    project.start_worker(*APP)
    project.shell("from shop.jobs import watch_connection; watch_connection.enqueue()")
    assert project.await_notes(1) == ["closed"]


def test_an_async_jobs_orm_call_does_not_hold_up_anothers(project):
    project.start_worker(*APP)
    enqueue = "from shop.jobs import hold_orm_thread; hold_orm_thread.enqueue('never')"
    for jobs in (1, 2):
        project.shell(enqueue)
        assert project.await_notes(jobs) == ["holding"] * jobs


def test_tenure_worker_and_its_children_can_import_a_module_that_calls_setup(project):
    project.migrate()
    project.start("-m", "tenure._cli", "worker", "shop.jobs:app")
    project.shell("from shop.jobs import count_orders; count_orders.enqueue()")
    assert project.await_notes(1) == ["0 orders"]


def test_setup_may_be_called_while_django_loads_the_apps(project):
    with (project.directory / "shop/models.py").open("a") as models:
        models.write("import shop.jobs\n")
    project.succeed("manage.py", "check")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--app", "shop.typo:app"], "No module named 'shop.typo'"),
        (["--app", "shop.jobs"], "is a module, not a tenure.Worker"),
        ([*APP, "--only", "typo"], "nothing named 'typo'"),
        ([*APP, "--concurrency", "2"], "--app goes only with"),
        (["--backend", "typo"], "use Django 6" if django.VERSION < (6,) else "TASKS has no"),
    ],
)
def test_a_wrong_option_gets_a_line_and_no_traceback(project, options, complaint):
    [line] = project.complaint(*options).splitlines()
    assert complaint in line
