"""Workers that start, stop and die, and a leader that dies under them."""

import signal
import time
from collections import Counter

import pytest

from tenure.contrib.celery import _transport
from tenure_cluster.local import LocalCluster
from tests.contrib.celery.deployment import value
from tests.waiting import PATIENCE, until


def test_higher_priorities_run_first(deploy):
    program = deploy()
    for name, priority in [("plain", None), ("low", 1), ("top", 255), ("high", 9), ("low2", 1)]:
        program.send("note", name, priority=priority)
    program.worker("one", "--prefetch-multiplier=1", pool="solo")
    program.wait_until_idle()
    assert program.runs() == ["top", "high", "low", "low2", "plain"]


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_warm_shutdown_finishes_its_task_and_gives_back_the_rest(deploy, pool):
    program = deploy(broker_transport_options={"lease": 2})
    worker = program.worker("leaving", pool=pool, concurrency=1)
    result = program.hold("running")
    for number in range(6):
        program.send("note", f"waiting-{number}")
    until(lambda: program.ledger().inflight == 4)
    running = next(program.client.peek(program.stream, "workers", state="inflight"))

    def location():
        return program.client.locate(program.stream, "workers", running.shard, running.offset)

    worker.send_signal(signal.SIGTERM)
    until(lambda: "Warm shutdown" in program.log("leaving"))
    deadline = location().deadline
    until(lambda: (location().deadline - deadline).total_seconds() > 2)
    program.let_go("running")
    assert worker.wait(PATIENCE) == 0

    assert value(result) is False
    ledger = program.ledger()
    assert (ledger.inflight, ledger.completed) == (0, len(program.runs()))
    left = list(program.client.peek(program.stream, "workers"))
    assert len(left) + ledger.completed == 7
    assert {job.attempts for job in left} == {0}


def test_a_solo_worker_starts_no_task_after_it_is_told_to_stop(deploy):
    program = deploy()
    worker = program.worker("leaving", pool="solo", concurrency=1)
    program.hold("running")
    program.send("note", "prefetched")
    until(lambda: program.ledger().inflight == 2)
    worker.send_signal(signal.SIGTERM)
    until(lambda: "Warm shutdown" in program.log("leaving"))
    time.sleep(_transport._MAX_TURN_S)  # A task that is shorter may be followed by another.
    program.let_go("running")
    assert worker.wait(PATIENCE) == 0
    assert (program.runs(), program.ledger().ready) == (["running"], 1)


def test_a_cold_shutdown_gives_back_every_task(deploy):
    program = deploy()
    worker = program.worker("leaving", concurrency=1)
    program.hold("running")
    program.send("note", "prefetched")
    until(lambda: program.ledger().inflight == 2)
    worker.send_signal(signal.SIGQUIT)
    worker.wait(PATIENCE)
    assert (program.runs(), program.ledger().ready) == (["running"], 2)
    assert {job.attempts for job in program.client.peek(program.stream, "workers")} == {0}


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_the_tasks_of_a_killed_worker_run_on_another(deploy, pool):
    program = deploy(broker_transport_options={"lease": 2})
    worker = program.worker("killed", pool=pool, concurrency=1)
    result = program.hold("running")
    prefetched = program.send("add", 1, 2)
    until(lambda: program.ledger().inflight == 2)
    program.kill(worker)
    program.let_go("running")

    program.worker("next", pool="solo")
    assert (value(result), value(prefetched)) == (True, 3)
    assert program.runs() == ["running", "running"]


def test_a_task_that_kills_its_process_ends_as_a_dead_letter(deploy):
    program = deploy(broker_transport_options={"max_attempts": 2}, worker_lost_wait=0.1)
    program.worker("hurt", concurrency=1)
    program.send("crash", "poison")
    until(lambda: program.ledger().dead, 2 * PATIENCE)
    assert program.runs() == ["poison"] * 2
    assert value(program.send("add", 1, 1)) == 2


