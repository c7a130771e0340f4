"""Finding out how a task stands, from its group's ledger, results and dead letters."""

from functools import partial

from django.tasks import TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist

import tenure
from tenure.contrib.django._formats import Enqueued, Outcome, ResultId, decode_failure
from tenure.contrib.django._options import GROUP, Options
from tenure.contrib.django._task_results import (
    UNKNOWN_WORKER,
    AnyTaskResult,
    task_of,
    task_result,
)

_STATUSES = {
    tenure.State.INFLIGHT: TaskResultStatus.RUNNING,
    tenure.State.DEAD: TaskResultStatus.FAILED,
    tenure.State.ACKED: TaskResultStatus.SUCCESSFUL,
}


def look_up(backend: BaseTaskBackend, options: Options, text: str) -> AnyTaskResult:
    """Raises `TaskResultDoesNotExist`, or a `TenureError` if the cluster cannot tell."""
    result_id = ResultId.parse(text)
    if result_id is None or (backend.queues and result_id.queue_name not in backend.queues):
        raise TaskResultDoesNotExist(text)
    client, stream = options.client(), options.stream(result_id.queue_name)
    try:
        return _look_up(client, stream, backend.alias, result_id)
    # ValueError covers a shard that the stream lacks, and a payload or a result that is not ours.
    except (tenure.NotFound, InvalidTask, ValueError) as error:
        raise TaskResultDoesNotExist(text) from error


def _look_up(client: tenure.Client, stream: str, alias: str, result_id: ResultId) -> AnyTaskResult:
    place = _locate(client, stream, result_id)
    status = _STATUSES.get(place.state, TaskResultStatus.READY)
    reason, outcome = place.reason, None
    if place.state == tenure.State.ACKED:
        try:
            stored = client.result(stream, GROUP, place)
            outcome = Outcome.decode(stored) if stored else None
        except tenure.JobFailed as failure:
            status, reason = TaskResultStatus.FAILED, failure.reason
        except tenure.NotFinished:  # A seek has just started the group over.
            status = TaskResultStatus.READY

    enqueued = outcome.enqueued if outcome else None
    enqueued = enqueued or Enqueued.of(client.read(stream, result_id.shard, result_id.offset))
    if enqueued.call.nonce != result_id.nonce:
        raise tenure.NotFound("another task has that offset")
    task = task_of(alias, result_id.queue_name, enqueued)
    build = partial(task_result, task, result_id, enqueued, status)
    if outcome is not None:
        return build(attempt=outcome.attempt, return_value=outcome.return_value)

    worker_ids = [UNKNOWN_WORKER] * place.attempts
    if status == TaskResultStatus.RUNNING:
        worker_ids[-1] = _worker_id(client, stream, place.holder)
    if not reason and status != TaskResultStatus.FAILED:
        return build(worker_ids=worker_ids)
    error, attempt = decode_failure(reason or "no reason was given", place.traceback)
    return build(attempt=attempt, worker_ids=worker_ids, error=error)


def _locate(client: tenure.Client, stream: str, result_id: ResultId) -> tenure.Location:
    locate = partial(client.locate, stream, GROUP, result_id.shard, result_id.offset)
    try:
        return locate()
    except tenure.NotFound:
        if any(group.name == GROUP for group in client.groups(stream)):
            return locate()  # The group may have been created just now.
    # The queue's first worker creates the group, and starts with every record.
    return tenure.Location(tenure.State.READY, 0, None, None, None)


def _worker_id(client: tenure.Client, stream: str, holder: str | None) -> str:
    for consumer in client.consumers(stream, GROUP):
        if consumer.name == holder and consumer.host is not None:
            return f"{consumer.host}:{consumer.pid}"
    return UNKNOWN_WORKER
