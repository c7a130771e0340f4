"""The rows on growth run. Nothing here depends on speed."""

from tests.bench.cli import main
from tests.bench.results import Results
from tests.bench.rows import ROWS


def test_a_move_and_a_row_on_shards_give_all_their_figures(tmp_path):
    rows, path = ["shards-12", "move"], tmp_path / "results.json"
    tiny = ["--rounds=1", "--seconds=0.3", "--shrink=200", f"--dir={tmp_path}"]

    assert main([f"--only={','.join(rows)}", f"--results={path}", *tiny]) == 0

    results = Results.read(path)
    assert {*results.figures} == {figure for row in rows for figure in ROWS[row].figures}
    for figure in ("shards-12-spread", "move-during", "move-call", "move-memory-target"):
        assert results.get(figure, "tenure").median > 0
