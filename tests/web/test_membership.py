"""The gateway and its dashboard, while the cluster behind them grows and changes its nodes."""

import tenure
from tenure_cluster.local import LocalCluster
from tests.waiting import until
from tests.web.dashboard.visitors import Visitor
from tests.web.gateways import gateway_to


def post(gateway, token, path, **body):
    reply = gateway.http.post(f"/v1{path}", json=body, headers={"Authorization": f"Bearer {token}"})
    assert reply.is_success, reply.text
    return reply.json()


def test_it_follows_the_cluster_to_new_shards_and_off_its_only_address(tmp_path):
    """An open cluster accepts any token, and the gateway has a client for each."""

    def run_a_job(token, stream):
        post(gateway, token, f"/streams/{stream}/records", records=[{"text": token}])
        [job] = post(gateway, token, f"/streams/{stream}/groups/w/poll", wait=10)["messages"]
        settlements = [{"token": job["token"], "verb": "complete"}]
        assert post(gateway, token, "/settlements", settlements=settlements) == {
            "results": [{"status": "settled"}]
        }

    with (
        LocalCluster(tmp_path, nodes=1, options=["--shards=1"]) as nodes,
        tenure.Client(nodes.address) as client,
        gateway_to(nodes.address) as gateway,
    ):
        visitor = Visitor.of(gateway)
        for token in ("busy", "idle"):
            run_a_job(token, "early")
        visitor.until("/cluster", "1 shard of 1 replica")

        client.update_cluster(shards=2)
        visitor.until("/cluster", "Shard 1 was opened")
        assert client.declare_stream("late").shard_ids == (1,)
        client.declare_schedule("nightly", "late", every=86_400)
        run_a_job("busy", "late")
        visitor.until("/schedules", "nightly")

        client.add_node("b", nodes.reserve("b"), zone="east")
        client.remove_node("a")
        page = visitor.until("/cluster", "Node a is retiring")
        assert sorted(page.rows("move")) == ["-1", "0", "1"]
        for words in ("Node b has not joined", "Zone east", "Shard 1 a b Waiting for b"):
            assert words in page.text
        nodes.join("b")
        assert visitor.until("/cluster", "Node a was removed").rows("move") == []
        nodes.stop("a")

        for token in ("busy", "idle", "new"):
            run_a_job(token, "late")
        assert gateway.http.get("/readyz").is_success
        assert [each["name"] for each in gateway.http.get("/v1/status").json()["nodes"]] == ["b"]
        with tenure.Client(nodes.addresses["b"]) as newcomer:
            newcomer.declare_group("late", "last")
        visitor.until("/groups", "last")
        until(lambda: visitor.open("/").is_live)
