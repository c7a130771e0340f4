"""`tenure consume` and `tenure tail`."""

import json
import select
from base64 import b64decode
from pathlib import Path

from tenure import Ledger, Outgoing
from tests.commands import tenure
from tests.waiting import PATIENCE, until

HOSTILE = "[b]é[/b]\x1b[2J\n\u202e".encode() + b"\xff"


def test_consume_completes_what_it_prints_and_takes_no_more(client):
    client.publish_many("jobs", map(str, range(50)))
    assert tenure("consume", "jobs", "w", "--limit", 40).rows == list(map(str, range(40)))
    assert client.ledger("jobs", "w") == Ledger(published=50, ready=10, completed=40)
    rest = map(json.loads, tenure("consume", "jobs", "w", "--wait", 0, "--json").rows)
    assert [(job["offset"], job["attempts"]) for job in rest] == [(n, 1) for n in range(40, 50)]


def test_a_reader_that_leaves_costs_no_job_and_no_attempt(client, spawn):
    client.declare_group("jobs", "w")
    client.publish_many("jobs", map(str, range(100)))
    consume = spawn("consume", "jobs", "w")
    assert [consume.stdout.readline() for _ in range(3)] == [b"0\n", b"1\n", b"2\n"]
    assert select.select([consume.stdout], [], [], PATIENCE)[0], "the next is in the pipe"
    consume.stdout.close()
    assert (consume.wait(PATIENCE), consume.stderr.read()) == (141, b"")
    assert client.ledger("jobs", "w") == Ledger(published=100, ready=97, completed=3)
    assert {job.attempts for job in client.poll("jobs", "w", limit=100)} == {1}


def test_a_full_disk_costs_no_job(client, spawn):
    client.declare_group("jobs", "w")
    client.publish("jobs", "one")
    with Path("/dev/full").open("wb") as full:
        consume = spawn("consume", "jobs", "w", stdout=full)
    assert consume.wait(PATIENCE) == 1
    assert consume.stderr.read() == b"tenure: No space left on device\n"
    assert client.ledger("jobs", "w") == Ledger(published=1, ready=1)


def test_leases_outlast_a_slow_reader_and_go_back_on_a_signal(server, client, spawn):
    def deadline():
        return client.locate("jobs", "w", 0, 0).deadline

    client.declare_group("jobs", "w")
    client.publish("jobs", "one")
    consume = spawn("consume", "jobs", "w", "--lease", "300ms")
    for _ in range(3):
        before = until(deadline)
        server.advance(0.2)
        until(lambda before=before: deadline() > before)
    consume.terminate()
    assert (consume.wait(PATIENCE), consume.stderr.read()) == (130, b"")
    assert [job.attempts for job in client.poll("jobs", "w")] == [1]


def test_a_payload_is_one_harmless_line_unless_its_exact_bytes_are_asked_for(client):
    client.publish_many("jobs", [Outgoing(HOSTILE, key="k", headers={"a": "b"})])
    tail = ("tail", "jobs", "--no-follow")
    assert tenure(*tail).out == r"[b]é[/b]\x1b[2J\n\u202e\xff" + "\n"
    assert tenure(*tail, "--raw").data == HOSTILE + b"\n"
    record = tenure(*tail, "--json").json
    assert b64decode(record.pop("payload_base64")) == HOSTILE
    assert record.pop("published_at").endswith("Z")
    assert record == {
        "stream": "jobs",
        "shard": 0,
        "offset": 0,
        "key": "k",
        "id": None,
        "headers": {"a": "b"},
        "priority": 0,
        "payload": None,
    }


def test_tail_starts_where_it_is_told_and_follows(client, spawn):
    client.publish_many("jobs", ["a", "b", "c"])
    assert tenure("tail", "jobs", "--start", "0:1", "--limit", 1).rows == ["b"]
    assert tenure("tail", "jobs", "--start", "1h", "--no-follow").rows == ["a", "b", "c"]
    tail = spawn("tail", "jobs", "--start", "0:2")
    assert tail.stdout.readline() == b"c\n"
    client.publish("jobs", "d")
    assert tail.stdout.readline() == b"d\n"
    tail.terminate()
    assert (tail.wait(PATIENCE), tail.stderr.read()) == (130, b"")
