"""`tenure status`."""

import json
import shutil
from contextlib import closing
from importlib.metadata import version

import pytest

from tenure import Client, NodeStatus, Status
from tenure._cli.commands import status as command
from tenure_cluster.local import LocalCluster
from tests.commands import tenure
from tests.waiting import until


def test_status_shows_leaders_and_lag_and_fails_without_a_majority(cluster):
    def status(*more):
        return tenure("status", "--address", cluster.addresses["a"], *more)

    cluster.kill("c")
    with Client(cluster.address) as client:
        client.declare_stream("jobs", shards=3)
        client.publish_many("jobs", ["one"])

    def shows_c_behind():
        ran = status("--json")
        return ran.status == 0 and all(shard["lag"]["c"] > 0 for shard in ran.json["shards"])

    until(shows_c_behind)
    rows = until(lambda: (ran := status()).status == 0 and ran.rows)
    assert f"c down {cluster.addresses['c']} -" in rows
    assert "SHARD LEADER TERM APPLIED REPLICAS (LAG)" in rows
    cluster.kill("b")
    until(lambda: "without a leader: 0, 1, 2, catalog" in status().err)
    assert status().status == 3


def test_an_outbox_is_shown_while_its_target_is_down(tmp_path):
    def status(*more):
        return tenure("status", "--address", nodes.addresses["a"], *more)

    with LocalCluster(tmp_path, options=["--replicas=1"]) as nodes, Client(nodes.address) as client:
        shards = [client.declare_stream(name).shard_ids for name in "xyz"]
        assert shards == [(0,), (1,), (2,)]
        client.publish_many("y", ["first", "second"])
        first, second = client.poll("y", "w", limit=2)
        first.complete(publish={"z": ["arrives"]})
        until(lambda: list(client.replay("z")) and b"Outbox" not in status().data)
        nodes.kill("c")
        second.complete(publish={"z": ["waits", "too"]})
        until(lambda: b"Outbox of shard 1: 2 handed-on records" in status().data)
        assert [each["outbox"] for each in json.loads(status("--json").data)["shards"]] == [0, 2, 0]


def test_a_new_cluster_runs_the_newest_rules_and_nothing_holds_them_back(client):
    until(lambda: client.status().rules == 2)
    rows = tenure("status").rows
    assert "Rules 2" in rows
    assert f"local {version('tenure')} 2 no" in rows
    assert tenure("status", "--json").json["rules_held_back_by"] == {}


def test_a_node_that_holds_the_rules_or_is_down_is_named(tmp_path):
    def status(*more):
        return tenure("status", "--address", nodes.addresses["a"], *more)

    def shows(row):
        return (ran := status()).status == 0 and row in ran.rows

    nodes = LocalCluster(tmp_path)
    with closing(nodes):
        nodes.start("a")
        nodes.start("b", "--hold-rules", "1")
        nodes.start("c")
        nodes.wait_until_ready()
        until(lambda: shows("Rules 1, held back by b (--hold-rules)"))
        until(lambda: shows(f"b {version('tenure')} 1 yes"))
        nodes.kill("c")
        until(lambda: shows("Rules 1, held back by b (--hold-rules), c (down)"))
        found = until(lambda: (ran := status("--json")).status == 0 and ran.json)
    assert (found["rules"], found["rules_held_back_by"]) == (1, {"b": "--hold-rules", "c": "down"})
    b = found["nodes"][1]
    assert (b["version"], b["max_rules"], b["holds_rules"]) == (version("tenure"), 1, True)


@pytest.mark.parametrize(
    ("rules", "max_rules", "words"),
    [
        (1, (2, 1), "Rules 1, held back by b (older version)\n"),
        (1, (2, 2), "Rules 1\n"),
        (2, (2, 3), "Rules 2, held back by a (older version)\n"),
        (1, (None, None), "Rules 1\n\nThe node that answered runs an older version"),
    ],
)
def test_only_a_node_that_is_known_to_be_older_is_called_so(capsys, rules, max_rules, words):
    nodes = [NodeStatus(n, (), True, max_rules=m) for n, m in zip("ab", max_rules, strict=True)]
    command._show_rules(Status("id", tuple(nodes), (), catalog=None, rules=rules))
    assert capsys.readouterr().out.startswith(words)


def test_nothing_is_made_up_about_a_node_that_was_never_heard(tmp_path):
    with LocalCluster(tmp_path, options=["--replicas=1"]) as nodes:
        nodes.kill("c")
        nodes.stop("a")
        nodes.start("a")
        nodes.wait_until_ready("a")
        text, as_json = (
            tenure("status", "--address", nodes.addresses["a"], *more) for more in ([], ["--json"])
        )
    rows = [" ".join(line.split()) for line in text.data.decode().splitlines()]
    assert {"2 none - - c (unknown)", "c unknown unknown unknown"} < set(rows)
    catalog = json.loads(as_json.data)["catalog"]
    assert catalog["lag_unknown"] == ["c"]
    assert catalog["lag"]["c"] == max(catalog["applied"].values())  # An integer, as in 0.1.0.


def test_every_node_reports_its_disk_to_the_one_that_answers(cluster):
    with Client(cluster.addresses["a"]) as client:
        until(lambda: all(node.disk_size_bytes for node in client.status().nodes))
        nodes = client.status().nodes
    assert {node.disk_size_bytes for node in nodes} == {shutil.disk_usage(cluster.directory).total}
    assert all(0 < node.disk_free_bytes < node.disk_size_bytes for node in nodes)
    assert not any(node.disk_nearly_full or node.leaving for node in nodes)


def test_a_node_in_memory_has_no_disk(start_server):
    with Client(start_server(memory=True).address) as client:
        assert client.status().nodes[0].disk_size_bytes is None


@pytest.mark.parametrize(
    ("shards", "text"),
    [([0, 1, 2, -1], "0, 1, 2, catalog"), ([*range(48), 50, 51, -1], "0-47, 50, 51, catalog")],
)
def test_many_shards_in_a_row_are_a_range(shards, text):
    assert command._listed(shards) == text
