"""The reference of types has every result type and error, each with all of its fields.

The other pages of the reference have every call of the client, and every setting of a group.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import tenure

REFERENCE = Path(__file__).parents[2] / "docs/reference"
PAGE = (REFERENCE / "types.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## ([\w ]+)\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))
CLASSES = [each for name in tenure.__all__ if inspect.isclass(each := getattr(tenure, name))]
ERRORS = [each for each in CLASSES if issubclass(each, tenure.TenureError)]
RESULTS = [
    each
    for each in CLASSES
    if dataclasses.is_dataclass(each) or issubclass(each, tuple | tenure.Record)
    if each is not tenure.Outgoing
]


def rows(text):
    """The cells of each row of the tables, by the name in its first."""
    found = re.findall(r"^\| `(\w+)` \|(.*)\|$", text, re.MULTILINE)
    return {name: cells.split("|") for name, cells in found}


def own_members(kind):
    """Its public names, without those that it inherits."""
    return {name for name in vars(kind) if not name.startswith("_")}


def test_every_result_type_has_a_row():
    assert set(rows(PAGE.partition("## Annotations")[0])) == {each.__name__ for each in RESULTS}


@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_type_has_all_its_fields_and_no_others(kind):
    members = own_members(kind)
    if issubclass(kind, tenure.Message):
        client_page = (REFERENCE / "client.md").read_text(encoding="utf-8")
        members -= set(re.findall(r"^\| `(\w+)\(", client_page, re.MULTILINE))

    assert set(re.findall(r"`(\w+)", rows(PAGE)[kind.__name__][-1])) == members


def test_every_error_is_listed_with_its_fields():
    errors = rows(SECTIONS["Errors"])
    listed = {name: set(re.findall(r"\w+", fields)) for name, (fields, _) in errors.items()}

    assert listed == {each.__name__: own_members(each) for each in ERRORS}


def test_every_exported_name_is_in_the_reference():
    pages = "".join(page.read_text(encoding="utf-8") for page in REFERENCE.glob("*.md"))

    assert set(tenure.__all__) <= set(re.findall(r"(?:`tenure\.|`|## )(\w+)", pages))


def test_every_call_of_the_client_is_in_its_reference():
    page = (REFERENCE / "client.md").read_text(encoding="utf-8")

    assert own_members(tenure.Client) - set(re.findall(r"`(\w+)", page)) == set()


@pytest.mark.parametrize("name", ["client.md", "streams-and-groups.md", "worker.md"])
def test_every_setting_of_a_group_is_named(name):
    page = (REFERENCE / name).read_text(encoding="utf-8")
    settings = set(inspect.signature(tenure.Client.declare_group).parameters)

    assert settings - {"self", "stream", "group", "timeout"} <= set(re.findall(r"(\w+)[`=]", page))


def test_every_state_is_named():
    named = re.findall(r"`([A-Z]+)`", SECTIONS["The state of a group"])

    assert set(named) == {state.name for state in tenure.State}
