"""Every scenario, in every language."""

import itertools
import re
import subprocess
import sys

import pytest

from tests.conformance import catalogue, languages
from tests.conformance.language import ROOT

SCENARIOS = catalogue.scenarios()

# Failovers come last. Leaderships move back for a while after one, and a client that followed
# its leader would bypass the relay that another scenario had put in its way.
PLAYS = sorted(
    itertools.product(languages.NAMES, SCENARIOS), key=lambda play: play[1].startswith("failover.")
)


@pytest.mark.parametrize(("name", "scenario_id"), PLAYS)
def test_scenario(new_stage, name, scenario_id):
    scenario = SCENARIOS[scenario_id]
    with new_stage(name, scenario.deployment) as stage:
        scenario.play(stage)


def test_no_scenario_that_the_docs_list_is_missing():
    page = (ROOT / "docs/internals/conformance.md").read_text()
    rows = re.findall(r"^\| `(\w+\.)` \| (.+) \|$", page, re.MULTILINE)
    listed = [subject + name for subject, names in rows for name in re.findall("`(.+?)`", names)]
    assert sorted(SCENARIOS) == sorted(listed)


def test_whatever_is_skipped_fails(tmp_path):
    sources = {
        "module": "pytest.importorskip('a_missing_toolchain')",
        "call": "def test(): pytest.skip()",
        "mark": "@pytest.mark.skip\ndef test(): pass",
        "xfail": "@pytest.mark.xfail\ndef test(): assert False",
    }
    for name, source in sources.items():
        (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{source}\n")
    options = ["-p", "tests.conformance.conftest", "--continue-on-collection-errors", "-q"]

    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "2 failed, 2 errors" in done.stdout.splitlines()[-1]
