"""Workers as processes of their own."""

import signal
import subprocess
import sys

import pytest

import tenure
from tenure import Ledger
from tenure_cluster.local import LocalCluster
from tests.waiting import PATIENCE, until
from tests.worker.test_handlers import is_running


@pytest.fixture
def server(start_server):
    """Its clock stands still, so a slow machine lets no lease lapse."""
    return start_server(frozen=True)


def test_leases_are_renewed_whatever_the_handlers_do(project, server, client):
    project.write("""
        app = tenure.Worker()

        @app.handler("sleeps", "g", lease=2)
        def sleeps(msg):
            note("sleeps")
            wait_for("end")

        @app.handler("burns", "g", lease=2)
        def burns(msg):
            note("burns")
            while not is_open("end"):
                for _ in range(5_000_000):
                    pass

        @app.handler("spawns", "g", lease=2, processes=True)
        def in_a_process(msg):
            note("process")
            wait_for("end")

        @app.handler("blocks", "g", lease=2)
        async def blocks_the_loop(msg):
            note("blocks")
            wait_for("end")
    """)
    places = [
        (stream, "g", *client.publish(stream, "job")[:2])
        for stream in ("sleeps", "burns", "spawns", "blocks")
    ]

    def deadlines():
        return [client.locate(*place).deadline for place in places]

    project.start(server.address)
    project.await_notes(4)
    project.start(server.address)
    project.await_log("handles blocks/g", times=2)
    for _ in range(4):
        before = deadlines()
        server.advance(1.5)
        until(lambda before=before: all(map(lambda a, b: a < b, before, deadlines())))
    project.open("end")
    until(lambda: all(client.ledger(*place[:2]).completed for place in places))
    assert sorted(project.notes()) == ["blocks", "burns", "process", "sleeps"]


@pytest.mark.parametrize(
    ("number", "processes"), [(signal.SIGTERM, False), (signal.SIGINT, True)], ids=str
)
def test_a_signal_lets_running_jobs_finish(number, processes, project, server, client):
    project.write(f"""
        app = tenure.Worker()

        @app.handler("jobs", "g", concurrency=2, processes={processes})
        def handle(msg):
            note(os.getpid())
            wait_for("end")
    """)
    client.publish_many("jobs", ["job"] * 10)
    worker = project.start(server.address)
    project.await_notes(2)
    worker.send_signal(number)
    project.await_log("2 running job(s)")
    assert [msg.attempts for msg in client.poll("jobs", "g", limit=10)] == [1] * 8
    project.open("end")
    assert worker.wait(PATIENCE) == 0
    assert client.ledger("jobs", "g") == Ledger(published=10, completed=2, inflight=8)
    assert "Traceback" not in project.log()


@pytest.mark.parametrize(("grace", "signals"), [(0.2, 1), (3600, 2)])
def test_jobs_that_never_end_are_retried_at_exit(grace, signals, project, server, client):
    project.write(f"""
        app = tenure.Worker(grace={grace})

        def stuck(msg):
            note("began")
            wait_for("never")

        app.handler("jobs", "thread")(stuck)

        @app.handler("jobs", "loop")
        async def blocks_the_loop(msg):
            stuck(msg)

        @app.handler("early", "g")
        async def leaves_a_thread(msg):
            await asyncio.to_thread(stuck, msg)
    """)
    client.publish("early", "job")
    worker = project.start(server.address)
    project.await_notes(1)
    client.publish("jobs", "job")
    project.await_notes(3)
    for _ in range(signals):
        worker.terminate()
        project.await_log("stopping")
    assert worker.wait(PATIENCE) == 0
    for group in ("thread", "loop"):
        assert [msg.attempts for msg in client.poll("jobs", group)] == [2]


def test_a_job_that_kills_its_worker_is_the_only_dead_letter(project, server, client):
    project.write("""
        app = tenure.Worker()

        @app.handler("jobs", "g", concurrency=10, max_attempts=2)
        async def handle(msg):
            if msg.text == "poison":
                os._exit(9)
            await asyncio.sleep(0)
    """)
    client.publish_many("jobs", ["fine"] * 4 + ["poison"] + ["fine"] * 5)
    for _ in range(2):
        assert project.start(server.address).wait(PATIENCE) == 9
        server.advance(31)
    project.start(server.address)
    until(lambda: client.ledger("jobs", "g") == Ledger(published=10, completed=9, dead=1))
    assert [letter.offset for letter in client.dead_letters("jobs", "g")] == [4]


def test_a_child_that_dies_importing_is_replaced_and_a_stuck_one_does_not_stop_the_exit(
    project, server, client
):
    project.write("""
        import multiprocessing

        if multiprocessing.current_process().name != "MainProcess":
            if not is_open("died"):
                open("died", "w").close()
                os._exit(1)
            note("importing")
            wait_for("never")

        app = tenure.Worker()

        @app.handler("jobs", "g", processes=True)
        def handle(msg):
            pass
    """)
    client.publish("jobs", "job")
    worker = project.start(server.address)
    project.await_notes(1)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert [msg.attempts for msg in client.poll("jobs", "g")] == [1]


