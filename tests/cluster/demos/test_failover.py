"""The failover demo passes on a sound cluster, fails on a spoiled one, and cleans up after both."""

import asyncio
import io
import os
import re
import secrets
import signal
import subprocess
from collections import Counter
from datetime import UTC, datetime

import pytest

import tenure
from tenure_cluster.demos import failover
from tenure_cluster.demos.failover import checks
from tenure_cluster.demos.failover.report import Report
from tenure_cluster.demos.failover.scenario import GROUP, run_scenario
from tenure_cluster.local import LocalCluster
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.cluster.vitals import wait_for_first_choice


@pytest.fixture(autouse=True)
def no_compose_cluster(monkeypatch):
    """Keep the demo off a cluster that whoever runs the tests may have up."""
    monkeypatch.setenv("COMPOSE_PROJECT_NAME", f"absent-{secrets.token_hex(4)}")


class Meddled:
    """Real nodes, with something else done in place of the kill."""

    def __init__(self, cluster: LocalCluster, kill) -> None:
        self.addresses = cluster.addresses
        self.kill = kill
        self._cluster = cluster

    def start(self, name: str) -> None:
        if name not in self._cluster.processes:
            self._cluster.start(name)


def kill_after(cluster: LocalCluster, meddle):
    async def connect_and_meddle():
        async with tenure.AsyncClient(cluster.address) as client:
            [stream] = await client.streams()
            await meddle(client, stream.name)

    def kill(name):
        asyncio.run(connect_and_meddle())
        cluster.kill(name)

    return kill


async def failures_of(nodes: Meddled) -> list[str]:
    out = io.StringIO()
    report = Report(out)
    await run_scenario(nodes, report)
    assert report.conclude() == 1, out.getvalue()
    return re.findall(r"FAILED +(.*)", out.getvalue())


async def assert_left_as_found(cluster: LocalCluster) -> None:
    assert sorted(cluster.processes) == cluster.names
    async with tenure.AsyncClient(cluster.address) as client:
        assert await client.streams() == []


def test_with_no_docker_it_runs_on_local_processes(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    out = io.StringIO()
    status = failover.run(out)
    transcript = out.getvalue()

    assert status == 0, transcript
    assert "on three local processes" in transcript
    assert "All 8 checks passed." in transcript
    assert "stored exactly once: 1 arrived on shard 1, from shard 0" in transcript
    [killed] = re.findall(r"SIGKILL to node (\w)", transcript)
    [successor] = re.findall(r"Node (\w) is the new leader", transcript)
    assert f"NOT_LEADER, naming {killed}" in transcript
    assert successor != killed
    assert re.search(r"gap .* was [\d,]+ ms", transcript)


@pytest.mark.parametrize(
    ("option", "words"),
    [("--shards=1", "1 arrived on shard 0, from shard 0"), ("--hold-rules=1", "hands nothing on")],
)
async def test_it_passes_with_one_shard_and_under_rules_1(option, words, tmp_path, monkeypatch):
    monkeypatch.setattr("tenure_cluster.demos.failover.scenario._LOAD_S", 0)
    out = io.StringIO()
    report = Report(out)
    with LocalCluster(tmp_path, options=[option]) as cluster:
        wait_for_first_choice(cluster)
        await run_scenario(cluster, report)
        await assert_left_as_found(cluster)
    assert report.conclude() == 0, out.getvalue()
    assert words in out.getvalue()


def test_ctrl_c_ends_it_quietly_and_leaves_no_files(tmp_path):
    # A shell starts background jobs with Ctrl-C ignored, and a child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        ["tenure-server", "demo", "failover"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as demo:
        assert any("workers start" in line for line in demo.stdout)
        assert list(tmp_path.iterdir())
        demo.send_signal(signal.SIGINT)
        rest = demo.stdout.read()

    assert demo.returncode == failover.INTERRUPTED, rest
    assert "Traceback" not in rest
    assert not list(tmp_path.iterdir())


async def test_cancelled_during_the_kill_it_restarts_the_node_and_removes_its_stream(cluster):
    loop = asyncio.get_running_loop()

    def cancel_then_kill(name):
        loop.call_soon_threadsafe(demo.cancel)
        cluster.kill(name)

    demo = asyncio.create_task(
        run_scenario(Meddled(cluster, cancel_then_kill), Report(io.StringIO()))
    )
    with pytest.raises(asyncio.CancelledError):
        await demo
    await assert_left_as_found(cluster)


async def test_it_fails_if_the_leader_does_not_die(cluster):
    [failure] = await failures_of(Meddled(cluster, lambda name: None))
    assert "no other node took over" in failure
    await assert_left_as_found(cluster)


async def test_it_fails_if_the_dead_letter_goes_missing(cluster):
    async def discard(client, stream):
        await client.discard_dead(stream, GROUP, all=True)

    letter, ledger = await failures_of(Meddled(cluster, kill_after(cluster, discard)))
    assert letter == "the dead letter is still there: there is none"
    assert ledger.startswith("the ledger balances")
    await assert_left_as_found(cluster)


async def test_it_fails_if_a_job_runs_twice(cluster):
    async def repeat(client, stream):
        await client.publish(stream, "job 0")

    once, ledger = await failures_of(Meddled(cluster, kill_after(cluster, repeat)))
    assert once.endswith("0 lost, 1 run twice")
    assert ledger.startswith("the ledger balances")


def letter(attempts: int) -> tenure.DeadLetter:
    died_at = datetime(2020, 1, 1, tzinfo=UTC)
    return tenure.DeadLetter(shard=0, offset=0, attempts=attempts, reason="bad", died_at=died_at)


BROKEN_CLAIMS = {
    "a follower serves the poll": checks.redirected(None, "a"),
    "a follower names the wrong node": checks.redirected(
        RefusedError(Refusal.NOT_LEADER, "", {"leader": "b"}), "a"
    ),
    "nothing is confirmed before the kill": checks.killed_mid_stream(0, 5),
    "nothing is confirmed after the kill": checks.killed_mid_stream(5, 0),
    "the held lease is lost": checks.lease_survived(tenure.LeaseLost("it is Ready")),
    "the hand-on is lost": checks.handed_on_once("x", [], 0, 1),
    "the hand-on is stored twice": checks.handed_on_once("x", ["x", "x"], 0, 1),
    "nothing is confirmed at all": checks.completed_once("", Counter(), Counter()),
    "a job is lost": checks.completed_once("xy", Counter("x"), Counter("x")),
    "a job is never completed": checks.completed_once("xy", Counter("xy"), Counter("x")),
    "a job is handed out twice": checks.completed_once("x", Counter("xx"), Counter("x")),
    "the held job goes to a worker": checks.completed_once("x", Counter("xh"), Counter("xh")),
    "there never was a dead letter": checks.dead_letter_survived([], []),
    "the dead letter changes": checks.dead_letter_survived([letter(1)], [letter(2)]),
    "the node stays behind": checks.caught_up("a", was_at=5, now_at=8, target=9),
    "the node had missed nothing": checks.caught_up("a", was_at=9, now_at=9, target=9),
}


@pytest.mark.parametrize("check", BROKEN_CLAIMS.values(), ids=BROKEN_CLAIMS)
def test_a_broken_claim_fails_the_demo(check):
    report = Report(io.StringIO())
    report.check(check)
    assert report.conclude() == 1
