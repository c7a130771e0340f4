"""Job control against a cluster that holds rules 1, or a node that lacks the calls."""

import pytest

from tenure import Client
from tenure_proto.v1.admin_pb2 import StatusResponse
from tests.client.core.net.test_versions import editing, proxy  # noqa: F401
from tests.commands import tenure


@pytest.fixture
def server(start_server, monkeypatch):
    node = start_server(frozen=True, hold_rules=1)
    monkeypatch.setenv("TENURE_ADDRESS", node.address)
    with Client() as client:
        client.publish_many("jobs", ["done", "dead", "ready"])
        done, dead = client.poll("jobs", "w", limit=2)
        done.complete()
        dead.fail("no")
    return node


def test_what_needs_rules_2_names_the_node_that_holds_them_back(client):
    for line in (
        "publish jobs x --priority 1",
        "publish jobs x --expires 1h",
        "publish jobs x --delay 2020-01-01",
        "publish jobs x --id a --unique",
        "publish jobs --file - --priority 1",
        "group declare jobs other --fair",
        "group update jobs w --rate 1/s",
        "group pause jobs w",
        "group resume jobs w",
        "job show jobs w --id a",
        "job cancel jobs w 2 -y",
        "job reschedule jobs w 2 --delay 1m",
        "job result jobs w 0",
        "schedule declare a jobs --every 1m",
        "schedule delete a -y",
        "node add b 127.0.0.1:1",
        "node set local --zone z",
        "node remove local",
        "node remove local -y",
        "cluster set --replicas 1",
        "cluster set --shards 9",
        "cluster balance",
        "cluster cancel",
    ):
        assert "--hold-rules 1" in tenure(*line.split(), stdin=b"x\n").complaint(), line
    assert client.ledger("jobs", "w").published == 3


def test_a_node_of_0_1_0_is_named_when_the_cluster_cannot_grow(proxy):  # noqa: F811
    def as_of_old(status):
        for field in ("rules", "replicas", "placement_version"):
            status.ClearField(field)
        status.nodes[0].ClearField("addresses")

    old = proxy(Status=editing(StatusResponse, as_of_old))
    for line in ("node add b 127.0.0.1:1", "node remove local", "cluster set --shards 9"):
        ran = tenure(*line.split(), "--address", old.address)
        assert "node local runs version 0.1.0" in ran.complaint()
    assert tenure("status", "--json", "--address", old.address).json["replicas"] == 1


def test_looking_works_under_rules_1(server):
    for line, row in (
        ("group peek jobs w", "0:2 0 0 - - ready"),
        ("group show jobs w", "consumers 0"),
        ("job show jobs w 0", "state acked"),
        ("job show jobs w 1", "reason no"),
        ("stream show jobs", "offsets 0:0-2"),
        ("dead summary jobs w", "LETTERS LAST DIED AT REASON"),
        ("cluster wait", "No move is left."),
        ("workers --json", "[]"),
        ("schedule list --json", "[]"),
    ):
        assert row in tenure(*line.split()).rows


def test_what_an_old_node_does_not_count_is_unknown_and_not_0(proxy):  # noqa: F811
    def as_of_old(status):
        for field in ("addresses", "version", "max_rules", "holds_rules"):
            status.nodes[0].ClearField(field)

    old = proxy(Status=editing(StatusResponse, as_of_old), GetStreamSizes=None, ListConsumers=None)

    def run(*words):
        return tenure(*words, "--address", old.address)

    for ran in (run("stream", "list", "--json"), run("stream", "show", "jobs", "--json")):
        assert '"size_bytes": null, "offsets": null' in ran.out
        assert "older version" in ran.complaint(0)
    assert run("group", "list", "--json").json[0]["ledger"]["consumers"] is None
    assert "consumers -" in run("group", "show", "jobs", "w").rows
    assert "has no ListConsumers" in run("workers").complaint()
