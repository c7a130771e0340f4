"""`tenure workers`, and the counts of consumers."""

import os

from tenure import Client
from tests.commands import tenure
from tests.waiting import until


def test_workers_are_listed_for_a_group_a_stream_or_all(client):
    def listed(*names):
        found = tenure("workers", "--json", *names).json
        return [(each["stream"], each["group"], each["held"]) for each in found]

    client.publish_many("x", ["one", "two"])
    client.declare_group("x", "idle")
    with client.consume("x", "a"), client.consume("x", "b", prefetch=1), client.consume("y", "a"):
        until(lambda: listed() == [("x", "a", 2), ("x", "b", 1), ("y", "a", 0)])
        assert listed("x") == [("x", "a", 2), ("x", "b", 1)]
        assert listed("x", "b") == [("x", "b", 1)]
        assert [row.split()[-1] for row in tenure("group", "list").rows] == ["CONSUMERS", *"1101"]
        assert (
            tenure("top", "y", "--limit", 1, "--json").json["groups"][0]["ledger"]["consumers"] == 1
        )
        assert "consumers 1" in tenure("group", "show", "y", "a").rows
    assert tenure("workers", "x", "idle").complaint(0) == "Found nobody attached.\n"
    assert "no group 'c'" in tenure("workers", "x", "c").complaint()
    assert "no stream 'z'" in tenure("workers", "z").complaint()


def test_a_host_is_printed_as_text(server, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "web\x1b]0;title\x07")
    with Client() as client, client.consume("jobs", "w") as messages:
        client.publish("jobs", "a")
        next(messages)
        header, row = tenure("workers").rows
        assert r"on web\x1b]0;title\x07)" in tenure("job", "show", "jobs", "w", 0).out
    assert header == "STREAM GROUP NAME HOST PID HELD SINCE"
    assert row.split()[3:6] == [r"web\x1b]0;title\x07", str(os.getpid()), "1"]
