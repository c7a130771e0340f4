"""Reading the command line, for both `tenure` and `tenure-server`."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from cyclopts import CycloptsError, Parameter, Token

_SUGGESTION = re.compile(r' Did you mean "?([\w-]+)"?\?')


def describe_mistake(error: CycloptsError, never_suggest: Collection[str]) -> str:
    """Word a usage error in one line. A word that looks like a harmful one must not lead to it."""
    error.verbose = False
    text = " ".join(str(error).split())
    return _SUGGESTION.sub(lambda match: "" if match[1] in never_suggest else match[0], text)


def parsed_by(parse: Callable[[str], object], metavar: str, **more: Any) -> Parameter:
    """Declare an option that takes one value. `parse` refuses a bad one with `ValueError`."""

    def convert(_: object, tokens: Sequence[Token]) -> object:
        return parse(tokens[0].value.strip())

    return Parameter(converter=convert, metavar=metavar, n_tokens=1, accepts_keys=False, **more)


def expand_user(path: Path | str) -> Path:
    """Expand ~ as a shell does. An unknown user's ~name stays, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
