"""`tenure stream`, `group`, `locate` and `top`."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from tenure import Client, Ledger, Outgoing
from tests.commands import tenure
from tests.waiting import PATIENCE


def test_a_stream_is_declared_shown_updated_and_deleted(client):
    declared = tenure(
        "stream", "declare", "jobs", "--shards", "2", "--max-age", "36h", "--max-bytes", "8MiB"
    )
    assert "max bytes 8MiB" in declared.rows
    assert "max_age" in tenure("stream", "declare", "jobs", "--max-age", "1h").complaint()
    assert tenure("stream", "update", "jobs", "--dedupe-window", "0", "--json").json == {
        "name": "jobs",
        "shard_ids": [0, 1],
        "shards": 2,
        "max_age": 36 * 3600,
        "max_bytes": 8 * 2**20,
        "dedupe_window": 0,
    }
    assert tenure("stream", "list").rows[1] == "jobs 0, 1 36h 8MiB none 0B none"
    client.declare_group("jobs", "workers")
    assert tenure("stream", "show", "jobs", "--json").json["groups"][0]["name"] == "workers"
    assert "jobs workers 0 0 0 0 - 0" in tenure("stream", "show", "jobs").rows
    assert tenure("stream", "delete", "jobs", "--yes").status == 0
    assert tenure("stream", "list", "--json").json == []
    assert "no stream 'jobs'" in tenure("stream", "show", "jobs").complaint()


def test_a_stream_gives_its_size_and_offsets(client):
    client.declare_stream("jobs", shards=2)
    shard = client.publish_many("jobs", [Outgoing(bytes(1024), key="k")] * 3)[0].shard
    [listed], shown = (
        tenure("stream", "list", "--json").json,
        tenure("stream", "show", "jobs", "--json").json,
    )
    assert shown == {**listed, "groups": []}
    assert 3 * 1024 <= listed["size_bytes"] < 4 * 1024
    assert listed["offsets"] == {
        str(shard): {"first": 0, "end": 3},
        str(1 - shard): {"first": 0, "end": 0},
    }
    assert tenure("stream", "list").rows[1].endswith(f"KiB {shard}:0-2")
    assert f"offsets {shard}:0-2" in tenure("stream", "show", "jobs").rows


def test_a_group_shows_its_settings_ledger_and_oldest_job(start_server, monkeypatch):
    published_at = int(time.time()) - 7200
    node = start_server(frozen=True, at=published_at)
    monkeypatch.setenv("TENURE_ADDRESS", node.address)
    assert (
        tenure(
            "group", "declare", "jobs", "w", "--lease", "90s", "--ordered", "--start", "0:0"
        ).status
        == 0
    )
    assert "max attempts 2" in tenure("group", "update", "jobs", "w", "--max-attempts", "2").rows
    with Client() as client:
        client.publish_many("jobs", ["a", "b", "c"])
        client.poll("jobs", "w")[0].fail()
    shown = tenure("group", "show", "jobs", "w", "--json").json
    assert shown["ledger"].pop("oldest_ready_age") >= 7200
    assert shown == {
        "stream": "jobs",
        "name": "w",
        "lease": 90,
        "max_attempts": 2,
        "ordered": True,
        "start": {"0": 0},
        "max_inflight": 0,
        "rate": None,
        "burst": 0,
        "max_per_key": 0,
        "fair": False,
        "keep_results": 86400,
        "paused": False,
        "ledger": {
            "published": 3,
            "ready": 2,
            "delayed": 0,
            "inflight": 0,
            "completed": 0,
            "dead": 1,
            "discarded": 0,
            "expired": 0,
            "consumers": 0,
            "oldest_ready_at": f"{datetime.fromtimestamp(published_at, UTC):%FT%T}.000Z",
        },
    }
    assert {"lease 90s", "ordered yes", "ready 2"} < set(tenure("group", "show", "jobs", "w").rows)
    assert tenure("group", "list").rows[1].startswith("jobs w 2 0 0 1 2h ")
    assert "no stream 'jbos'" in tenure("group", "list", "jbos").complaint()


@pytest.mark.parametrize(
    "command", ["stream delete jobs", "group delete jobs w", "group purge jobs w"]
)
def test_destruction_waits_for_a_yes(client, command):
    def state():
        return tenure("group", "show", "jobs", "w").data.partition(b"oldest")[0]

    client.declare_group("jobs", "w")
    client.publish_many("jobs", ["a", "b"])
    before = state()
    assert "pass --yes" in tenure(*command.split(), stdin=b"y\n").complaint(2)
    for answer in ("\n", "no\n", ""):
        declined = tenure(*command.split(), typed=answer)
        assert (declined.status, " 2 " in declined.err, state()) == (1, True, before)
    assert tenure(*command.split(), typed="y\n").status == 0
    assert state() != before


def test_purge_spares_what_came_after_the_time_given(server, client):
    client.declare_group("jobs", "w")
    client.publish_many("jobs", ["a", "b"])
    server.advance(60)
    cut = client.read("jobs", *client.publish("jobs", "c")[:2]).published_at.isoformat()
    assert tenure("group", "purge", "jobs", "w", "-y", "--json", "--before", cut).json == {
        "count": 2
    }
    assert client.ledger("jobs", "w") == Ledger(published=3, ready=1, discarded=2)


def test_locate_takes_a_bare_offset_only_where_that_is_unambiguous(client):
    client.publish("jobs", "a")
    client.poll("jobs", "w")[0].retry_after(60, "busy")
    assert {"place 0:0", "state delayed", "reason busy"} < set(
        tenure("locate", "jobs", "w", 0).rows
    )
    assert tenure("locate", "jobs", "w", "0:0", "--json").json["attempts"] == 1
    names = [row.split()[0] for row in tenure("locate", "jobs", "w", 0).rows]
    assert names == ["place", "state", "attempts", "holder", "deadline", "reason"]
    client.declare_stream("wide", shards=3)
    assert "name one, as in 0:7" in tenure("locate", "wide", "w", 7).complaint(2)


def test_top_puts_the_largest_backlog_first(client):
    for stream, count in (("few", 1), ("many", 5)):
        client.declare_group(stream, "w")
        client.publish_many(stream, ["job"] * count)
    rows = tenure("top", "--limit", 1).rows
    assert rows[0].endswith("nodes up 1/1 shards led 3/3")
    assert [row.split()[:3] for row in rows[3:5]] == [["many", "w", "5"], ["few", "w", "1"]]
    assert "no stream 'nope'" in tenure("top", "nope").complaint()


def test_top_takes_rates_from_the_change_between_refreshes(client, spawn):
    client.declare_group("jobs", "w")
    top = spawn("top", "jobs", "--json", "--interval", "100ms")
    groups = (json.loads(line)["groups"][0] for line in top.stdout)
    assert next(groups)["published_per_s"] is None
    client.publish_many("jobs", ["job"] * 10)
    risen = next(group for group in groups if group["ledger"]["published"])
    assert 0 < risen["published_per_s"] <= 100
    assert (risen["completed_per_s"], next(groups)["published_per_s"]) == (0, 0)
    top.stdout.close()
    assert (top.wait(PATIENCE), top.stderr.read()) == (141, b"")


def test_locate_gives_no_attempts_for_a_finished_job(client):
    client.publish("jobs", "a")
    client.poll("jobs", "w")[0].complete()
    assert {"state acked", "attempts -"} < set(tenure("locate", "jobs", "w", 0).rows)
    assert tenure("locate", "jobs", "w", 0, "--json").json["attempts"] is None


def test_the_age_of_a_delayed_job_counts_from_when_it_fell_due(start_server, monkeypatch):
    node = start_server(frozen=True, at=int(time.time()) - 25 * 3600)
    monkeypatch.setenv("TENURE_ADDRESS", node.address)
    with Client() as client:
        client.declare_group("jobs", "w", ordered=True)
        first = client.publish("jobs", "first", key="k", delay=25 * 3600)
        client.publish("jobs", "next", key="k", delay=24 * 3600)
        due_at = client.read("jobs", *first[:2]).published_at + timedelta(hours=24)
        # The second is Ready all along, at first behind its key's head.
        for hours in (1, 23.5, 0.5):
            node.advance(hours * 3600)
            assert client.ledger("jobs", "w").oldest_ready_at == due_at
    assert tenure("group", "list").rows[1].startswith("jobs w 2 0 0 0 1h ")
