"""The blocking client in programs that gevent has patched."""

import pytest

from tenure import Ledger
from tests.client.io.conftest import output_of

PATCH = "from gevent import monkey; monkey.patch_all(ssl=False)"

ROUND_TRIP = """
import gevent, threading

def consume():
    with client.consume("s", "g") as messages:
        for _, message in zip(range(50), messages):
            message.complete()

consuming = gevent.spawn(consume)
waiting = gevent.spawn(client.poll, "idle", "g", wait=3600)
publishing = [gevent.spawn(client.publish, "s", "x") for _ in range(50)]
gevent.joinall([consuming, *publishing], raise_error=True)
assert not waiting.ready()
waiting.kill()
client.close()
while any(thread.name == "tenure" and thread.is_alive() for thread in threading.enumerate()):
    gevent.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def groups(client):
    client.declare_group("s", "g")
    client.declare_group("idle", "g")


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (PATCH, "client = tenure.Client()"),
        ("", f"client = tenure.Client(); {PATCH}"),
        (
            f"{PATCH}; import grpc.experimental.gevent as theirs; theirs.init_gevent()",
            "client = tenure.Client()",
        ),
    ],
    ids=["before the import", "after it", "with gRPC adapted already"],
)
def test_greenlets_publish_and_consume_side_by_side(client, program, first, then):
    assert output_of(program(then + ROUND_TRIP, first=first)) == ""
    assert client.ledger("s", "g") == Ledger(published=50, completed=50)


def test_a_client_that_had_connected_before_the_patch_connects_anew(client, program):
    source = f"client = tenure.Client(); client.status(); {PATCH}" + ROUND_TRIP
    # Python complains about every thread that began before the patch, as it ends.
    process = program(source.rpartition("while any")[0])
    process.communicate(timeout=60)
    assert process.returncode == 0
    assert client.ledger("s", "g") == Ledger(published=50, completed=50)


def test_many_connections_leave_gevents_own_threads_free(program):
    source = """
        import socket
        clients = [tenure.Client() for _ in range(15)]
        offsets = [client.publish("s", "x").offset for client in clients]
        print(offsets[-1], socket.gethostbyname("localhost"))
    """
    assert output_of(program(source, first=PATCH)) == "14 127.0.0.1\n"


@pytest.mark.parametrize("before", [True, False], ids=["before the import", "after it"])
def test_a_patch_that_leaves_threads_real(client, program, before):
    patch = PATCH.replace("ssl=False", "ssl=False, thread=False, select=False")
    source = f"""
        {"" if before else patch}
        client = tenure.Client()
        client.publish("s", "x")
        with client.consume("s", "g") as messages:
            next(messages).complete()
    """
    assert output_of(program(source, first=patch if before else "")) == ""
    assert client.ledger("s", "g") == Ledger(published=1, completed=1)


def test_a_call_times_out(program, dead_address):
    source = """
        try:
            tenure.Client().publish("s", "x", timeout=0.2)
        except tenure.Unavailable:
            print("timed out")
    """
    process = program(source, first=PATCH, TENURE_ADDRESS=dead_address)
    assert process.communicate(timeout=60)[0] == "timed out\n"


def test_greenlets_fork_and_run_subprocesses(client, program):
    source = """
        import gevent, subprocess
        client = tenure.Client()

        def run():
            client.publish("s", "parent")
            subprocess.run(["true"], check=True)

        gevent.joinall([gevent.spawn(run) for _ in range(5)], raise_error=True)
        if not (pid := os.fork()):
            client.publish("s", "child")
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        run()
    """
    assert output_of(program(source, first=PATCH)) == ""
    assert client.ledger("s", "g").published == 7


def test_the_async_client_says_why_it_cannot_work(program):
    source = """
        try:
            asyncio.run(tenure.AsyncClient().publish("s", "x"))
        except tenure.TenureError as error:
            print(error)
    """
    assert "Use tenure.Client" in output_of(program(source, first=PATCH))


def test_a_handler_that_returns_a_greenlet_fails_with_it(program):
    source = """
        import gevent
        from tenure._worker.runners.return_values import finish_plain
        try:
            finish_plain([gevent.spawn(int, "no number")])
        except ValueError:
            print("failed")
    """
    assert program(source, first=PATCH).communicate(timeout=60)[0] == "failed\n"
