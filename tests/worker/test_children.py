"""Handlers that start and stop processes of their own."""

import signal
import subprocess
import sys

import pytest

from tenure import Ledger
from tests.waiting import PATIENCE, until

WAYS = """
        import multiprocessing, signal, subprocess, sys
        from concurrent.futures import ProcessPoolExecutor
        forking = multiprocessing.get_context("fork")
        blocking = tenure.Client()

        def publish(text):
            return blocking.publish("from-children", text).offset

        def sleep(gate):
            open(gate, "w").close()
            time.sleep(3600)

        def pool(method):
            # The process that sleeps is a replacement, which a thread of the pool's has started.
            with multiprocessing.get_context(method).Pool(1, maxtasksperchild=1) as pool:
                assert pool.apply(abs, [-1]) == 1
                pool.apply_async(sleep, [gate := f"sleeping-{method}"])
                wait_for(gate)

        def terminate_at_once():
            for _ in range(10):
                child = forking.Process(target=time.sleep, args=[3600])
                child.start()
                child.terminate()
                child.join()
                assert child.exitcode == -signal.SIGTERM

        def executor():
            with ProcessPoolExecutor(2, forking) as pool:
                assert list(pool.map(abs, [-1, -2])) == [1, 2]

        def fork(child, status):
            if not (pid := os.fork()):
                return child()
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == status

        def interrupt():
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                sys.exit(7)

        def run(**options):
            child = subprocess.Popen(["sleep", "3600"], stderr=subprocess.PIPE, **options)
            child.terminate()
            assert (child.communicate()[1], child.returncode) == (b"", -signal.SIGTERM)

        def publish_in_a_pool():
            with forking.Pool(2) as pool:
                assert len(set(pool.map(publish, ["a", "b"]))) == 2

        WAYS = {
            "fork pool": lambda: pool("fork"),
            "spawn pool": lambda: pool("spawn"),
            "forkserver pool": lambda: pool("forkserver"),
            "terminate at once": terminate_at_once,
            "executor": executor,
            "child exits": lambda: fork(lambda: sys.exit(3), 3),
            "child returns": lambda: fork(lambda: None, 0),
            "child is interrupted": lambda: fork(interrupt, 7),
            "subprocess": lambda: [run(user=os.getuid()) for _ in range(30)],
            "preexec_fn": lambda: run(preexec_fn=os.setsid),
            "publish in a pool": publish_in_a_pool,
        }
        app = tenure.Worker()
"""
EVERY_WAY = [
    *("fork pool", "terminate at once", "executor", "subprocess", "preexec_fn"),
    *("child exits", "child returns", "child is interrupted"),
]


def assert_all_complete(project, server, client, ways):
    client.declare_group("jobs", "g", max_attempts=1)
    client.publish_many("jobs", ways)
    worker = project.start(server.address)
    until(lambda: (ledger := client.ledger("jobs", "g")).dead or ledger.completed == len(ways), 90)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0
    assert client.ledger("jobs", "g") == Ledger(published=len(ways), completed=len(ways))
    assert [line for line in project.log().splitlines() if " INFO " not in line] == []


@pytest.mark.parametrize("processes", [False, True], ids=["threads", "processes"])
def test_a_plain_handler_that_uses_a_client(processes, project, server, client):
    project.write(f"""{WAYS}
        @app.handler("jobs", "g", processes={processes})
        def handle(msg):
            blocking.publish("seen", msg.text)
            WAYS[msg.text]()
            blocking.publish("seen", msg.text)
    """)
    ways = [*EVERY_WAY, "spawn pool", "forkserver pool", "publish in a pool"]
    assert_all_complete(project, server, client, ways)


def test_a_plain_handler_that_runs_an_async_client(project, server, client):
    project.write(f"""{WAYS}
        awaiting = tenure.AsyncClient()

        @app.handler("jobs", "g")
        def handle(msg):
            asyncio.run(awaiting.publish("seen", msg.text))
            WAYS[msg.text]()
    """)
    assert_all_complete(project, server, client, [*EVERY_WAY, "publish in a pool"])


def test_an_async_handler_whose_client_is_open(project, server, client):
    project.write(f"""{WAYS}
        awaiting = tenure.AsyncClient()

        @app.handler("jobs", "g")
        async def handle(msg):
            await awaiting.publish("seen", msg.text)
            WAYS[msg.text]()
    """)
    assert_all_complete(project, server, client, [*EVERY_WAY, "publish in a pool"])


def test_a_handler_inside_an_application_that_handles_signals(project, server, client):
    project.write(f"""{WAYS}
        app = tenure.Worker({server.address!r})

        @app.handler("jobs", "g")
        def handle(msg):
            for way in ("fork pool", "terminate at once", "child is interrupted"):
                WAYS[way]()
            open("done", "w").close()

        async def main():
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, note, "signalled")
            async with app.running():
                await asyncio.to_thread(wait_for, "done")
                theirs = signal.getsignal(signal.SIGTERM)
                fork(lambda: os._exit(signal.getsignal(signal.SIGTERM) != theirs), 0)

        asyncio.run(main())
    """)
    client.publish("jobs", "job")
    subprocess.run([sys.executable, "jobs.py"], cwd=project.directory, timeout=PATIENCE, check=True)
    assert project.notes() == []


def test_a_forked_child_can_settle_the_message(project, server, client):
    project.write("""
        app = tenure.Worker()

        @app.handler("jobs", "g")
        def handle(msg):
            if not (pid := os.fork()):
                msg.fail("said the child")
                os._exit(0)
            note(os.waitpid(pid, 0)[1])
    """)
    client.publish("jobs", "job")
    project.start(server.address)
    assert project.await_notes(1) == ["0"]
    assert [letter.reason for letter in client.dead_letters("jobs", "g")] == ["said the child"]
