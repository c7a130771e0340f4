"""Programs that start processes while they use a client."""

import subprocess
import sys

import pytest

from tenure import Ledger
from tests.client.io.conftest import output_of
from tests.waiting import until

RUN_CHILDREN = """
    import subprocess

    def run_children():
        # With `user` Linux takes a real fork, as macOS nearly always does.
        runs = [subprocess.run(["env"], user=os.getuid(), capture_output=True) for _ in range(60)]
        print({(run.returncode, run.stderr, b"GRPC_ENABLE" in run.stdout) for run in runs})
"""


@pytest.mark.parametrize("polling", ["epoll1", "poll"], ids=["as on Linux", "as on macOS"])
@pytest.mark.parametrize(
    "source",
    [
        """
    with tenure.Client().consume("s", "g"):
        run_children()
        """,
        """
    async def main():
        async with tenure.AsyncClient().consume("s", "g"):
            await asyncio.to_thread(run_children)
    asyncio.run(main())
        """,
    ],
    ids=["blocking", "async"],
)
def test_a_subprocess_is_neither_aborted_nor_written_to(client, program, source, polling):
    client.declare_group("s", "g")
    process = program(RUN_CHILDREN + source, GRPC_POLL_STRATEGY=polling)
    assert output_of(process) == "{(0, b'', False)}\n"


