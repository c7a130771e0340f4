"""Calling a handler's function: in the trace of its message, and inside the middleware.

Middleware cannot swallow an exception. If it could, a job whose commit had failed, or whose
function had never run, would be completed.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

from tenure._types.outgoing import Completion
from tenure._types.records import Message
from tenure._worker.current import RunningJob, running_job
from tenure._worker.failures import FailedAttempt, Outcome
from tenure._worker.handler_forks import ChildrenExit
from tenure._worker.handlers import Handler
from tenure._worker.hooks import Hooks
from tenure._worker.runners.return_values import finish_async, finish_plain


@dataclass(frozen=True, slots=True)
class Invoker:
    """It has only what a call needs, since it may be pickled for a child process."""

    function: Callable[[Any], Any]
    group: str
    takes_batch: bool
    middleware: tuple[Callable[[Message], Any], ...]

    @classmethod
    def of(cls, handler: Handler, hooks: Hooks) -> Self:
        takes_batch = handler.batch is not None
        return cls(handler.function, handler.group, takes_batch, tuple(hooks.middleware))

    def call_plain(self, messages: list[Message]) -> Outcome:
        """This sets `running_job` and leaves it set, so call it in a copy of the context."""
        first = messages[0]
        running_job.set(job := RunningJob(first, self.takes_batch))
        try:
            with ChildrenExit(), ExitStack() as around:
                if _is_traced(first) and not self.takes_batch:
                    around.enter_context(_span(self.group, first))
                for middleware in self.middleware:
                    around.enter_context(_Layer(middleware, first))
                if (result := self.function(messages if self.takes_batch else first)) is not None:
                    finish_plain(result)
                completion = job.finish()
        except BaseException as error:
            return FailedAttempt.of(error)
        return completion

    async def call_async(self, messages: list[Message]) -> Completion | None:
        """This resets `running_job` if it returns, so that the task can go on to another job."""
        first = messages[0]
        token = running_job.set(job := RunningJob(first, self.takes_batch))
        argument = messages if self.takes_batch else first
        with ChildrenExit():
            if self.middleware or _is_traced(first):
                async with AsyncExitStack() as around:
                    await self._enter(around, first)
                    await finish_async(self.function(argument))
                    completion = job.finish()
            else:  # An exit stack would take as long as a short job does.
                if (result := await self.function(argument)) is not None:
                    await finish_async(result)
                completion = job.finish()
        running_job.reset(token)
        return completion

    async def _enter(self, around: AsyncExitStack, first: Message) -> None:
        if _is_traced(first) and not self.takes_batch:
            around.enter_context(_span(self.group, first))
        for middleware in self.middleware:
            if inspect.isasyncgenfunction(middleware):
                await around.enter_async_context(_Layer(middleware, first))
            else:
                around.enter_context(_Layer(middleware, first))


class _Layer:
    """One middleware around one job. Its exits return None, and so let every exception go on."""

    def __init__(self, middleware: Callable[[Message], Any], message: Message) -> None:
        is_async = inspect.isasyncgenfunction(middleware)
        decorate: Any = asynccontextmanager if is_async else contextmanager
        self._manager = decorate(middleware)(message)

    def __enter__(self) -> None:
        self._manager.__enter__()

    def __exit__(self, *error: object) -> None:
        self._manager.__exit__(*error)

    async def __aenter__(self) -> None:
        await self._manager.__aenter__()

    async def __aexit__(self, *error: object) -> None:
        await self._manager.__aexit__(*error)


def _is_traced(message: Message) -> bool:
    # A program that has not imported OpenTelemetry could make no use of the context.
    return (
        bool(message._origin.headers)
        and "opentelemetry.trace" in sys.modules
        and "traceparent" in message.headers
    )


@contextmanager
def _span(group: str, message: Message) -> Iterator[None]:
    """Its name, kind and attributes follow OpenTelemetry's conventions for messaging."""
    trace = import_module("opentelemetry.trace")
    w3c = import_module("opentelemetry.trace.propagation.tracecontext")
    attributes = {
        "messaging.system": "tenure",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": message.stream,
        "messaging.destination.partition.id": str(message.shard),
        "messaging.consumer.group.name": group,
    }
    if message.id is not None:
        attributes["messaging.message.id"] = message.id
    with trace.get_tracer("tenure").start_as_current_span(
        f"process {message.stream}",
        context=w3c.TraceContextTextMapPropagator().extract(message.headers),
        kind=trace.SpanKind.CONSUMER,
        attributes=attributes,
    ) as span:
        try:
            yield
        except BaseException as error:
            kind = type(error)
            name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
            span.set_attribute("error.type", name)
            raise