@pytest.mark.parametrize("importing", [False, True], ids=["in a job", "importing"])
def test_children_die_with_a_killed_worker(importing, project, server, client):
    project.write(f"""
        import multiprocessing
        app = tenure.Worker()

        @app.handler("jobs", "g", processes=True)
        def handle(msg):
            note(os.getpid())
            wait_for("never")

        if {importing} and multiprocessing.current_process().name != "MainProcess":
            handle(None)
    """)
    client.publish("jobs", "job")
    worker = project.start(server.address)
    [child] = project.await_notes(1)
    assert is_running(child)
    worker.kill()
    until(lambda: not is_running(child))


def test_every_kind_of_handler_runs_in_a_module_that_gevent_patches(project, server, client):
    project.write("""
        from gevent import monkey
        monkey.patch_all(ssl=False)
        app, client = tenure.Worker(), tenure.Client()

        @app.handler("jobs", "processes", processes=True)
        @app.handler("jobs", "threads", concurrency=5)
        def plain(msg):
            client.publish("seen", "job")

        @app.handler("jobs", "tasks")
        async def awaiting(msg):
            await msg.complete()
    """)
    client.publish_many("jobs", ["job"] * 5)
    worker = project.start(server.address)
    project.await_log("handles jobs/", times=3)
    for group in ("processes", "threads", "tasks"):
        until(lambda group=group: client.ledger("jobs", group).completed == 5)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert "Traceback" not in project.log()


def test_a_script_can_have_processes_and_exit_without_stopping_them(project, server, client):
    project.write(f"""
        app = tenure.Worker({server.address!r})

        @app.handler("jobs", "g", processes=True)
        def handle(msg):
            open("began", "w").close()
            wait_for("never")

        if __name__ == "__main__":
            running = app.running()
            asyncio.new_event_loop().run_until_complete(running.__aenter__())
            wait_for("began")
    """)
    client.publish("jobs", "job")
    subprocess.run([sys.executable, "jobs.py"], cwd=project.directory, timeout=PATIENCE, check=True)
    assert [msg.attempts for msg in client.poll("jobs", "g")] == [2]


def test_it_waits_out_outages_and_stops_when_its_group_is_deleted(project, tmp_path):
    project.write("""
        app = tenure.Worker()

        @app.handler("jobs", "g", lease=600)
        def handle(msg):
            note(f"{msg.text} {msg.attempts}")
            wait_for("end")
            note("ended")
    """)
    node = LocalCluster(tmp_path / "cluster", nodes=1)
    worker = project.start(node.address)
    project.await_log("waiting for the cluster")
    with node, tenure.Client(node.address) as client:
        client.publish_many("jobs", ["first", "second"])
        project.await_notes(1)
        node.kill("a")
        project.open("end")
        project.await_notes(2)
        node.start("a")
        until(lambda: client.ledger("jobs", "g").completed == 2)
        assert project.notes() == ["first 1", "ended", "second 1", "ended"]
        client.delete_group("jobs", "g")
        assert worker.wait(PATIENCE) == 1
    assert project.log().endswith("tenure worker: group 'g' of stream 'jobs' was deleted\n")


def test_the_log_has_no_payload_and_cannot_be_forged(project, server, client):
    project.write("""
        app = tenure.Worker()

        @app.handler("jobs", "g", max_attempts=1)
        def handle(msg):
            tenure.Client().publish("seen", "by a client with no address")
            raise ValueError(msg.headers["name"])
    """)
    client.publish("jobs", "top secret", headers={"name": "%s \x1b[2J\nFORGED"})
    worker = project.start(server.address)
    project.await_log("now a dead letter")
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    log = project.log()
    assert r"attempt 1) failed with 'ValueError: %s \x1b[2J\nFORGED'" in log
    assert 'jobs.py", line' in log
    assert not any(text in log for text in ("top secret", "\x1b", "\nFORGED"))
    assert len(list(client.replay("seen"))) == 1


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("jobs", "'jobs' is not MODULE:NAME"),
        ("nowhere.jobs:app", "there is no module nowhere.jobs"),
        ("jobs.py:app", "leave out the .py"),
        ("jobs:worker", "has no 'worker'; did you mean jobs:app?"),
        ("jobs:note", "is a function, not a tenure.Worker"),
        ("jobs:app", "has no handlers"),
        ("broken:app", "raised ModuleNotFoundError: No module named 'absent' ("),
    ],
)
def test_a_wrong_target_gets_one_line(target, text, project, server):
    project.write("app = tenure.Worker()")
    (project.directory / "broken.py").write_text("import absent")
    assert project.start(server.address, target).wait(PATIENCE) == 2
    [line] = project.log().splitlines()
    assert text in line
