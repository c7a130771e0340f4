"""Runs the Python blocks of the README and the docs, each page against a node of its own.

A page's blocks are joined into one module, which may use `await` at its top level. If it defines
tests, pytest runs it; otherwise it is run as a script. Addresses on localhost become the node's.

A comment on the line before a block changes how it is run:

    <!-- sample: skip, because ... -->    it is only compiled
    <!-- sample: endless -->              it runs last, until it has printed something
"""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.environment import inherited_environment
from tests.waiting import until

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"^(?: *<!-- sample: (?P<how>\w+)[^\n]*-->\n+)?(?P<indent> *)```(?:python|py)\n"
    r"(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)
LOCAL_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):74\d\d")
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
SCRIPT = """
import ast, asyncio, sys
with open(sys.argv[1], encoding="utf-8") as file:
    code = compile(file.read(), file.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code, {"__name__": "__main__"}):
    asyncio.run(coroutine)
"""
LAST_BLOCK = "--- the endless block ---"


def module_of(page):
    """The page's code, in which every line has the number that it has in the page."""
    text, source = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        assert block["how"] in (None, "skip", "endless"), f"unknown comment: {block['how']}"
        code = textwrap.dedent(block["code"])
        compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if block["how"] == "skip":
            continue
        assert LAST_BLOCK not in source, "a block follows an endless one, and would never run"
        source += "\n" * (text.count("\n", 0, block.start("code")) - source.count("\n") - 1)
        source += (f"print({LAST_BLOCK!r})\n" if block["how"] else "\n") + code
    return source


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_samples_run(page, server, tmp_path):
    source = LOCAL_ADDRESS.sub(server.address, module_of(page))
    module, output = tmp_path / "test_page.py", tmp_path / "output"
    module.write_text(source, encoding="utf-8")
    command = ["-c", SCRIPT, module.name]
    if re.search(r"^(async )?def test_", source, re.MULTILINE):
        command = ["-m", "pytest", "--asyncio-mode=auto", "--basetemp=temporary", module.name]
    environment = inherited_environment()

    def endless_block_has_printed():
        return output.read_text().partition(f"{LAST_BLOCK}\n")[2].endswith("\n")

    with output.open("w") as file:
        run = subprocess.Popen(
            [sys.executable, "-u", *command],
            cwd=tmp_path,
            env={**environment, "TENURE_ADDRESS": server.address},
            stdout=file,
        )
    try:
        until(lambda: run.poll() is not None or endless_block_has_printed(), timeout=90)
        assert run.poll() in (None, 0)
    finally:
        run.kill()
        run.wait()
        print(output.read_text())
