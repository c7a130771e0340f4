"""Making a task of a function, and the handler that runs its jobs."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tenure._api.calls import groups, schedules
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._worker.clients import Clients
from tenure._worker.declarations import Declaration
from tenure._worker.functions import check_importable, check_runnable, is_async
from tenure._worker.handlers import DEFAULT_TIMEOUT_S, Handler
from tenure._worker.tasks.queue import TaskQueue, default_stream
from tenure._worker.tasks.task import AsyncTask, Task, TaskOptions


class Cron(NamedTuple):
    line: str
    tz: str
    expires: Duration | None


def task_of(
    function: Callable[..., Any], stream: str | None, options: TaskOptions, clients: Clients
) -> Task[..., Any]:
    from tenure._worker.tasks.codec import Codec, UnresolvedAnnotation

    if isinstance(function, Task):
        function = function._function
    if not hasattr(function, "__name__"):
        raise arguments.wrong_type("a task", "a function", function)
    check_runnable("a task", function)
    if options.get("processes"):
        check_importable(function)
    codec = Codec(function)
    with suppress(UnresolvedAnnotation):  # It may be defined further down its module.
        codec.check()
    stream = default_stream(function) if stream is None else stream
    queue = TaskQueue(stream, options.get("ordered"), clients)
    return (AsyncTask if is_async(function) else Task)(function, queue, codec)


def handler_of(task: Task[..., Any], options: TaskOptions, cron: Cron | None) -> Handler:
    stream, function, codec = task.stream, task._function, task._codec
    own: dict[str, Any] = dict(options)
    settings = {name: own.pop(name) for name in options if name in groups.SETTING_NAMES}
    schedule = None
    if cron is not None:
        try:
            codec.signature.bind()
        except TypeError as error:
            raise TypeError(f"{function.__name__} must need no arguments: {error}") from None
        schedule = schedules.declare_schedule(
            stream,
            stream,
            cron=cron.line,
            tz=cron.tz,
            json={},
            expires=cron.expires,
            timeout=math.inf,
        )

    def check() -> None:
        codec.check()
        if options.get("processes"):
            codec.check_importable()

    return Handler(
        name=function.__name__,
        function=codec.handle_async if is_async(function) else codec.handle,
        stream=stream,
        group=task.group,
        timeout_s=arguments.seconds("timeout", own.pop("timeout", DEFAULT_TIMEOUT_S)),
        declaration=Declaration(stream, task.group, settings, may_update=True),
        schedule=schedule,
        check=check,
        **own,
    )
