"""The `tenure_server` fixture, as a user's tests meet it."""

import asyncio
import logging
import os
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import pytest

import tenure
from tenure import Ledger
from tests.relay import Relay

blocking = tenure.Client()
awaiting = tenure.AsyncClient()


@pytest.mark.parametrize("again", range(2))
async def test_module_level_clients_reach_an_empty_node_in_every_test(again, tenure_server):
    assert blocking.publish("jobs", "first").offset == 0
    assert (await awaiting.publish("jobs", "second")).offset == 1
    with tenure.Client(tenure_server.address) as explicit:
        assert len(list(explicit.replay("jobs"))) == 2


def test_a_day_passes_when_told_and_on_this_node_alone(server, tenure_server):
    app, seen = tenure.Worker(server.address), []
    app.handler("reminders", "g")(seen.append)
    blocking.publish("reminders", "renew", delay=timedelta(days=1))
    tenure_server.advance(86_399)
    tenure_server.drain(app)
    assert not seen
    tenure_server.advance(timedelta(seconds=1))
    tenure_server.drain(app)
    assert [msg.text for msg in seen] == ["renew"]


def ping_pong():
    app, loops = tenure.Worker(), set()

    @app.handler("ping", "g")
    async def ping(msg):
        loops.add(asyncio.get_running_loop())
        await msg.complete()
        if msg.json():
            await awaiting.publish("pong", json=msg.json() - 1)

    @app.handler("pong", "g")
    def pong(msg):
        blocking.publish("ping", json=msg.json())

    blocking.publish("ping", json=10)
    return app, loops


def test_drain_follows_work_from_handler_to_handler(tenure_server):
    app, loops = ping_pong()
    tenure_server.drain(app)
    assert blocking.ledger("ping", "g") == Ledger(published=11, completed=11)
    blocking.publish("ping", json=0)
    tenure_server.drain(app)
    assert len(loops) == 1


async def test_drain_works_in_an_async_test(tenure_server):
    app, _ = ping_pong()
    tenure_server.drain(app)
    assert await awaiting.ledger("ping", "g") == Ledger(published=11, completed=11)


async def test_drain_async_uses_the_tests_own_loop(tenure_server):
    app, loops = ping_pong()
    await tenure_server.drain_async(app)
    assert await awaiting.ledger("ping", "g") == Ledger(published=11, completed=11)
    assert loops == {asyncio.get_running_loop()}


def test_drain_says_what_is_left_when_it_cannot_end(tenure_server):
    app = tenure.Worker()
    app.handler("jobs", "g")(print)
    blocking.publish("jobs", "held by the test")
    blocking.poll("jobs", "g")
    with pytest.raises(TimeoutError, match="jobs/g has 0 Ready and 1 Inflight"):
        tenure_server.drain(app, timeout=0.1)


def test_the_nodes_event_loop_makes_no_noise_beside_others(tenure_server, caplog, capfd):
    async def publish():
        for _ in range(20):
            await awaiting.publish("jobs", "job")
            await awaiting.status()

    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            asyncio.run(publish())
        assert len(list(blocking.replay("jobs"))) == 60
    assert caplog.text == ""
    assert capfd.readouterr() == ("", "")


USERS_TESTS = """
import sys
import structlog

def test_nothing_heavy_is_loaded():
    assert not {"grpc", "tenure", "tenure_broker", "google.protobuf"} & set(sys.modules)

def test_passes(tenure_server):
    import tenure
    tenure.Client().publish("jobs", "job")
    structlog.get_logger().info("a line of the user's")

def test_fails(tenure_server):
    assert False
"""


def test_a_users_run_shows_the_servers_log_only_for_a_failure(tmp_path):
    (tmp_path / "test_theirs.py").write_text(USERS_TESTS)
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-s",
            "-Werror",
            "-pno:asyncio",
            f"--basetemp={tmp_path / 'tmp'}",
        ],
        cwd=tmp_path,
        env={**os.environ, "TENURE_ADDRESS": "not an address", "TENURE_TLS": "true"},
        capture_output=True,
        text=True,
    )
    before, _, server_log = run.stdout.partition("Tenure server log")
    assert "1 failed, 2 passed" in server_log
    assert server_log.count("node started") == 1
    assert "a line of the user's" in before
    assert "node st" not in before
    assert run.stderr == ""