@pytest.mark.parametrize("variables", [{}, {"GRPC_ENABLE_FORK_SUPPORT": "0"}], ids=["unset", "0"])
def test_threads_fork_at_once_while_others_publish_and_connect(client, program, variables):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        client = tenure.Client()

        def work(number):
            if number % 2:
                with tenure.Client() as new:
                    new.publish("s", "parent")
                return 0
            client.publish("s", "parent")
            if not (pid := os.fork()):
                client.publish("s", "child")
                os._exit(0)
            return os.waitpid(pid, 0)[1]

        print(set(ThreadPoolExecutor(4).map(work, range(40))))
    """
    assert output_of(program(source, **variables)) == "{0}\n"
    assert sorted(record.text for record in client.replay("s")) == ["child"] * 20 + ["parent"] * 40


def test_a_program_that_never_stops_forking_still_reaches_a_distant_node(
    client, server, relay, program
):
    source = """
        import threading
        client = tenure.Client()
        publishing = threading.Thread(target=client.publish, args=("s", "x"))
        publishing.start()
        while publishing.is_alive():
            if not (pid := os.fork()):
                os._exit(0)
            os.waitpid(pid, 0)
    """
    distant = relay(server.address)
    distant.delay_s = 0.02
    assert output_of(program(source, TENURE_ADDRESS=distant.address)) == ""
    assert len(list(client.replay("s"))) == 1


def test_a_program_that_uses_grpc_itself_keeps_that_working_in_its_children(client, program):
    source = """
        import grpc
        from grpc_health.v1 import health_pb2, health_pb2_grpc

        def ask(address):
            channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)

        client = tenure.Client()
        client.publish("s", "parent")
        theirs = grpc.insecure_channel("127.0.0.1:0")
        if not os.fork():
            ask(os.environ["TENURE_ADDRESS"])
            client.publish("s", "child")
            os._exit(0)
        print(os.wait()[1])
    """
    assert program(source).communicate(timeout=60)[0] == "0\n"
    assert len(list(client.replay("s"))) == 2


def test_children_forked_beside_an_open_async_client_live_and_are_told_why_not_to_connect(
    client, program
):
    source = """
        import multiprocessing

        def publish(text):
            try:
                tenure.Client().publish("s", text)
            except tenure.TenureError as error:
                return str(error)

        async def main():
            async with tenure.AsyncClient() as client:
                for _ in range(10):
                    await client.publish("s", "parent")
                    with multiprocessing.get_context("fork").Pool(2) as pool:
                        refusal = pool.apply(publish, ["child"])
                print(refusal)

        asyncio.run(main())
    """
    assert "through an AsyncClient" in output_of(program(source))
    assert [record.text for record in client.replay("s")] == ["parent"] * 10


def test_a_fork_hook_that_calls_the_client_does_not_hang(client, program):
    hook = "import os; os.register_at_fork(before=lambda: announce())"
    source = """
        def announce():
            try:
                client.publish("s", "forking")
            except tenure.OutcomeUnknown as error:
                print(error, flush=True)

        client = tenure.Client()
        client.declare_group("s", "g")
        if not os.fork():
            os._exit(0)
    """
    assert "queued but not awaited" in output_of(program(source, first=hook))
    until(lambda: client.ledger("s", "g") == Ledger(published=1, ready=1))


def test_a_fork_inside_a_fork_leaves_the_client_online(client, program):
    hook = "import os; os.register_at_fork(before=lambda: inner and inner.pop()())"
    source = """
        def fork():
            if not os.fork():
                os._exit(0)

        client, inner = tenure.Client(), [fork]
        client.publish("s", "before")
        fork()
        print(client.publish("s", "after").offset)
    """
    assert output_of(program(source, first=hook)) == "1\n"


def test_a_program_with_a_secured_local_cluster_forks_and_runs_subprocesses(program, tmp_path):
    files = tmp_path / "security"
    command = [sys.executable, "-m", "tenure_cluster", "init-security", files]
    subprocess.run(command, check=True, capture_output=True)
    source = f"""
    from pathlib import Path
    from tenure_cluster.local import LocalCluster

    files = Path({str(files)!r})
    with LocalCluster(files.parent / "cluster", nodes=1, security=files) as cluster:
        token = (files / "admin.token").read_text()
        client = tenure.Client(cluster.address, token=token, tls_ca=files / "common/ca.pem")
        client.publish("s", "parent")
        if not os.fork():
            print(client.publish("s", "child").offset, flush=True)
            os._exit(0)
        os.wait()
        client.publish("s", "connected again")
        run_children()
    """
    assert output_of(program(RUN_CHILDREN + source)) == "1\n{(0, b'', False)}\n"


def test_a_node_inside_the_program_keeps_grpcs_fork_handlers(program):
    """It cannot stop for a fork, so a child could use no client without them."""
    source = """
        from tenure_cluster.embedded import EmbeddedNode
        from tenure_cluster.settings import Settings
        from tenure_proto import _fork_handlers

        with EmbeddedNode(Settings(memory=True)):
            print("installed:", _fork_handlers.decide())
    """
    assert "installed: True" in output_of(program(source))


@pytest.mark.parametrize(
    ("module", "line", "installed"),
    [
        ("jobs", "from grpc import insecure_channel", True),
        ("jobs", "from grpc.aio import Channel", True),
        ("jobs", "import grpc as rpc", True),
        ("tenure_jobs", "import grpc", True),
        ("grpc_clients", "import grpc", True),
        ("jobs", "from tenure_cluster.local import LocalCluster", False),
        ("jobs", "class Lazy:\n def __getattribute__(*_): raise OSError\nproxy = Lazy()", False),
    ],
)
def test_other_users_of_grpc_are_found(program, tmp_path, module, line, installed):
    (tmp_path / f"{module}.py").write_text(line)
    source = f"""
        sys.path.append({str(tmp_path)!r})
        import {module}
        from tenure_proto import _fork_handlers
        print(_fork_handlers.decide())
    """
    assert output_of(program(source)) == f"{installed}\n"


def test_only_the_first_fork_waits_for_a_late_user_of_grpc(program):
    source = """
        import gc
        from tenure._io import forks

        def fork():
            if not os.fork():
                try:
                    print(client.publish("s", "child").offset, flush=True)
                except tenure.TenureError as error:
                    print("GRPC_ENABLE_FORK_SUPPORT=1" in str(error), flush=True)
                os._exit(0)
            os.wait()

        client = tenure.Client()
        client.publish("s", "parent")
        import grpc
        address = os.environ["TENURE_ADDRESS"]
        theirs = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        theirs.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
        fork()
        gc.collect, forks._USUAL_SHUTDOWN_S = lambda: print("collected"), 3600
        fork()
        theirs.close()
        client.status()
        forks._QUICK_SHUTDOWN_S = 30
        fork()
    """
    assert output_of(program(source)) == "True\nTrue\n1\n"
