"""What watching costs a real node, and what the pages say when it cannot be watched."""

import time
from collections import Counter
from contextlib import closing

import tenure
from tenure_cluster.local import LocalCluster
from tenure_cluster.security.guard import Guard
from tests.waiting import until
from tests.web.dashboard.visitors import REFRESH, Visitor
from tests.web.gateways import gateway_to


def test_many_open_tabs_cost_the_node_no_more_than_one(server, monkeypatch):
    calls, identify = Counter(), Guard.identify

    def counted(self, method, context):
        calls[method.name] += 1
        identify(self, method, context)

    with tenure.Client(server.address) as client:
        client.declare_group("emails", "senders")
    monkeypatch.setattr(Guard, "identify", counted)
    pages = ["/", "/groups", "/groups/emails/senders", "/streams/emails", "/schedules", "/cluster"]
    with gateway_to(server.address) as gateway:
        tabs = [Visitor.of(gateway) for _ in range(30)]
        for url in pages:
            tabs[0].whole(url)
        calls.clear()
        began_at = time.monotonic()
        for tab in tabs:
            for url in pages:
                assert tab.open(url, headers=REFRESH).status == 200
        refreshes = 1 + (time.monotonic() - began_at) / 1.9
    assert max(calls["Peek"], calls["ListConsumers"], calls["CountDeadLetters"]) <= refreshes
    assert calls["GetLedgers"] <= 2 * refreshes  # The group's page, and the sample of all groups.
    assert calls.total() <= 25 * refreshes


def test_a_nearly_full_disk_needs_attention(start_server):
    with gateway_to(start_server(min_free_space=2**60).address) as gateway:
        Visitor.of(gateway).until("/", "The disk of node local is nearly full")


def test_pages_say_what_is_stale_and_come_back_by_themselves(cluster):
    with tenure.Client(cluster.address) as client:
        client.declare_group("emails", "senders")
        client.publish_many("emails", ["job"] * 7)
    group = "/groups/emails/senders"
    with gateway_to(cluster.address) as gateway:
        visitor = Visitor.of(gateway)
        visitor.until("/", "Ready 7")
        until(lambda: visitor.until(group, "Ready 7").is_live)
        cluster.kill("b")
        cluster.kill("c")
        visitor.until("/", "4 shards have no leader")
        visitor.until("/", "Node b is down")
        visitor.until("/cluster", "Start node b or c")
        assert not visitor.until("/groups", "Unreachable 7").is_live
        assert "Ready 7" in visitor.until(group, "Out of date. Some of this").text
        assert visitor.open(f"{group}/purge").status == 503  # It must not ask with an old count.
        cluster.kill("a")
        assert "Node a" in visitor.until("/cluster", "Out of date. Some of this").text
        for name in "abc":
            cluster.start(name)
        for url in ("/cluster", "/groups", group):
            until(lambda url=url: visitor.open(url, headers=REFRESH).is_live)


def test_a_gateway_that_starts_before_its_cluster_follows_it_up(tmp_path):
    with closing(LocalCluster(tmp_path)) as cluster, gateway_to(cluster.address) as gateway:
        visitor = Visitor.of(gateway)
        waiting = visitor.open("/")
        assert (waiting.status, waiting.values("div", "data-refresh-ms")) == (503, ["2000"])
        cluster.start("a")
        visitor.until("/cluster", "Not yet formed")
        for url in ("/", "/groups", "/streams", "/schedules"):
            assert visitor.open(url).status == 200
        cluster.start("b")
        cluster.start("c")
        visitor.until("/", "No groups yet")
