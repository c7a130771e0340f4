"""A mistyped word never leads to a command or an option that does harm."""

import pytest

from tests.commands import tenure, tenure_server


@pytest.mark.parametrize(
    ("command", "line"),
    [
        (tenure, "group prune"),
        (tenure, "group parse"),
        (tenure, "group reuse"),
        (tenure, "group seed"),
        (tenure, "job channel"),
        (tenure, "job schedule"),
        (tenure, "group deleted"),
        (tenure, "stream select"),
        (tenure, "dead discord"),
        (tenure, "dead retrieve"),
        (tenure, "consumers"),
        (tenure, "group purge jobs w --yet"),
        (tenure_server, "accept"),
        (tenure_server, "restart"),
        (tenure_server, "security"),
        (tenure_server, "demo fail"),
        (tenure_server, "accept-loss --data-dir x --yet"),
        (tenure_server, "run --secure"),
        (tenure_server, "run --max-memory"),
    ],
)
def test_harm_is_not_suggested(command, line):
    complaint = command(*line.split()).complaint(2)
    assert "Unknown" in complaint
    assert "Did you mean" not in complaint


@pytest.mark.parametrize(
    ("command", "line", "meant"),
    [
        (tenure, "group lsit", '"list"'),
        (tenure, "group peak", '"peek"'),
        (tenure, "schedules", '"schedule"'),
        (tenure, "status --jsno", "--json"),
        (tenure_server, "helth", '"health"'),
    ],
)
def test_what_is_harmless_is(command, line, meant):
    assert f"Did you mean {meant}?" in command(*line.split()).complaint(2)


def test_no_variable_or_file_leads_to_a_harmful_setting(tmp_path, monkeypatch):
    (tmp_path / "node.toml").write_text("secure = true")
    in_file = tenure_server("run", "--config", tmp_path / "node.toml").complaint()
    monkeypatch.setenv("TENURE_SECURE", "true")
    for complaint in (in_file, tenure_server("run").complaint()):
        assert complaint.endswith("`run --help` lists them\n")
