"""The traffic demo makes each kind of work that it promises, and touches only what is its own."""

import contextlib
import io
import os
import re
import signal
import subprocess

import pytest

import tenure
from tenure_cluster.demos import traffic
from tenure_cluster.demos.traffic import command, streams
from tenure_cluster.errors import StartError
from tenure_cluster.local import free_ports
from tests.waiting import PATIENCE, until

DEMO = ["tenure-server", "demo", "traffic"]
REASONS = {
    (streams.PAYMENTS, "charges"): {"card declined: expired_card"},
    (streams.INVOICES, "billing"): {"KeyError: 'currency'"},
    (streams.THUMBNAILS, "resizers"): {"ValueError: no decoder for .heic images"},
    (streams.WEBHOOKS, "deliveries"): {
        "ConnectionRefusedError: cannot connect to legacy-erp.example.com:443",
        "reviews.example.com answered 410 Gone",
    },
}


@contextlib.contextmanager
def running(*options, **variables):
    # A shell starts background jobs with Ctrl-C ignored, and a child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [*DEMO, *options],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as demo:
        try:
            assert any("Watch it at" in line for line in demo.stdout)
            yield demo
        finally:
            demo.kill()


def summary_of(demo):
    demo.wait(PATIENCE)
    summary = demo.stdout.read()
    assert demo.returncode == 0, summary
    assert "Traceback" not in summary
    return summary


def test_it_makes_each_kind_of_work_through_a_failover_and_ends_on_ctrl_c(cluster):
    with tenure.Client(cluster.address) as client, running(TENURE_ADDRESS=cluster.address) as demo:

        def has_each_reason():
            return all(
                reasons <= {each.reason for each in client.dead_summary(*group)}
                for group, reasons in REASONS.items()
            )

        def invoices():
            return client.ledger(streams.INVOICES, "billing").completed

        until(has_each_reason)
        letter = next(iter(client.dead_letters(streams.INVOICES, "billing")))
        assert "in _total" in letter.traceback
        until(lambda: client.ledger(streams.EMAILS, "senders").delayed)
        assert client.ledger(streams.THUMBNAILS, "resizers").ready > 0
        for idle in [(streams.EXPORTS, "warehouse"), (streams.NEWSLETTERS, "campaigns")]:
            ledger = client.ledger(*idle)
            assert ledger.ready == ledger.published > 0
        assert {each.name: each.shards for each in client.streams()}[streams.ORDERS] == 3
        assert len(client.schedules()) == 3

        cluster.kill(client.status().shards[0].leader)
        before = invoices()
        until(lambda: invoices() > before + 20)
        demo.send_signal(signal.SIGINT)

        [published] = re.findall(r"Published ([\d,]+) jobs", summary_of(demo))
        confirmed = int(published.replace(",", ""))
        stored = {stream: ledger.published for (stream, _), ledger in client.ledgers().items()}
        assert sum(stored.values()) / 2 < confirmed <= sum(stored.values())
        assert client.schedules() == []


def test_a_second_run_ends_on_time_and_clean_deletes_only_its_own(server):
    with tenure.Client(server.address) as client:
        client.publish("demo.mine", "kept")
        client.declare_schedule("demo.my-schedule", "demo.mine", cron="@yearly")
        with running("--address", server.address) as demo:
            demo.terminate()
            summary_of(demo)
        client.update_stream(streams.EMAILS, max_age=60)
        client.update_group(streams.EMAILS, "senders", rate="1/s")
        before = client.ledger(streams.ORDERS, "analytics").published

        with running("--address", server.address, "--seconds=1") as demo:
            assert "demo.mine" not in summary_of(demo)
        assert client.ledger(streams.ORDERS, "analytics").published > before
        assert all(name.startswith("demo.") for name in (each.name for each in client.streams()))

        traffic.clean(io.StringIO(), server.address)
        assert [each.name for each in client.streams()] == ["demo.mine"]
        assert [each.name for each in client.schedules()] == ["demo.my-schedule"]


def test_it_leaves_alone_a_users_stream_and_schedule_that_have_its_names(server):
    with tenure.Client(server.address) as client:
        client.publish(streams.ORDERS, "a real order")
        client.declare_schedule("demo.sync-stock", "stock", cron="@yearly")
        before = client.streams(), client.schedules()

        options = ["--seconds=1", "--address", server.address]
        done = subprocess.run([*DEMO, *options], capture_output=True, text=True)
        assert done.returncode == 1
        assert "the stream demo.orders, the schedule demo.sync-stock" in done.stderr
        traffic.clean(io.StringIO(), server.address)

        assert (client.streams(), client.schedules()) == before


def test_with_no_address_it_takes_the_local_one_that_answers(server, monkeypatch):
    [port] = free_ports(1)
    monkeypatch.delenv("TENURE_ADDRESS", raising=False)
    monkeypatch.setattr(command, "_PROBE_TIMEOUT_S", 0.5)
    monkeypatch.setattr(command, "LOCAL_ADDRESSES", [f"127.0.0.1:{port}"])
    with pytest.raises(StartError, match="found no cluster: start one with"):
        traffic.clean(io.StringIO(), None)

    monkeypatch.undo()
    monkeypatch.delenv("TENURE_ADDRESS", raising=False)
    monkeypatch.setattr(command, "LOCAL_ADDRESSES", [f"127.0.0.1:{port}", server.address])
    with tenure.Client(server.address) as client:
        client.declare_stream(streams.ORDERS, dedupe_window=streams._OWN_DEDUPE_WINDOW_S)
        traffic.clean(io.StringIO(), None)
        assert client.streams() == []


@pytest.mark.parametrize("seconds", ["0", "14401"])
def test_its_time_is_bounded(seconds):
    [port] = free_ports(1)
    options = ["--seconds", seconds, "--address", f"127.0.0.1:{port}"]
    done = subprocess.run([*DEMO, *options], capture_output=True, text=True)
    assert done.returncode == 2
    assert "--seconds" in done.stderr
