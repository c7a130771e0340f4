"""Running the tasks of one queue, as a handler of a `tenure.Worker`.

The handler settles each message itself, to store what `get_result` needs. It then raises a task's
exception again, so that the worker logs and counts the failure.

It is a plain function to the worker, and runs an async task through Django's `Task.call`. That
brings the task's ORM calls back to the job's own thread, whose connections the middleware closes.
"""

import math
import os
import socket
from datetime import UTC, datetime
from functools import partial

from django.tasks import TaskContext, TaskResultStatus, task_backends
from django.tasks.exceptions import InvalidTask
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json

import tenure
from tenure.contrib.django._formats import (
    Attempt,
    Enqueued,
    Outcome,
    ResultId,
    encode_failure,
    error_of,
)
from tenure.contrib.django._options import Options
from tenure.contrib.django._task_results import AnyTaskResult, task_of, task_result


class QueueHandler:
    """It holds only text, since a child process unpickles it before Django is set up."""

    def __init__(self, alias: str, queue_name: str) -> None:
        self.__name__ = queue_name
        self._alias = alias
        self._queue_name = queue_name
        self._worker_id = f"{socket.gethostname()}:{os.getpid()}"

    def __call__(self, message: tenure.BlockingMessage) -> None:
        attempt = Attempt(
            version=1,
            number=message.attempts,
            worker_id=self._worker_id,
            started_at=datetime.now(UTC),
        )
        _Run(self._alias, self._queue_name, message, attempt).run()


class _Run:
    """One attempt at one task. Its settlements wait through an outage, as the worker's own do."""

    def __init__(
        self, alias: str, queue_name: str, message: tenure.BlockingMessage, attempt: Attempt
    ) -> None:
        try:
            enqueued = Enqueued.of(message)
        except ValueError as error:
            raise tenure.Fail(f"the payload is not a task's: {error}") from None
        try:
            task = task_of(alias, queue_name, enqueued)
        except InvalidTask as error:
            raise tenure.Fail(str(error)) from error.__cause__
        result_id = ResultId(queue_name, message.shard, message.offset, enqueued.call.nonce)
        self._backend = task_backends[alias]
        self._options = Options.of(self._backend)
        self._message = message
        self._enqueued = enqueued
        self._attempt = attempt
        self._result = partial(task_result, task, result_id, enqueued, attempt=attempt)

    def run(self) -> None:
        running = self._result(TaskResultStatus.RUNNING)
        # A receiver's exception is only logged, or it would decide whether the task runs again.
        task_started.send_robust(type(self._backend), task_result=running)
        try:
            returned = _call(running)
        except BaseException as error:
            self._fail(error, retry=self._is_retried(error))
            raise
        try:
            return_value = self._complete(returned)
        except (TypeError, ValueError, RuntimeError, tenure.TooLarge, tenure.Unsupported) as error:
            error.add_note("The task ran to its end, but its outcome cannot be stored.")
            self._fail(error, retry=False)
            raise
        self._announce(self._result(TaskResultStatus.SUCCESSFUL, return_value=return_value))

    def _is_retried(self, error: BaseException) -> bool:
        return (
            self._message.attempts < self._options.max_attempts
            and isinstance(error, self._options.retried_errors())
            and not isinstance(error, tenure.Fail)
        )

    def _complete(self, returned: object) -> object:
        self._attempt.finished_at = datetime.now(UTC)
        outcome = Outcome(
            version=1,
            return_value=normalize_json(returned),
            attempt=self._attempt,
            enqueued=self._enqueued,
        )
        try:
            self._message.complete(result=outcome.encode(), timeout=math.inf)
        except tenure.TooLarge:
            outcome.enqueued = None
            self._message.complete(result=outcome.encode(), timeout=math.inf)
        return outcome.return_value

    def _fail(self, error: BaseException, *, retry: bool) -> None:
        self._attempt.finished_at = datetime.now(UTC)
        failure = encode_failure(error, self._attempt)
        if retry:
            delay_s = self._options.retry_delay_s(self._message.attempts)
            self._message.retry_after(delay_s, failure, timeout=math.inf)
        else:
            self._message.fail(failure, timeout=math.inf)
            self._announce(self._result(TaskResultStatus.FAILED, error=error_of(error)))

    def _announce(self, finished: AnyTaskResult) -> None:
        task_finished.send_robust(type(self._backend), task_result=finished)


def _call(running: AnyTaskResult) -> object:
    context = [TaskContext(task_result=running)] if running.task.takes_context else []
    return running.task.call(*context, *running.args, **running.kwargs)
