"""The shell commands of docs/how-to/run-on-kubernetes.md, so that the tests run those very ones."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.environment import inherited_environment

_PAGE = Path(__file__).parents[2] / "docs/how-to/run-on-kubernetes.md"
_TIMEOUT_S = 120


def block(containing):
    blocks = re.findall(r"```sh\n(.*?)```", _PAGE.read_text(), re.DOTALL)
    [found] = [each for each in blocks if containing in each]
    return found


def function(name):
    return re.search(rf"{name}\(\) {{.*?\n *}}\n", block(f"{name}() {{"), re.DOTALL)[0]


def arguments(program, containing):
    """The words that follow `program` in the one command that has this text."""
    lines = block(containing).replace("\\\n", "").splitlines()
    [line] = [each.strip() for each in lines if containing in each]
    assert line.startswith(program)
    return shlex.split(line.removeprefix(program))


def run(*parts, cwd=None):
    """Run pieces of shell as one script, in which every command must succeed. Return its output."""
    command = ["bash", "-euc", "\n".join(parts)]
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited_environment(),
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_S,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
