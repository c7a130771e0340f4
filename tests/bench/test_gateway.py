"""The gateway's rows run. Nothing here depends on speed."""

from tests.bench.cli import main
from tests.bench.results import Results


def test_they_leave_figures(tmp_path):
    results = tmp_path / "results.json"
    tiny = ["--only=http,polls", "--systems=tenure", "--rounds=1", "--seconds=0.1", "--shrink=20"]
    assert main([*tiny, f"--dir={tmp_path}", f"--results={results}"]) == 0
    for figure in ("http", "http-bare", "http-unread", "polls-served"):
        assert Results.read(results).get(figure, "tenure").median > 0