def test_recycled_children_publish_and_answer_over_rpc(deploy):
    program = deploy(result_backend="rpc://")
    program.worker("forking", "--max-tasks-per-child=1")
    held = program.hold("through-forks")
    program.send("relay", "step", 1)  # Only a few: Celery can take 5 s to replace a child.
    polled = program.send("add", 1, 1)
    until(polled.ready)
    assert value(polled) == 2
    until(lambda: "step-0" in program.runs())
    program.let_go("through-forks")
    assert value(held) is False
    program.wait_until_idle()
    assert program.runs() == ["through-forks", "step-1", "step-0"]


def test_workers_share_revokes_and_broadcasts(deploy):
    program = deploy()
    program.worker("first", pool="threads")
    program.app.control.revoke("some-id", reply=True, limit=1, timeout=PATIENCE)

    # Mingle waits only a second for replies, which a busy machine can miss.
    def joins_and_learns():
        worker = program.worker("second", pool="threads", mingle=True)
        assert "mingle: searching" in program.log("second")
        return "mingle: sync complete" in program.log("second") or program.kill(worker)

    until(joins_and_learns, 2 * PATIENCE)
    revoked = program.app.control.inspect(limit=2, timeout=PATIENCE).revoked()
    assert revoked == {"first@test": ["some-id"], "second@test": ["some-id"]}
    program.send("note", "all", queue="everyone")
    until(lambda: program.runs() == ["all", "all"])
    assert f"Connected to {program.app.conf.broker_url}" in program.log("first")


def test_beat_sends_and_purge_discards(deploy):
    program = deploy(beat_schedule={"tick": {"task": "add", "schedule": 0.1, "args": [1, 1]}})
    program.send("add", 1, 1, countdown=3600)
    beat = program.start("beat", "beat", f"--schedule={program.directory / 'schedule'}")
    until(lambda: program.ledger().ready >= 2)
    beat.terminate()
    assert beat.wait(PATIENCE) == 0

    waiting = program.ledger().published
    assert f"Purged {waiting} messages" in program.command("purge", "-f", "-Q", "celery")
    assert program.ledger().discarded == waiting


def test_a_worker_declares_a_deleted_queue_again(deploy):
    program = deploy()
    program.worker("one", pool="threads")
    program.client.delete_stream(program.stream)
    until(lambda: program.stream in {each.name for each in program.client.streams()})
    assert value(program.send("add", 1, 1)) == 2


def test_a_worker_keeps_its_task_through_an_outage(deploy, tmp_path):
    with LocalCluster(tmp_path, nodes=1) as nodes:
        program = deploy(nodes.address)
        program.worker("patient")
        result = program.hold("across")
        nodes.kill("a")
        program.let_go("across")
        assert value(result) is False

        nodes.start("a")
        nodes.wait_until_ready()
        assert value(program.send("add", 1, 1)) == 2
        assert program.app.control.ping(limit=1, timeout=PATIENCE)
        program.wait_until_idle()
        assert program.runs() == ["across"]


def test_no_task_runs_twice_when_the_leader_is_killed(deploy, cluster):
    program = deploy(cluster.address, task_ignore_result=True)
    program.worker("forks")
    program.worker("threads", pool="threads")
    (shard,) = program.client.declare_stream(program.stream).shard_ids
    program.hold("across")
    expected = ["across"]

    def send(count):
        for _ in range(count):
            name = f"task{len(expected)}"
            program.send("relay", name, 1, countdown=0.3 if len(expected) % 10 == 0 else None)
            expected.extend([f"{name}-1", f"{name}-0"])

    for _ in range(2):
        send(60)
        leader = until(lambda: program.client.status().shards[shard].leader)
        cluster.kill(leader)
        send(60)
        assert program.app.control.ping(limit=2, timeout=PATIENCE)
        cluster.start(leader)
        cluster.wait_until_ready(leader)
    program.let_go("across")
    until(lambda: len(program.runs()) >= len(expected))
    program.wait_until_idle()

    assert Counter(program.runs()) == Counter(expected)
    assert program.ledger().completed == len(expected)
    assert "Connection to broker lost" not in program.log("forks") + program.log("threads")
