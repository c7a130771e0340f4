"""Requests of several items, which are checked together but may succeed or fail apart."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tenure._types.errors import TenureError
from tenure._web.problems import Problem
from tenure_proto.v1.refusal_pb2 import Refusal

T = TypeVar("T")
Checked = TypeVar("Checked")
Result = TypeVar("Result", bound=Mapping[str, object])


def check_each(field: str, items: Iterable[T], check: Callable[[T], Checked]) -> list[Checked]:
    """Check the items in order. The first error is raised, with that item's index in its text."""
    checked: list[Checked] = []
    try:
        for item in items:
            checked.append(check(item))
    except TenureError as error:
        error.args = (f"{field}[{len(checked)}]: {error}",)
        raise
    return checked


def results(noun: str, outcomes: Sequence[Result | TenureError]) -> list[Result]:
    """Raise the request's `failure`, unless every item has a result."""
    found = [each for each in outcomes if not isinstance(each, TenureError)]
    if len(found) < len(outcomes):
        raise failure(noun, outcomes)
    return found


def failure(noun: str, outcomes: Sequence[Mapping[str, object] | TenureError]) -> Exception:
    """The error for a request in which at least one item failed.

    Every reason but OUTCOME_UNKNOWN promises that nothing changed, so it must hold for all items.
    """
    errors = [each for each in outcomes if isinstance(each, TenureError)]
    reasons = {Problem.of(error).reason for error in errors}
    all_refused = len(errors) == len(outcomes) and Refusal.OUTCOME_UNKNOWN not in reasons
    if all_refused and len(reasons) == 1:
        return errors[0]
    problem = Problem(
        Problem.of(errors[0]).reason if all_refused else Refusal.OUTCOME_UNKNOWN,
        f"{len(errors):,} of {len(outcomes):,} {noun} failed; see results. The first: {errors[0]}",
    )
    problem.results = [
        {"problem": Problem.of(each).body()} if isinstance(each, TenureError) else each
        for each in outcomes
    ]
    return problem
