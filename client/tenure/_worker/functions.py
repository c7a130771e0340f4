"""Checking the functions that a program gives its worker."""

import inspect
from collections.abc import Callable
from typing import Any

from tenure._types.arguments import wrong_type


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def check_function(what: str, function: Callable[..., Any], parameter: str | None = None) -> None:
    """Raise `TypeError` for a generator, or unless it takes just `parameter`, or else nothing."""
    check_runnable(what, function)
    check_parameter(function, parameter)


def check_runnable(what: str, function: Callable[..., Any]) -> None:
    if not callable(function):
        raise wrong_type(what, "a function", function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name_of(function)} is a generator, so calling it would do no work")


def check_parameter(function: Callable[..., Any], parameter: str | None) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Some built-in functions have none.
        return
    try:
        signature.bind(*filter(None, [parameter]))
    except TypeError:
        wanted = f"one argument, the {parameter}" if parameter else "no arguments"
        raise TypeError(f"{name_of(function)} must take {wanted}") from None


def check_importable(function: object) -> None:
    if "<" in getattr(function, "__qualname__", ""):
        raise TypeError(
            f"processes=True needs a function that another process can import; "
            f"define {name_of(function)} at the top level of a module"
        )
