"""Every scenario, in every language."""

import re

import pytest

from tests.conformance import catalogue, languages
from tests.conformance.language import ROOT

SCENARIOS = catalogue.scenarios()


@pytest.mark.parametrize("scenario_id", SCENARIOS)
@pytest.mark.parametrize("name", languages.NAMES)
def test_scenario(new_stage, name, scenario_id):
    scenario = SCENARIOS[scenario_id]
    with new_stage(name, scenario.deployment) as stage:
        scenario.play(stage)


def test_no_scenario_that_the_docs_list_is_missing():
    page = (ROOT / "docs/internals/conformance.md").read_text()
    rows = re.findall(r"^\| `(\w+\.)` \| (.+) \|$", page, re.MULTILINE)
    listed = [subject + name for subject, names in rows for name in re.findall("`(.+?)`", names)]
    assert sorted(SCENARIOS) == sorted(listed)
