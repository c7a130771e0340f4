"""Saying, briefly and by name, what is wrong with a request's parameters or its body."""

from urllib.parse import parse_qsl

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tenure._web.problems import Problem
from tenure_proto.refusals import quoted
from tenure_proto.v1.refusal_pb2 import Refusal

_MISTAKES_NAMED = 3
_MAX_MISTAKES_READ = 10_000


def with_query(path_parameters: dict[str, str], query: bytes) -> dict[str, str]:
    given = dict(path_parameters)
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise Problem(Refusal.INVALID_ARGUMENT, "the query is not valid UTF-8") from None
    for name, value in pairs:
        if name in given:
            raise Problem(Refusal.INVALID_ARGUMENT, f"parameter {quoted(name)} is given twice")
        given[name] = value
    return given


def invalid(error: ValidationError, noun: str) -> Problem:
    count = error.error_count()
    if count > _MAX_MISTAKES_READ:
        return Problem(Refusal.INVALID_ARGUMENT, f"{count:,} {noun}s are unknown or wrong")
    mistakes = error.errors(include_url=False, include_input=False)[:_MISTAKES_NAMED]
    detail = "; ".join(_describe(mistake, noun) for mistake in mistakes)
    if count > len(mistakes):
        detail += f"; and {count - len(mistakes):,} more"
    is_too_long = mistakes[0]["type"] == "too_long"
    return Problem(Refusal.TOO_LARGE if is_too_long else Refusal.INVALID_ARGUMENT, detail)


def _describe(mistake: ErrorDetails, noun: str) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in mistake["loc"])
    subject = f"{noun} {quoted(''.join(steps)[1:])}" if mistake["loc"] else "the body"
    match mistake["type"]:
        case "extra_forbidden":
            return f"{subject} is unknown"
        case "missing":
            return f"{subject} is missing"
        case "union_tag_invalid":  # Its own message repeats the input, however long.
            return f"{subject} must have one of the verbs {mistake['ctx']['expected_tags']}"
    return f"{subject}: {mistake['msg'].removeprefix('Value error, ')}"
