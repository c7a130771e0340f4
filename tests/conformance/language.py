"""What the suite needs to know of a language: how to build its driver, and how to break it."""

import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
BUILD_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tenure-conformance"
"""Where a toolchain may keep compiled dependencies from one run to the next."""


class Knockout(NamedTuple):
    """An edit that switches one behaviour of a client off. `old` occurs once in the file."""

    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Language:
    name: str
    source: Path
    """The client's folder."""
    over_http: bool
    build_driver: Callable[..., list[str]]
    """Takes `source` or an edited copy of it, an empty folder to build into, and the keyword
    `optimized`. Returns the driver's command. It writes nothing into the source."""
    knockouts: Mapping[str, Knockout]
    """For "redirects" and for "renewal"."""
    build_program: Callable[[str, Path], list[str]] | None = None
    """Takes a program's text and an empty folder. Packages the client, makes a project there that
    depends on that package, and returns the program's command."""
    example: str = ""
    """The worker example's path within `source`."""


def run_tool(*command, cwd=None, environment=None):
    """Run a compiler or a package manager, and return its output. It is shown if that fails."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{' '.join(done.args)} failed:\n{done.stdout}"
    return done.stdout
