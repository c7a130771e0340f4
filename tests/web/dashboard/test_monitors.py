"""What watching costs a real node, and what the pages say when it cannot be watched."""

import time
from collections import Counter

import tenure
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
        visitor.until("/groups", "senders 7")
        until(lambda: "of date" not in visitor.until(group, "Ready 7").text)
        cluster.kill("b")
        cluster.kill("c")
        overview = visitor.until("/", "4 shards have no leader")
        assert "Node b is down" in overview.text
        assert "Start node b or c" in visitor.open("/cluster").text
        assert "Unreachable 7" in visitor.until("/groups", "Partly out of date").text
        assert "Ready 7" in visitor.until(group, "Out of date").text
        cluster.kill("a")
        assert "Node a" in visitor.until("/cluster", "Out of date").text
        for name in "abc":
            cluster.start(name)
        for url in ("/cluster", "/groups", group):
            until(lambda url=url: "of date" not in visitor.open(url, headers=REFRESH).text)
