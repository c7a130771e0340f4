"""Every relative link in the docs leads to a file, and to a heading if it names one.

So does every path from the root of the repository that they give as code. The pages on
internals also name modules by the end of their paths, and each of those must match a file.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = sorted(ROOT.glob("docs/*/*.md"))
READMES = sorted([*ROOT.glob("examples/*/*.md"), *ROOT.glob("client/*/README.md")])
PAGES = [ROOT / "README.md", *DOCS, *READMES]
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)\)")
SOURCE_PATH = re.compile(r"`((?:broker|client|cluster|proto|tests)/[\w/.]*)`")
MODULE = re.compile(r"`([\w/]+\.(?:py|proto))`")
HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    titles = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in RELATIVE_LINK.findall(prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_source_paths_exist(page):
    assert [path for path in SOURCE_PATH.findall(prose(page)) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/internals/*.md")), ids=lambda p: p.name)
def test_modules_exist(page):
    folders = ("broker", "client", "cluster", "proto", "tests")
    files = [file.as_posix() for folder in folders for file in (ROOT / folder).rglob("*.p*")]

    named = MODULE.findall(prose(page))
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A record's `state`\n"
        "[a](#a-records-state) [b](page.md#other) [c](gone.md) [d](https://example.org/gone.md)"
    )

    assert list(broken_links(page)) == ["page.md#other", "gone.md"]


def test_the_readme_links_to_every_page():
    linked = RELATIVE_LINK.findall(prose(ROOT / "README.md"))

    assert {str(page.relative_to(ROOT)) for page in DOCS} - set(linked) == set()
