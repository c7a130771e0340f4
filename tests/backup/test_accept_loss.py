"""`tenure-server accept-loss`."""

import shutil

import pytest

from tenure import Client, Unavailable
from tests.commands import tenure_server
from tests.waiting import until


def test_a_lost_majority_waits_for_the_operator_and_then_serves_what_is_left(cluster, tmp_path):
    def accept(*options, typed=None):
        return tenure_server("accept-loss", "--data-dir", directory, *options, typed=typed)

    directory = tmp_path / "mistyped"
    assert "there is no data directory" in accept("--yes").complaint()
    assert not directory.exists()

    with Client(cluster.address) as client:
        cluster.kill("c")
        client.publish("jobs", "on a and b")
        cluster.kill("b")
        for name in "bc":
            shutil.rmtree(cluster.data_dir(name))
            cluster.start(name)
        until(lambda: cluster.log_file("b").read_text().count("replica cannot join") == 4)
        with pytest.raises(Unavailable):
            client.replay("jobs", timeout=0.3)

        directory = cluster.data_dir("b")
        assert "locked" in accept("--yes").complaint()
        cluster.stop("b")
        assert "holds 0, 1, 2, catalog" in accept("--shard", 3, "--yes").complaint()
        assert "pass --yes" in accept().complaint()
        assert "nothing was changed" in accept(typed="\n").complaint()
        assert list(directory.glob("*/loss-accepted")) == []
        assert "may be lost for good in catalog of" in accept("--shard", "catalog", typed="y\n").out
        assert [path.parent.name for path in directory.glob("*/loss-accepted")] == ["catalog"]
        assert accept("--yes").status == 0

        cluster.start("b")
        cluster.wait_until_ready()
        assert [record.text for record in client.replay("jobs")] == ["on a and b"]
        until(lambda: not list(directory.glob("*/loss-accepted")))
