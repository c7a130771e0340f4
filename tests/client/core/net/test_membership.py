"""Nodes join and leave under a client. The conformance suite has the cases of every language."""

import pytest

import tenure
from tenure._core.net import refresh
from tenure._types.failures import Failure
from tenure_cluster.local import LocalCluster
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.client.awaiting import one_client
from tests.waiting import until


@pytest.fixture
def nodes(tmp_path):
    with LocalCluster(tmp_path / "cluster", nodes=1, options=["--shards=1"]) as nodes:
        yield nodes


def replace(nodes, old, new):
    """Return once the old nodes are no longer listed. They still run."""
    with tenure.Client(nodes.addresses[old[0]]) as admin:
        for name in new:
            admin.add_node(name, nodes.reserve(name))
            nodes.join(name)
        for name in old:
            admin.remove_node(name)
        until(lambda: [node.name for node in admin.status().nodes] == list(new))


def cluster_of(client):
    return client._driver().core.cluster


@one_client
def test_an_idle_client_follows_three_nodes_to_three_others_and_forgets_the_first(
    cluster, connect, monkeypatch
):
    monkeypatch.setattr(refresh, "REFRESH_S", 0.1)
    client = connect(cluster.addresses["a"])
    client.declare_stream("s", shards=3)
    endpoints = cluster_of(client).endpoints

    replace(cluster, "abc", "def")
    until(lambda: endpoints.listed() == set("def"))
    for name in "abc":
        cluster.kill(name)

    assert {receipt.shard for receipt in client.publish_many("s", list("xyz"))} == {0, 1, 2}
    until(lambda: set(endpoints) <= {cluster.addresses[name] for name in "adef"})


@one_client
def test_a_removed_node_leads_to_the_others_and_its_address_to_no_other_cluster(
    nodes, connect, start_server
):
    given = nodes.addresses["a"]
    client = connect(given)
    client.publish("s", "before")
    replace(nodes, "a", "b")
    assert connect(given).publish("s", "from a new client").offset == 1
    assert client.publish("s", "after").offset == 2

    nodes.kill("a")
    nodes.kill("b")
    start_server(listen=given)
    for _ in range(2):
        with pytest.raises(tenure.Unavailable, match=f"{given}: it belongs to another cluster"):
            client.status(timeout=1)
        client.close()


def refuse(client, **metadata):
    """Have the client take a refusal as from the one node that it is connected to."""

    async def plan(core):
        failure = Failure(Refusal.NOT_LEADER, "another leads", metadata=metadata)
        core.cluster.invalidate(0, core.cluster.endpoints.last_heard(), failure)

    client._driver().run(plan)


@one_client
def test_a_wrong_guess_at_the_leader_gives_way_to_a_status(server, connect, dead_address):
    client = connect(server.address)
    client.declare_group("s", "g")
    refuse(client, leader="gone", address=dead_address, term=str(client.status().shards[0].term))
    assert client.ledger("s", "g", timeout=5).published == 0


@one_client
def test_a_redirect_is_followed_though_its_sender_is_off(nodes, connect, monkeypatch):
    monkeypatch.setattr(refresh, "REFRESH_S", 3600)
    client = connect(nodes.addresses["a"])
    client.declare_group("s", "g")
    replace(nodes, "a", "b")
    nodes.kill("a")
    refuse(client, leader="b", address=nodes.addresses["b"], term="1")
    assert client.publish("s", "x", timeout=10).offset == 0
