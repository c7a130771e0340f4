"""Steers schemathesis to streams, groups and jobs that exist, and keeps its requests short.

A value is replaced only if it is valid, and only by a valid one, so no case changes its verdict.
"""

import os
import re
from collections import Counter
from pathlib import Path

import schemathesis

NAME = re.compile(r"[A-Za-z0-9._:-]{1,200}")
STREAMS = {
    "delete_stream": "doomed",
    "delete_group": "doomed-group",
    "delete_schedule": "doomed",
    **dict.fromkeys(("update_stream", "update_group", "pause", "seek", "purge"), "changed"),
    **dict.fromkeys(("declare_stream", "declare_group", "declare_schedule"), "declared"),
}
"""For the operations that would spoil the stream "existing" for the others."""

calls = Counter()


def operation_of(case):
    return case.operation.definition.raw["operationId"]


def replace(values, name, is_valid, value):
    if isinstance(values, dict) and name in values and is_valid(values[name]):
        values[name] = value


def within(least, most):
    def is_valid(value):
        try:
            return not isinstance(value, bool) and least <= float(value) <= most
        except (TypeError, ValueError, OverflowError):
            return False

    return is_valid


@schemathesis.hook
def before_call(context, case, kwargs):
    operation, path = operation_of(case), case.path_parameters
    replace(case.query, "timeout", within(5e-324, 300), 30)
    replace(case.query, "wait", within(0, 300), 0.01)
    replace(case.body, "wait", lambda value: type(value) is not str and within(0, 300)(value), 0.01)
    # A repeat of a record with no id is a 504 by design, which would count as a fault.
    replace(case.body, "first_sent", lambda value: type(value) in (int, float) and value >= 0, None)
    # The guard's check of this comes before any route's, even with a wrong method.
    if case.media_type is None:
        case.headers["Content-Type"] = "application/json"
    calls[operation] += 1
    # Every fourth keeps its own names, unless schemathesis has learnt them from a reply.
    if calls[operation] % 4 == 0 and "existing" not in path.values():
        return
    stream = STREAMS.get(operation, "existing")
    for name, value in {"stream": stream, "name": stream, "group": "workers"}.items():
        replace(path, name, lambda value: NAME.fullmatch(str(value)), value)
    for name, value in {"shard": int(os.environ["EXISTING_SHARD"]), "offset": 0}.items():
        replace(path, name, lambda value: re.fullmatch("[0-9]{1,9}", str(value)), value)
    replace(case.query, "id", lambda value: isinstance(value, str) and value, "499")
    replace(case.query, "cursor", lambda value: isinstance(value, str), "")
    settlements = case.body.get("settlements") if isinstance(case.body, dict) else None
    # The settlements of one token take a commit each, and a case may have thousands.
    lease, offset = os.environ["EXISTING_TOKEN"].split(".")
    for at, each in enumerate(settlements if isinstance(settlements, list) else (), int(offset)):
        replace(each, "token", lambda value: isinstance(value, str), f"{lease}.{at}")


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code < 300:
        with Path("succeeded").open("a") as file:
            print(operation_of(case), file=file)
