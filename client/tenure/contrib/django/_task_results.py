"""Making Django's `Task` and `TaskResult` from what is stored."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeAlias

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.utils import timezone
from django.utils.module_loading import import_string

from tenure.contrib.django._formats import Attempt, Enqueued, ResultId

AnyTask: TypeAlias = "Task[..., Any]"
AnyTaskResult: TypeAlias = "TaskResult[..., Any]"

UNKNOWN_WORKER = "unknown"


def import_task(path: str) -> AnyTask:
    """Raises `InvalidTask` unless the path names a `Task`, so a payload can call nothing else."""
    if "__main__" in path.split("."):
        raise InvalidTask(f"{path!r} is in a __main__ module, which a worker cannot import")
    try:
        found = import_string(path)
    except (Exception, SystemExit) as error:
        raise InvalidTask(f"{path!r} cannot be imported: {error!r}") from error
    if not isinstance(found, Task):
        raise InvalidTask(f"{path!r} is a {type(found).__name__}, not a django.tasks.Task")
    return found


def task_of(alias: str, queue_name: str, enqueued: Enqueued) -> AnyTask:
    """The task with the options that it was enqueued with. Raises `InvalidTask`."""
    return import_task(enqueued.call.task).using(
        backend=alias,
        queue_name=queue_name,
        priority=enqueued.priority,
        run_after=_as_django_gives_times(enqueued.call.run_after),
    )


def task_result(
    task: AnyTask,
    result_id: ResultId,
    enqueued: Enqueued,
    status: TaskResultStatus,
    *,
    attempt: Attempt | None = None,
    worker_ids: Iterable[str] = (),
    error: TaskError | None = None,
    return_value: object = None,
) -> AnyTaskResult:
    """`attempt` is the latest one. Without it, `worker_ids` must have an entry for each attempt."""
    started_at = finished_at = None
    if attempt is not None:
        worker_ids = [UNKNOWN_WORKER] * (attempt.number - 1) + [attempt.worker_id]
        started_at = _as_django_gives_times(attempt.started_at)
        finished_at = _as_django_gives_times(attempt.finished_at)
    result = TaskResult(
        task=task,
        id=str(result_id),
        status=status,
        enqueued_at=_as_django_gives_times(enqueued.at),
        started_at=started_at,
        last_attempted_at=started_at,
        finished_at=finished_at,
        args=enqueued.call.args,
        kwargs=enqueued.call.kwargs,
        backend=task.backend,
        errors=[] if error is None else [error],
        worker_ids=list(worker_ids),
    )
    # The class is frozen and takes no such argument. Django's own back ends set it this way.
    object.__setattr__(result, "_return_value", return_value)
    return result


def _as_django_gives_times(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())
