"""What a scrape shows, and the alert rules built on it."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import tenure
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.local import LocalCluster, free_ports
from tenure_cluster.settings import Settings
from tenure_proto.v1.records_pb2 import Outgoing
from tests import programs
from tests.cluster.vitals import scrape, scrape_text
from tests.waiting import until

DEPLOY = Path(__file__).parents[3] / "deploy"
MONITORING = (DEPLOY.parent / "docs/reference/monitoring.md").read_text()


@pytest.fixture
def promtool():
    programs.require("promtool")
    return lambda *arguments, **more: subprocess.run(["promtool", *arguments], check=True, **more)


def test_a_scrape_shows_the_ledger_the_oldest_age_and_the_rates(start_server, connect, metrics):
    node = start_server(frozen=True, metrics_listen=metrics)
    wire = connect(node.address)
    wire.publish("jobs", b"done", b"dead", b"held")
    node.advance(5)
    wire.publish("jobs", b"ready", Outgoing(delay_ms=60_000))
    done, dead, _ = wire.poll("jobs", "workers", limit=3)
    wire.settle(done.token, "COMPLETE")
    wire.settle(dead.token, "FAIL")
    node.advance(7)
    seen = scrape(metrics)
    for state in ("ready", "delayed", "inflight", "completed", "dead"):
        assert seen["tenure_group_records", "workers", "0", state, "jobs"] == 1
    assert seen["tenure_group_published", "workers", "0", "jobs"] == 5
    assert seen["tenure_group_oldest_ready_age_seconds", "workers", "0", "jobs"] == 7
    rates = ("published", "delivered", "settled")
    assert [seen[f"tenure_{rate}_records_total", "0"] for rate in rates] == [5, 3, 2]
    assert seen["tenure_elections_won_total", "catalog"] == 1
    assert seen["tenure_rules",] == 2
    assert seen["tenure_commit_seconds_count", "0"] >= 5
    assert seen["tenure_flush_seconds_sum", "0"] > 0


def test_a_scrape_shows_pauses_consumers_expiries_and_schedules(start_server, metrics):
    node = start_server(frozen=True, shards=1, metrics_listen=metrics)
    with tenure.Client(node.address) as client:
        client.declare_group("jobs", "workers")
        client.pause("jobs", "workers")
        client.declare_schedule("often", "jobs", every=2, expires=1)
        for seconds in (2, 2, 1.5):
            node.advance(seconds)
        with client.consume("jobs", "workers"):
            until(lambda: client.consumers("jobs", "workers"))
            seen = scrape(metrics)
    names = ("paused", "consumers", "expired")
    assert [seen[f"tenure_group_{name}", "workers", "0", "jobs"] for name in names] == [1, 1, 2]
    assert (seen["tenure_schedules", "0"], seen["tenure_fired_slots_total", "0"]) == (1, 2)


def test_a_scrape_shows_the_nodes_and_the_moves_that_wait_for_one(start_server, metrics):
    with tenure.Client(start_server(shards=2, metrics_listen=metrics).address) as client:
        client.add_node("b", f"127.0.0.1:{free_ports(1)[0]}")
        version = client.remove_node("local")
    seen = scrape(metrics)
    assert [seen["tenure_nodes", state] for state in ("active", "retiring", "lost")] == [1, 1, 0]
    assert [seen["tenure_moves", state] for state in ("running", "queued", "blocked")] == [0, 0, 3]
    assert (seen["tenure_shards",], seen["tenure_peer_up", "b"]) == (2, 0)
    assert seen["tenure_placement_version",] >= version


def test_groups_beyond_the_bound_are_counted_and_not_labelled(
    start_server, connect, metrics, monkeypatch
):
    monkeypatch.setattr("tenure_cluster.server.metrics._NAMES_PER_PAGE", 1)
    wire = connect(start_server(metrics_listen=metrics, metrics_max_groups=2).address)
    for name in "abcde":
        wire.declare_group("jobs", name)
    seen = scrape(metrics)
    assert [key[1] for key in seen if key[0] == "tenure_group_published"] == ["a", "b"]
    assert seen["tenure_groups_omitted",] == 3


def test_a_lost_peer_shows_as_down_and_behind_and_alerts_and_docs_use_real_metrics(
    tmp_path, connect, metrics
):
    with contextlib.closing(LocalCluster(tmp_path)) as nodes:
        nodes.start("a", "--metrics-listen", metrics)
        nodes.start("b")
        nodes.start("c")
        nodes.wait_until_ready()
        nodes.kill("c")
        wire = connect(nodes.addresses["a"])
        until(lambda: wire.status().shards[0].leader == "a" and wire.status().catalog.leader)
        wire.publish("jobs", b"a", shard=0)
        wire.poll("jobs", "workers")
        seen = scrape(metrics)
        families = list(text_string_to_metric_families(scrape_text(metrics)))
    assert (seen["tenure_peer_up", "b"], seen["tenure_peer_up", "c"]) == (1, 0)
    assert seen["tenure_replica_lag_entries", "c", "0"] > 0
    used = set(re.findall(r"tenure_\w+", (DEPLOY / "alerts.yaml").read_text()))
    assert used - {key[0] for key in seen} == set()
    documented = re.findall(r"^\| `(tenure_\w+)` \|(.*?)\|", MONITORING, re.MULTILINE)
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in documented} == {
        re.sub("_(bucket|count|sum)$", "", sample.name): set(sample.labels) - {"le"}
        for family in families
        for sample in family.samples
        if sample.name.startswith("tenure_")
    }


def test_the_monitoring_page_says_what_to_do_about_each_alert():
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yaml").read_text())
    assert re.findall(r"^\| `(Tenure\w+)`", MONITORING, re.MULTILINE) == alerts


def test_a_nearly_full_disk_shows_and_refuses_only_publishes(start_server, tmp_path, metrics):
    with EmbeddedNode(Settings(data_dir=tmp_path)) as node, tenure.Client(node.address) as client:
        client.publish("jobs", b"a")
    node = start_server(data_dir=tmp_path, min_free_space=2**62, metrics_listen=metrics)
    with tenure.Client(node.address) as client:
        with pytest.raises(tenure.StreamFull, match="disk of node local is nearly full"):
            client.publish("jobs", b"b")
        [message] = client.poll("jobs", "workers")
        message.complete()
        client.delete_stream("jobs")
    assert scrape(metrics)["tenure_disk_nearly_full",] == 1


def test_promtool_accepts_the_metrics_and_the_rules_fire(promtool, start_server, connect, metrics):
    connect(start_server(metrics_listen=metrics).address).declare_group("jobs", "workers")
    promtool("check", "metrics", input=scrape_text(metrics).encode())
    promtool("check", "rules", DEPLOY / "alerts.yaml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_a_backlog_behind_one_key_ages_from_when_it_fell_due(start_server, connect, metrics):
    def age_s():
        return scrape(metrics)["tenure_group_oldest_ready_age_seconds", "workers", "0", "jobs"]

    node = start_server(frozen=True, metrics_listen=metrics)
    wire = connect(node.address)
    wire.declare_group("jobs", "workers", ordered=True)
    wire.publish("jobs", Outgoing(key="k", delay_ms=86_400_000), Outgoing(key="k", delay_ms=60_000))
    node.advance(59)
    assert age_s() == 0
    node.advance(3001)
    assert age_s() == 3000


def test_groups_that_take_too_long_are_omitted_and_the_rest_is_served(
    start_server, connect, metrics, monkeypatch
):
    monkeypatch.setattr("tenure_cluster.server.metrics._GROUPS_TIMEOUT_S", -1)
    connect(start_server(metrics_listen=metrics).address).declare_group("jobs", "workers")
    seen = scrape(metrics)
    assert (seen["tenure_groups_omitted",], seen["tenure_ready",]) == (1, 1)
