"""Calling a handler's function, inside the trace that its message was published in."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from tenure._types.records import Message
from tenure._worker.handler_forks import ChildrenExit
from tenure._worker.handlers import FailedAttempt, HandlerFunction
from tenure._worker.runners.results import finish_async, finish_plain


def call_plain(function: HandlerFunction, group: str, message: Message) -> FailedAttempt | None:
    try:
        with ChildrenExit():
            if _is_traced(message):
                with _span(group, message):
                    finish_plain(function(message))
            elif (result := function(message)) is not None:
                finish_plain(result)
    except BaseException as error:
        return FailedAttempt.of(error)
    return None


async def call_async(function: HandlerFunction, group: str, message: Message) -> None:
    with ChildrenExit():
        if _is_traced(message):
            with _span(group, message):
                await finish_async(function(message))
        elif (result := await function(message)) is not None:
            await finish_async(result)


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
