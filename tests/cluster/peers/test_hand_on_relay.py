"""The outbox of hand-ons, when their target is full, deleted or out of reach."""

import contextlib

import pytest
from structlog.testing import capture_logs

import tenure
from tenure_cluster.local import LocalCluster
from tests.cluster.vitals import events, scrape
from tests.waiting import until

LARGE = 600_000


@pytest.fixture
def node(start_server, metrics):
    return start_server(frozen=True, metrics_listen=metrics)


@pytest.fixture
def client(node):
    """The stream "full" has no room for a large record until its first has been completed."""
    with tenure.Client(node.address) as client:
        client.declare_stream("jobs")
        client.declare_stream("full", max_bytes=1_000_000)
        client.declare_stream("elsewhere")
        client.declare_stream("here")
        client.declare_stream("open")
        shards = {each.name: each.shard_ids[0] for each in client.streams()}
        assert (shards["jobs"], shards["here"], shards["full"], shards["open"]) == (0, 0, 1, 1)
        client.declare_group("full", "workers")
        client.publish("full", large("first"))
        yield client


def large(text):
    return text.ljust(LARGE)


def take_job(client):
    client.publish("jobs", b"")
    return client.poll("jobs", "workers")[0]


def texts(client, stream):
    return [record.text for record in client.replay(stream)]


def outbox_metrics(metrics):
    seen, names = scrape(metrics), ("records", "stalled_targets", "dropped_records")
    return [seen[f"tenure_outbox_{name}", "0"] for name in names]


def work_off(client, count):
    done = []
    for _ in range(count):
        [job] = until(lambda: client.poll("full", "workers"))
        job.complete()
        done.append(job.text.strip())
    return done


def test_a_full_target_waits_in_order_and_holds_up_no_other(node, client, metrics):
    for text in (large("a"), "b", large("c")):
        take_job(client).complete(publish={"full": [text], "open": [text.strip()]})
    node.advance(0)
    assert texts(client, "open") == ["a", "b", "c"]
    assert outbox_metrics(metrics) == [3, 1, 0]
    assert scrape(metrics)["tenure_outbox_bytes", "0"] > 2 * LARGE
    until(lambda: [shard.outbox for shard in client.status().shards] == [3, 0, 0])

    assert work_off(client, 4) == ["first", "a", "b", "c"]
    until(lambda: outbox_metrics(metrics) == [0, 0, 0] and not client.status().shards[0].outbox)
    assert scrape(metrics)["tenure_relayed_records_total", "0"] == 6
    assert client.ledger("full", "workers") == tenure.Ledger(published=4, completed=4)


def test_a_full_outbox_refuses_the_whole_completion_until_it_has_room(node, client, monkeypatch):
    monkeypatch.setattr("tenure_broker.outbox.MAX_QUEUE_BYTES", LARGE)
    take_job(client).complete(publish={"full": [large("a")]})
    job, publish = take_job(client), {"here": ["b"], "open": ["b"], "full": ["b"]}
    with pytest.raises(tenure.StreamFull, match="outbox has no room for stream 'full'"):
        job.complete(publish=publish)
    take_job(client).complete(publish={"open": ["other"]})
    node.advance(0)
    assert (texts(client, "here"), texts(client, "open")) == ([], ["other"])

    assert work_off(client, 2) == ["first", "a"]
    node.advance(0)
    job.complete(publish=publish)
    assert work_off(client, 1) == texts(client, "here") == ["b"]


def test_a_deleted_target_drops_its_records_and_a_new_one_of_its_name_gets_none(
    node, client, metrics
):
    take_job(client).complete(publish={"full": [large("a"), large("b")]})
    node.advance(0)
    with capture_logs() as log_lines:
        client.delete_stream("full")
        assert client.declare_stream("full").shard_ids == (1,)
        take_job(client).complete(publish={"full": ["new"]})
        until(lambda: outbox_metrics(metrics) == [0, 0, 2])
    dropped = [line for line in log_lines if line["event"].startswith("dropped hand-ons")]
    assert {(line["stream"], line["shard"]) for line in dropped} == {("full", 0)}
    assert sum(line["records"] for line in dropped) == 2
    assert texts(client, "full") == ["new"]


def test_hand_ons_wait_for_a_target_out_of_reach_even_through_a_crash(tmp_path, metrics):
    with contextlib.closing(LocalCluster(tmp_path, options=["--replicas=1"])) as nodes:
        nodes.start("a", "--metrics-listen", metrics)
        nodes.start("b")
        nodes.start("c")
        nodes.wait_until_ready()
        with tenure.Client(nodes.address) as client:
            streams = ("jobs", "lost", "open")
            assert [client.declare_stream(name).shard_ids for name in streams] == [(0,), (1,), (2,)]
            jobs = [take_job(client) for _ in range(3)]
            jobs[0].complete(publish={"lost": ["0"], "open": ["0"]})
            until(lambda: texts(client, "lost"))
            nodes.kill("b")
            for job in jobs[1:]:
                job.complete(publish={name: [str(job.offset)] for name in streams[1:]})
            until(lambda: outbox_metrics(metrics) == [2, 1, 0])
            assert texts(client, "open") == ["0", "1", "2"]
            [warning] = until(lambda: events(nodes, "a", "hand-ons wait"))
            assert (warning["stream"], warning["to_shard"]) == ("lost", 1)
            with tenure.Client(nodes.addresses["c"]) as other:
                until(lambda: other.status().shards[0].outbox == 2)

            nodes.kill("a")
            nodes.start("a", "--metrics-listen", metrics)
            nodes.start("b")
            nodes.wait_until_ready()
            until(lambda: outbox_metrics(metrics) == [0, 0, 0])
            assert texts(client, "lost") == texts(client, "open") == ["0", "1", "2"]
    assert not any("Traceback" in nodes.log_file(name).read_text() for name in nodes.names)
