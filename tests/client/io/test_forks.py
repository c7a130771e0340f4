"""Programs that start processes while they use a client."""

import os
import subprocess
import sys

import grpc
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


LIBRARY = """
import os
import grpc

def connect():
    channel = grpc.insecure_channel(os.environ["TENURE_ADDRESS"], [("grpc.enable_http_proxy", 0)])
    ask(channel)
    return channel

def ask(channel):
    # Under gRPC's fork handlers, a child's first calls may meet the parent's closed connection.
    while True:
        try:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
"""
IN_CHILD = """
    def in_child(work):
        if not (pid := os.fork()):
            try:
                work()
            except Exception as error:
                print(type(error).__name__, error, flush=True)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0

    client = tenure.Client()
"""


@pytest.fixture
def site_packages(tmp_path):
    """It holds `library`, a user of gRPC."""
    directory = tmp_path / "site-packages"
    directory.mkdir()
    (directory / "library.py").write_text(LIBRARY)
    return directory


def path_with(directory):
    return os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))


@pytest.mark.skipif(
    grpc.__version__.startswith("1.6"), reason="old fork handlers break such channels"
)
@pytest.mark.parametrize(
    ("first", "variables"),
    [("import library", {}), ("", {"GRPC_ENABLE_FORK_SUPPORT": "1"})],
    ids=["imported first", "imported late, with the variable"],
)
def test_a_child_can_use_the_inherited_channel_of_a_library(
    client, program, site_packages, first, variables
):
    source = """
    client.publish("s", "parent")
    import library
    theirs = library.connect()
    in_child(lambda: [library.ask(theirs), library.connect(), client.publish("s", "child")])
    """
    path = path_with(site_packages)
    process = program(IN_CHILD + source, first=first, PYTHONPATH=path, **variables)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)
    assert [record.text for record in client.replay("s")] == ["parent", "child"]


@pytest.mark.parametrize(
    "first", ["", "from gevent import monkey; monkey.patch_all()"], ids=["threads", "gevent"]
)
def test_descendants_can_connect_beside_a_user_of_grpc_that_was_imported_late(
    client, program, site_packages, first
):
    source = """
    def connect_and_fork(generations):
        channel = library.connect()
        client.publish("s", str(generations))
        if generations:
            in_child(lambda: connect_and_fork(generations - 1))
        library.ask(channel)

    client.publish("s", "first")
    import library
    connect_and_fork(2)
    """
    process = program(IN_CHILD + source, first=first, PYTHONPATH=path_with(site_packages))
    assert output_of(process) == ""
    assert [record.text for record in client.replay("s")] == ["first", "2", "1", "0"]


def test_an_inherited_channel_that_cannot_work_raises_and_can_be_let_go(program, site_packages):
    source = """
    client.status()
    import library
    theirs = [library.connect()]
    theirs.append(theirs[0].unary_stream("/grpc.health.v1.Health/Watch")(b""))
    next(theirs[1])
    in_child(lambda: library.ask(theirs[0]))
    for _ in range(5):
        in_child(lambda: [theirs[0].close(), client.status()])
        in_child(lambda: [theirs.clear(), client.status()])
        in_child(sys.exit)
    library.ask(theirs[0])
    """
    output = output_of(program(IN_CHILD + source, PYTHONPATH=path_with(site_packages)))
    assert [line.split()[0] for line in output.splitlines()] == ["TypeError"]


def test_children_forked_beside_an_open_async_client_use_a_client_and_run_subprocesses(
    client, program
):
    source = """
    import multiprocessing

    def publish(text):
        tenure.Client().publish("s", text)

    async def main():
        async with tenure.AsyncClient() as awaiting:
            for _ in range(5):
                await awaiting.publish("s", "parent")
                with multiprocessing.get_context("fork").Pool(2) as pool:
                    pool.apply(publish, ["child"])
            in_child(lambda: [client.status(), run_children(), sys.stdout.flush()])

    asyncio.run(main())
    """
    process = program(RUN_CHILDREN + IN_CHILD + source, GRPC_POLL_STRATEGY="poll")
    assert output_of(process) == "{(0, b'', False)}\n"
    assert [record.text for record in client.replay("s")] == ["parent", "child"] * 5


def test_a_child_that_cannot_load_grpc_again_says_what_to_do(program, tmp_path):
    source = f"""
    import tempfile
    tempfile.tempdir = {str(tmp_path / "missing")!r}

    async def main():
        async with tenure.AsyncClient() as awaiting:
            await awaiting.status()
            in_child(client.status)

    asyncio.run(main())
    """
    output = output_of(program(IN_CHILD + source))
    assert output.startswith("TenureError") and "GRPC_ENABLE_FORK_SUPPORT=1" in output


def test_a_child_works_though_a_driver_started_grpc_after_the_fork_gave_up_on_it(client, program):
    """The driver is held up until Tenure's hook has run, and connects before the fork itself."""
    hook = "import os; os.register_at_fork(before=lambda: let_the_driver_connect())"
    source = """
    import threading
    from tenure._io import forks

    held, go, connected = threading.Event(), threading.Event(), threading.Event()

    def connect_late():
        held.set()
        go.wait()
        forks.grpc_state.keep_running()
        connected.set()

    def let_the_driver_connect():
        go.set()
        connected.wait()

    forks._PATIENCE_S = 0.05
    client._driver().post(connect_late)
    held.wait()
    in_child(lambda: client.publish("s", "child", timeout=10))
    """
    assert output_of(program(IN_CHILD + source, first=hook)) == ""
    assert [record.text for record in client.replay("s")] == ["child"]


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
        ("jobs", "def later():\n import grpc", False),
        ("jobs", "from tenure_cluster.local import LocalCluster", False),
        ("jobs", "class Lazy:\n def __getattribute__(*_): raise OSError\nproxy = Lazy()", False),
    ],
)
def test_other_users_of_grpc_are_found(program, tmp_path, module, line, installed):
    (tmp_path / f"{module}.py").write_text(line)
    source = f"""
        sys.path.append({str(tmp_path)!r})
        __import__({module!r})
        from tenure_proto import _fork_handlers
        print(_fork_handlers.decide())
    """
    assert output_of(program(source)) == f"{installed}\n"


def test_only_the_first_fork_waits_for_a_late_user_of_grpc(program, site_packages):
    source = """
    import gc
    from tenure._io import forks

    def say_whether_reloaded():
        print(forks.grpc_reload._current() is not forks.grpc_reload._ORIGINAL, flush=True)

    client.status()
    import library
    theirs = library.connect()
    forks._PATIENCE_S = 3600
    in_child(say_whether_reloaded)
    gc.collect, forks._USUAL_SHUTDOWN_S = lambda: print("collected"), 3600
    in_child(say_whether_reloaded)
    theirs.close()
    client.status()
    forks._QUICK_SHUTDOWN_S = 30
    in_child(say_whether_reloaded)
    """
    process = program(IN_CHILD + source, PYTHONPATH=path_with(site_packages))
    assert output_of(process) == "True\nTrue\nFalse\n"
