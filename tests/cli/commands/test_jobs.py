"""`tenure job`."""

import json
import os
import socket
from datetime import timedelta

import pytest

from tenure import Ledger
from tenure_cluster.api import jobs as service
from tests.commands import tenure
from tests.waiting import PATIENCE, until


@pytest.fixture(autouse=True)
def group(client):
    client.declare_group("jobs", "w")


def job(command, *arguments, **options):
    return tenure("job", command, "jobs", "w", *arguments, **options)


def test_a_job_is_shown_by_its_id_or_its_place(client):
    client.declare_stream("wide", shards=3)
    client.declare_group("wide", "w")
    options = {"id": "7", "key": "k\x1b[2J", "headers": {"a": "\x07"}, "priority": 4, "delay": 60}
    shard, offset, _ = client.publish("wide", b"\xff", **options)
    ways = [("--id", 7), ("--id", 7, "--key", options["key"]), (f"{shard}:{offset}",)]
    [text] = {tuple(tenure("job", "show", "wide", "w", *way).rows) for way in ways}
    due_at = client.locate("wide", "w", shard, offset).deadline
    assert {
        *(f"place {shard}:0", "state delayed", "attempts 0", f"due at {due_at:%FT%T}Z"),
        *(r"key k\x1b[2J", r"headers a=\x07", "priority 4", r"payload \xff"),
    } < set(text)
    shown = tenure("job", "show", "wide", "w", "--id", 7, "--json").json
    assert (shown["state"], shown["priority"], shown["payload_base64"]) == ("delayed", 4, "/w==")
    assert "job with id '8'" in tenure("job", "show", "wide", "w", "--id", 8).complaint()


def test_a_running_job_names_the_process_that_holds_it(client):
    client.publish("jobs", "a")
    with client.consume("jobs", "w") as messages:
        next(messages)
        shown, text = job("show", 0, "--json").json, job("show", 0).out
    assert (shown["holder_host"], shown["holder_pid"]) == (socket.gethostname(), os.getpid())
    assert f"{shown['holder']} (pid {os.getpid()} on " in text and "lease ends" in text


def test_a_failure_is_shown_with_its_reason_and_traceback(client):
    client.publish("jobs", "a", id="a")
    with pytest.raises(ValueError, match="no") as raised:
        raise ValueError("no\x1b[2J")
    client.poll("jobs", "w")[0].fail(raised.value)
    rows = job("show", "--id", "a").rows
    assert {"state dead", r"reason no\x1b[2J", r"ValueError: no\x1b[2J"} < set(rows)
    failed = job("result", 0, "--json")
    assert failed.complaint().endswith("failed: no\\x1b[2J\n")
    ending = json.loads(failed.data)
    assert (ending["status"], ending["reason"]) == ("failed", "no\x1b[2J")
    assert ending["traceback"].startswith("Traceback")


def test_a_finished_job_says_how_it_ended_for_as_long_as_that_is_kept(server, client):
    client.update_stream("jobs", max_age=3600)
    receipts = client.publish_many("jobs", ["done", "not wanted"])
    client.poll("jobs", "w")[0].complete()
    client.cancel("jobs", "w", receipts[1])
    assert {"state acked (completed)", "attempts -", "payload done"} < set(job("show", 0).rows)
    assert job("show", 1, "--json").json["outcome"] == "cancelled"
    server.advance(2 * 86400)
    assert {"state acked", "record no longer stored"} < set(job("show", 0).rows)
    assert job("show", 0, "--json").json["payload"] is None
    assert job("result", 0).status == 1


def test_cancel_asks_first_and_spares_a_running_job(client):
    client.publish("jobs", "running")
    client.poll("jobs", "w")
    client.publish("jobs", "reminder", id="r", delay=60)
    assert "0:0 is running" in job("cancel", 0, "-y").complaint()
    assert "cancel the delayed job at 0:1" in job("cancel", "--id", "r").complaint(2)
    assert job("cancel", "--id", "r", typed="n\n").status == 1
    cancelled = job("cancel", "--id", "r", "--json", typed="y\n")
    assert cancelled.json == {"shard": 0, "offset": 1, "cancelled": True}
    assert "0:1 has ended" in job("cancel", 1, "-y").complaint()
    assert client.ledger("jobs", "w") == Ledger(published=2, inflight=1, discarded=1)


def test_a_job_that_starts_while_the_question_is_open_is_not_said_to_be_cancelled(
    client, monkeypatch
):
    client.publish("jobs", "a")
    monkeypatch.setattr("tenure._cli.output.confirm", lambda action: client.poll("jobs", "w"))
    assert "no longer waiting" in job("cancel", 0).complaint()


def test_reschedule_takes_a_duration_or_a_date(client):
    receipt = client.publish("jobs", "a", id="a")
    now = client.read("jobs", *receipt[:2]).published_at
    assert job("reschedule", "--id", "a", "--delay", "5m").out == "The job at 0:0 is due in 5m.\n"
    assert client.locate("jobs", "w", 0, 0).deadline == now + timedelta(minutes=5)
    tomorrow = now + timedelta(days=1)
    assert job("reschedule", 0, "--delay", tomorrow.isoformat(), "--json").json["rescheduled"]
    assert client.locate("jobs", "w", 0, 0).deadline == tomorrow
    assert "366 d" in job("reschedule", 0, "--delay", "999d").complaint(2)
    assert job("reschedule", 0, "--delay", 0).out == "The job at 0:0 is due now.\n"
    client.poll("jobs", "w")[0].fail()
    assert "is a dead letter" in job("reschedule", 0, "--delay", 0).complaint()


def test_a_job_shows_its_expiry_and_a_later_delay_is_warned_of(client):
    client.publish("jobs", "a", id="a", expires=3600)
    assert "expires at" in job("show", "--id", "a").out
    assert "expires before it can run" in job("reschedule", 0, "--delay", "300d").err


def test_a_result_is_printed_as_text_as_bytes_or_as_json(client):
    client.publish_many("jobs", ["a", "b"])
    assert "--wait" in job("result", 0).complaint(5)
    waited = job("result", 0, "--json")
    assert (waited.status, json.loads(waited.data)["status"]) == (5, "unfinished")
    first, second = client.poll("jobs", "w", limit=2)
    first.complete(result=b"\x1b[2J\xff")
    second.complete()
    assert job("result", 0).out == "\\x1b[2J\\xff\n"
    assert job("result", 0, "--raw").data == b"\x1b[2J\xff"
    assert job("result", 0, "--json").json == {
        "shard": 0,
        "offset": 0,
        "status": "completed",
        "result": None,
        "result_base64": "G1sySv8=",
        "reason": None,
        "traceback": None,
    }
    plain = job("result", 1)
    assert (plain.out, plain.err) == ("", "The job was completed without a result.\n")


def test_result_waits_for_the_job(client, spawn, monkeypatch):
    requests, serve = [], service._await_result
    monkeypatch.setattr(
        service, "_await_result", lambda *args: requests.append(args[0]) or serve(*args)
    )
    client.publish("jobs", "a", id="a")
    waiting = spawn("job", "result", "jobs", "w", "--id", "a", "--wait", "1h")
    until(lambda: requests)
    client.poll("jobs", "w")[0].complete(result="42")
    assert (waiting.stdout.read(), waiting.wait(PATIENCE)) == (b"42\n", 0)
    assert requests[0].wait_ms > 0
