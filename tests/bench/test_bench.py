"""The benchmark runs, and its check has teeth. Nothing here depends on speed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.bench import trial
from tests.bench.cli import main
from tests.bench.results import Results
from tests.bench.systems.tenure_driver import GROUP
from tests.bench.systems.tenure_nodes import TenureCluster


@pytest.fixture
def bench(tmp_path):
    tiny = ["--only=plain", "--systems=tenure", "--rounds=1", "--seconds=0.3", f"--dir={tmp_path}"]
    return lambda *arguments: main([*arguments, *tiny, f"--results={tmp_path / 'results.json'}"])


def test_a_run_leaves_its_figure_and_no_data(bench, tmp_path):
    assert bench() == 0

    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
    assert Results.read(tmp_path / "results.json").get("plain", "tenure").median > 0

    assert bench("report", f"--page={tmp_path / 'page.md'}") == 0
    assert "| Plain" in (tmp_path / "page.md").read_text()
    assert ">Tenure<" in (tmp_path / "page.svg").read_text()


def test_a_lost_message_fails_the_run(bench, monkeypatch, capsys):
    new_queue = TenureCluster.new_queue

    def steal_one(client, stream):
        client.complete_many(client.poll(stream, GROUP, wait=30))

    def new_queue_with_a_thief(cluster, load):
        driver = new_queue(cluster, load)
        thieves.submit(steal_one, cluster.client, driver.streams[0])
        return driver

    monkeypatch.setattr(TenureCluster, "new_queue", new_queue_with_a_thief)
    monkeypatch.setattr(trial, "PATIENCE_S", 2)
    with ThreadPoolExecutor() as thieves:
        assert bench() == 1

    output = capsys.readouterr().out
    assert "never arrived" in output
    assert "MISSED" in output
