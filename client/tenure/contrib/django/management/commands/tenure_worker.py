"""`manage.py tenure_worker`."""

import pkgutil
from argparse import ArgumentParser
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError

import tenure

_USAGE_STATUS = 2
_WORKER_OPTIONS = ("queues", "concurrency", "processes", "max_jobs", "grace")
"""Those that go to `Backend.worker`."""


class Command(BaseCommand):
    help = (
        "Runs the tasks of django.tasks, or a tenure.Worker of your own, until SIGTERM or Ctrl-C."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--metrics-listen", metavar="HOST:PORT", help="Serve health and metrics there."
        )
        add = parser.add_argument_group("to run the tasks of django.tasks").add_argument
        add("--backend", metavar="ALIAS", help='The entry of TASKS. Default: "default".')
        add(
            "--queue",
            action="append",
            dest="queues",
            metavar="NAME",
            help="A queue to work. May be repeated. Default: all of QUEUES.",
        )
        add("--concurrency", type=int, metavar="N", help="Tasks at once, per queue. Default: 1.")
        add(
            "--processes",
            action="store_true",
            default=None,
            help="Run tasks in child processes, not threads.",
        )
        add("--max-jobs", type=int, metavar="N", help="Replace a child after this many tasks.")
        add(
            "--grace",
            type=float,
            metavar="SECONDS",
            help="How long running tasks get to finish at a stop. Default: 25.",
        )
        add = parser.add_argument_group("to run a tenure.Worker of your own").add_argument
        add("--app", metavar="MODULE:NAME", help="The worker, such as shop.jobs:app.")
        add("--only", action="append", metavar="NAME", help="A handler to run. May be repeated.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            app = _backends_worker(options) if options["app"] is None else _own_worker(options)
            app.run(only=options["only"], metrics_listen=options["metrics_listen"])
        except (ImproperlyConfigured, tenure.InvalidArgument) as error:
            raise CommandError(error, returncode=_USAGE_STATUS) from error
        except tenure.TenureError as error:
            raise CommandError(error) from error


def _backends_worker(options: dict[str, Any]) -> tenure.Worker:
    if options["only"] is not None:
        raise tenure.InvalidArgument("--only goes with --app; choose queues with --queue")
    if django.VERSION < (6,):
        raise ImproperlyConfigured(
            f"Django {django.get_version()} has no django.tasks; use Django 6, or give --app"
        )
    from django.tasks import task_backends

    from tenure.contrib.django import Backend

    alias = options["backend"] or "default"
    if alias not in task_backends:
        raise ImproperlyConfigured(f"TASKS has no {alias!r}, only {', '.join(task_backends)}")
    backend = task_backends[alias]
    if not isinstance(backend, Backend):
        raise ImproperlyConfigured(
            f"the BACKEND of TASKS[{alias!r}] is {type(backend).__name__}, not "
            "tenure.contrib.django.Backend; change it, or choose another with --backend"
        )
    given = {name: options[name] for name in _WORKER_OPTIONS if options[name] is not None}
    return backend.worker(**given)


def _own_worker(options: dict[str, Any]) -> tenure.Worker:
    target = options["app"]
    if any(options[name] is not None for name in ("backend", *_WORKER_OPTIONS)):
        raise tenure.InvalidArgument(
            f"--app goes only with --only and --metrics-listen; set the rest where {target} is made"
        )
    try:
        app = pkgutil.resolve_name(target)
    except Exception as error:
        raise tenure.InvalidArgument(
            f"cannot load {target}: {type(error).__name__}: {error} (--traceback shows where)"
        ) from error
    if not isinstance(app, tenure.Worker):
        raise tenure.InvalidArgument(
            f"{target} is a {type(app).__name__}, not a tenure.Worker such as shop.jobs:app"
        )
    return app
