"""A group's limits, and `tenure group pause`, `resume`, `peek` and `seek`."""

import pytest

from tenure import Ledger, Outgoing
from tests.commands import tenure


def test_limits_are_declared_shown_changed_and_lifted(client):
    limits = "--max-inflight 4 --rate 100/m --burst 7 --max-per-key 2 --fair --keep-results 2h"
    declared = tenure("group", "declare", "jobs", "w", *limits.split()).rows
    assert declared[-6:] == [
        *("max inflight 4", "rate 100/m", "burst 7"),
        *("max per key 2", "fair yes", "keep results 2h"),
    ]
    assert set(declared) < set(tenure("group", "show", "jobs", "w").rows)
    assert (
        "has max_inflight 4"
        in tenure("group", "declare", "jobs", "w", "--max-inflight", 5).complaint()
    )

    changed = tenure("group", "update", "jobs", "w", "--no-fair", "--json").json
    assert (changed["fair"], changed["rate"], changed["keep_results"]) == (False, "100/m", 7200)
    lifted = "--max-inflight 0 --rate 0 --burst 0 --max-per-key 0 --keep-results 0"
    assert tenure("group", "update", "jobs", "w", *lifted.split()).rows[-6:] == [
        *("max inflight none", "rate none", "burst none"),
        *("max per key none", "fair no", "keep results none"),
    ]
    client.declare_stream("wide", shards=3)
    assert "at least 3" in tenure("group", "declare", "wide", "w", "--max-inflight", 2).complaint(2)


def test_a_paused_group_leases_nothing_and_is_marked_wherever_it_is_listed(client):
    listings = [("group", "list"), ("stream", "show", "jobs"), ("top", "--limit", 1)]
    for group in ("a", "b"):
        client.declare_group("jobs", group)
    client.publish("jobs", "one")
    assert tenure("group", "pause", "jobs", "a").out.startswith("Paused group a of stream jobs.")
    assert client.poll("jobs", "a") == []
    assert "paused yes" in tenure("group", "show", "jobs", "a").rows
    for listing in listings:
        rows = [row for row in tenure(*listing).rows if row]
        assert [row.split()[-1] for row in rows[-3:]] == ["PAUSED", "yes", "no"]
    assert tenure("group", "resume", "jobs", "a", "--json").json["paused"] is False
    assert len(client.poll("jobs", "a")) == 1
    assert not any("PAUSED" in tenure(*listing).out for listing in listings)
    assert "no group 'c'" in tenure("group", "pause", "jobs", "c").complaint()


def test_peek_lists_jobs_by_state_and_key_and_leases_nothing(client):
    def peek(*options):
        return tenure("group", "peek", "jobs", "w", *options)

    def offsets(*options):
        return [each["offset"] for each in peek(*options, "--json").json]

    client.publish("jobs", "running")
    client.poll("jobs", "w")
    odd = Outgoing(b"\xff" + b"x" * 99, key="\x1b[2J", id="a\nb", priority=-3)
    client.publish_many("jobs", [odd, Outgoing("plain", key="k"), Outgoing("later", delay=60)])
    assert (offsets(), offsets("--limit", 1), offsets("--key", "k")) == ([1, 2], [1], [2])
    assert peek().rows[:2] == [
        "PLACE PRIORITY ATTEMPTS KEY ID PAYLOAD",
        rf"0:1 -3 0 \x1b[2J a\nb \xff{'x' * 59}...",
    ]
    [running] = peek("--state", "inflight", "--json").json
    assert (running["state"], running["attempts"], running["payload"]) == ("inflight", 1, "running")
    assert running["holder"] in peek("--state", "inflight").rows[1]
    due_at = client.locate("jobs", "w", 0, 3).deadline
    assert peek("--state", "Delayed").rows[1] == f"0:3 0 0 {due_at:%FT%T}Z - - later"
    assert "Found no ready jobs" in peek("--key", "other").complaint(0)
    assert client.ledger("jobs", "w") == Ledger(published=4, ready=2, delayed=1, inflight=1)


def test_seek_needs_a_pause_no_running_job_and_a_yes(client):
    seek = ("group", "seek", "jobs", "w", "0:1")
    client.publish_many("jobs", ["a", "b", "c"])
    first, second = client.poll("jobs", "w", limit=2)
    first.fail()
    assert "first: tenure group pause jobs w" in tenure(*seek, "-y").complaint()
    client.pause("jobs", "w")
    assert "has 1 job Inflight" in tenure(*seek, "-y").complaint()
    second.complete()
    assert "pass --yes" in tenure(*seek).complaint(2)
    declined = tenure(*seek, typed="n\n")
    assert "1 dead letter" in declined.err and "1 unfinished job" in declined.err
    assert (declined.status, client.ledger("jobs", "w").dead) == (1, 1)

    assert "tenure group resume jobs w" in tenure(*seek, typed="y\n").out
    assert client.ledger("jobs", "w") == Ledger(published=2, ready=2)
    assert tenure(*seek[:-1], "new", "-y", "--json").json["start"] == "new"
    assert client.ledger("jobs", "w") == Ledger()


@pytest.mark.parametrize(
    ("start", "status", "words"),
    [
        ("0:1", 1, "0:1 is past the end of 'jobs', at 0:0"),
        ("7:0", 2, "not on 7"),
        ("1:0", 2, "from 1:0 and the beginning of shard 0, 2,"),
    ],
)
def test_seek_checks_and_explains_places_before_it_asks(client, start, status, words):
    client.declare_stream("jobs", shards=3)
    client.declare_group("jobs", "w")
    client.pause("jobs", "w")
    assert words in tenure("group", "seek", "jobs", "w", start).complaint(status)
