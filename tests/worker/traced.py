"""Handlers of a program that uses OpenTelemetry."""

from opentelemetry import trace

from tests.worker.scripted import report


def plain(msg):
    report(trace.get_current_span().get_span_context().trace_id)


async def awaiting(msg):
    plain(msg)
