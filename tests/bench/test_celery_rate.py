"""The Celery row runs. Nothing here depends on speed."""

from tests.bench.cli import main
from tests.bench.results import Results


def test_it_leaves_a_figure(tmp_path):
    results = tmp_path / "results.json"
    tiny = ["--only=celery", "--systems=tenure", "--rounds=1", "--seconds=0.3"]
    assert main([*tiny, f"--dir={tmp_path}", f"--results={results}"]) == 0
    assert Results.read(results).get("celery", "tenure").median > 0