def test_without_posix_the_fixture_says_what_it_needs_and_other_tests_run(tmp_path):
    (tmp_path / "test_theirs.py").write_text(USERS_TESTS)
    like_windows = "import sys; sys.modules['fcntl'] = None; import pytest; pytest.main()"
    run = subprocess.run(
        [sys.executable, "-c", like_windows], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 passed, 2 errors" in run.stdout
    assert "needs Linux or macOS" in run.stdout
    assert "ModuleNotFoundError" not in run.stdout


FORKING_TESTS = """
import os
import tenure
from tenure._io import forks
from tenure_proto import _fork_handlers

def test_an_earlier_client():
    with tenure.Client(os.environ["OTHER_NODE"]) as client:
        client.status()
    print("fork handlers:", _fork_handlers.decide())

def test_a_fork(tenure_server):
    tenure.Client().publish("jobs", "job")
    if not (pid := os.fork()):
        # The child makes no call, because under the oldest gRPC's handlers that can hang.
        os._exit(forks.grpc_reload._current() is not forks.grpc_reload._ORIGINAL)
    assert os.waitpid(pid, 0)[1] == 0
"""


@pytest.mark.parametrize(("selected", "handlers"), [("test_", True), ("earlier", False)])
def test_a_fork_under_the_fixture_does_not_depend_on_earlier_tests(
    server, tmp_path, selected, handlers
):
    (tmp_path / "test_theirs.py").write_text(FORKING_TESTS)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-s", "-k", selected, f"--basetemp={tmp_path / 'tmp'}"],
        cwd=tmp_path,
        env={**os.environ, "OTHER_NODE": server.address},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert run.returncode == 0, run.stdout
    assert f"fork handlers: {handlers}" in run.stdout


def test_drain_follows_hand_ons_from_shard_to_shard(tenure_server):
    app = tenure.Worker()
    stages = [blocking.declare_stream(f"stage-{n}") for n in range(4)]
    assert len({stage.shard_ids for stage in stages}) > 1

    def hand_on(msg):
        left = msg.json()
        msg.complete(publish={f"stage-{left % 4}": [str(left - 1)] if left else []}, confirm=False)

    for stage in stages:
        app.handler(stage.name, "g")(hand_on)
    blocking.publish("stage-0", json=20)
    tenure_server.drain(app)
    assert sum(ledger.completed for ledger in blocking.ledgers().values()) == 21


@pytest.mark.parametrize("kind", [tenure.Client, tenure.AsyncClient])
def test_drain_waits_for_the_unconfirmed_publishes_of_handlers(tenure_server, kind):
    app, seen = tenure.Worker(), []
    app.handler("last", "g")(seen.append)

    @app.handler("first", "g")
    async def first(msg):
        return distant.publish("last", "x", confirm=False)

    blocking.publish("first", "x")
    with closing(Relay(tenure_server.address, delay_s=0.05)) as relay:
        distant = kind(relay.address)
        tenure_server.drain(app)
    assert len(seen) == 1


def test_drain_leaves_what_waits_for_a_rate_a_resume_or_a_slot_of_a_schedule(tenure_server):
    app, seen = tenure.Worker(), []
    app.handler("jobs", "g", rate="1/m", burst=2)(seen.append)
    blocking.publish_many("jobs", ["x"] * 3)
    blocking.declare_schedule("hourly", "jobs", every=3600)

    def handled_after(seconds):
        tenure_server.advance(seconds)
        tenure_server.drain(app)
        return len(seen)

    assert [handled_after(seconds) for seconds in (0, 59, 1, 60)] == [2, 2, 3, 3]
    blocking.pause("jobs", "g")
    assert handled_after(3480) == 3
    blocking.resume("jobs", "g")
    assert handled_after(0) == 4
