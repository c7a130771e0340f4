"""The back end for `django.tasks`."""

import inspect
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, ParamSpec, TypeVar, cast

from django.core import checks
from django.tasks import Task, TaskResult, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

import tenure
from tenure.contrib.django._connections import close_old_connections
from tenure.contrib.django._formats import QUEUE_NAME, Call, Enqueued, ResultId, new_nonce
from tenure.contrib.django._handler import QueueHandler
from tenure.contrib.django._lookup import look_up
from tenure.contrib.django._options import GROUP, Options, misconfigured
from tenure.contrib.django._setup import setup
from tenure.contrib.django._task_results import AnyTask, AnyTaskResult, import_task, task_result

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger("tenure.django")

_ENTRIES = ("BACKEND", "QUEUES", "OPTIONS")
_MAX_DECLARED_STREAMS = 1024


class Backend(BaseTaskBackend):
    """Keeps each queue's tasks in a stream. `manage.py tenure_worker` runs them.

    The async methods are Django's, which call the blocking ones in a thread. An `AsyncClient`
    would connect anew for each async view under WSGI, and could not follow a server's fork.
    """

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Any) -> None:
        super().__init__(alias, params)
        self._params = params

    @cached_property
    def _options(self) -> Options:
        """Read on first use, so that `check` can report what is wrong with them."""
        if unknown := [repr(name) for name in self._params if name not in _ENTRIES]:
            raise misconfigured(self, f"it has no {unknown[0]}, only {', '.join(_ENTRIES)}")
        if isinstance(self._params.get("QUEUES"), str):
            raise misconfigured(self, "QUEUES must be a list of names")
        return Options.of(self)

    def validate_task(self, task: AnyTask) -> None:
        super().validate_task(task)
        if problem := _problem_with_queue(task.queue_name):
            raise InvalidTask(problem)
        if inspect.isgeneratorfunction(task.func) or inspect.isasyncgenfunction(task.func):
            raise InvalidTask(f"{task.module_path} is a generator, so calling it would do no work")

    def enqueue(self, task: "Task[P, R]", args: Any, kwargs: Any) -> "TaskResult[P, R]":
        """Return once the task is stored. Raises what `tenure.Client.publish` does."""
        self.validate_task(task)
        import_task(task.module_path)  # Better refused here than by the worker.
        run_after = task.run_after
        if run_after is not None and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after, timezone.get_default_timezone())
        call = Call(
            version=1,
            task=task.module_path,
            args=cast(list[Any], normalize_json(args)),
            kwargs=cast(dict[str, Any], normalize_json(kwargs)),
            run_after=run_after,
            nonce=new_nonce(),
        )
        enqueued = Enqueued(call=call, priority=int(task.priority), at=datetime.now(UTC))
        client, stream = self._options.client(), self._options.stream(task.queue_name)
        receipt = client.publish(stream, call.encode(), priority=enqueued.priority, delay=run_after)
        # A schedule or the outbox may have begun the stream, and they create no group.
        declare = _declare_group if receipt.offset == 0 else _declare_group_once
        declare(client, stream)
        result_id = ResultId(task.queue_name, receipt.shard, receipt.offset, call.nonce)
        result = task_result(task, result_id, enqueued, TaskResultStatus.READY)
        task_enqueued.send(type(self), task_result=result)
        return cast("TaskResult[P, R]", result)

    def get_result(self, result_id: str) -> AnyTaskResult:
        return look_up(self, self._options, result_id)

    def worker(
        self,
        queues: Iterable[str] | None = None,
        *,
        concurrency: int = 1,
        processes: bool = False,
        max_jobs: int | None = None,
        grace: tenure.Duration = 25,
    ) -> tenure.Worker:
        """Make a worker with a handler for each of these queues, by default all of `QUEUES`.

        The keywords are those of `tenure.Worker` and its `handler`. Raises `InvalidArgument` for
        a bad argument, and `InvalidTaskBackend` for bad `OPTIONS`.
        """
        options = self._options
        try:
            options.retried_errors()
        except ValueError as error:
            raise misconfigured(self, error) from error
        app = tenure.Worker(
            options.address,
            grace=grace,
            update_groups=True,
            token=options.token,
            tls=options.tls,
            tls_ca=options.tls_ca,
        )
        app.on_startup(setup)
        app.middleware(close_old_connections)
        for queue_name in self._queues_to_work(queues):
            app.handler(
                options.stream(queue_name),
                GROUP,
                concurrency=concurrency,
                processes=processes,
                max_jobs=max_jobs,
                timeout=options.task_timeout,
                backoff=options.retry_delay_s,
                max_attempts=options.max_attempts,
                lease=options.lease,
                keep_results=options.keep_results,
            )(QueueHandler(self.alias, queue_name))
        return app

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        """It connects to nothing."""
        try:
            self._options.client()
            self.worker(self.queues or ["default"])
        except InvalidTaskBackend as error:
            return [checks.Error(str(error), id="tenure.E001")]
        except (tenure.TenureError, TypeError) as error:
            return [checks.Error(str(misconfigured(self, error)), id="tenure.E001")]
        return [
            checks.Error(
                str(misconfigured(self, f"it has the same STREAM_PREFIX as {alias!r}")),
                hint="Each would run the other's tasks, and undo its settings.",
                id="tenure.E002",
            )
            for alias in self._aliases_with_same_streams()
        ]

    def _aliases_with_same_streams(self) -> Iterator[str]:
        def streams_of(backend: Backend) -> tuple[object, str]:
            return backend._options.address, backend._options.stream_prefix

        for other in task_backends.all():
            if other.alias == self.alias:
                return  # Of two that clash, only the later one reports it.
            if isinstance(other, Backend):
                with suppress(InvalidTaskBackend):
                    if streams_of(other) == streams_of(self):
                        yield other.alias

    def _queues_to_work(self, asked: Iterable[str] | None) -> list[str]:
        if isinstance(asked, str):
            raise TypeError(f"queues must be a list of names, such as [{asked!r}]")
        names = sorted(set(self.queues if asked is None else asked))
        if not names:
            raise tenure.InvalidArgument(
                f"name the queues to work: with an empty QUEUES, {self.alias!r} may have any"
            )
        for name in names:
            if problem := _problem_with_queue(name):
                raise tenure.InvalidArgument(problem)
            if self.queues and name not in self.queues:
                known = ", ".join(sorted(self.queues))
                raise tenure.InvalidArgument(f"{self.alias!r} has no queue {name!r}, only {known}")
        return names


def _declare_group(client: tenure.Client, stream: str) -> None:
    """Until it has a group, a stream shows no backlog, and retention removes its old tasks."""
    try:
        with suppress(tenure.PermissionDenied):  # The token may allow only publishing.
            client.declare_group(stream, GROUP)
    except tenure.TenureError as error:
        # The task is stored, so the caller must not take the enqueue for failed.
        log.warning("stream %r may have no group until a worker starts: %s", stream, error)


_declare_group_once = lru_cache(_MAX_DECLARED_STREAMS)(_declare_group)


def _problem_with_queue(name: object) -> str | None:
    if isinstance(name, str) and re.fullmatch(QUEUE_NAME, name):
        return None
    return f"the name of queue {name!r} must match {QUEUE_NAME}"
