"""Exit, fork and Ctrl-C, in real programs."""

import signal
import textwrap

import pytest

from tenure import Ledger
from tests.client.io.conftest import output_of
from tests.waiting import until


def test_importing_loads_no_server_code_and_starts_nothing(program):
    source = """
        import threading
        tenure.Client(), tenure.AsyncClient()
        print(threading.active_count(), *{name.split(".")[0] for name in sys.modules})
    """
    threads, *modules = output_of(program(source)).split()
    assert threads == "1"
    unwanted = {"tenure_broker", "tenure_cluster", "opentelemetry", "structlog", "pydantic"}
    assert not unwanted & set(modules)


ASYNC_WORK = """
    client = tenure.AsyncClient()
    async def main():
        global messages
        messages = await client.consume("s", "g").__aenter__()
        await (await anext(messages)).complete(confirm=False)
"""


@pytest.mark.parametrize(
    "source",
    [
        """
        client = tenure.Client()
        next(client.consume("s", "g").__enter__()).complete(confirm=False)
        """,
        ASYNC_WORK + "    asyncio.run(main())",
        ASYNC_WORK + "    asyncio.new_event_loop().run_until_complete(main())",
    ],
    ids=["blocking", "asyncio.run", "a loop left open"],
)
def test_a_program_that_closes_nothing_flushes_and_exits_silently(client, program, source):
    client.publish_many("s", ["done", "unseen"])
    assert output_of(program(source)) == ""
    assert client.ledger("s", "g") == Ledger(2, ready=1, completed=1)


def test_parent_and_children_all_publish_after_a_fork(client, program):
    source = """
        client = tenure.Client()
        client.publish("s", "parent")
        with client.consume("s", "g", prefetch=1) as messages:
            held = next(messages)
            children = []
            for _ in range(3):
                if not (pid := os.fork()):
                    client.publish_many("s", ["child", "child"])
                    sys.exit()
                children.append(pid)
                client.publish("s", "parent")
            assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
            held.complete()
            assert next(messages).attempts == 1
    """
    assert output_of(program(source)) == ""
    assert sorted(record.text for record in client.replay("s")) == ["child"] * 6 + ["parent"] * 4


def test_the_async_client_says_why_it_cannot_work_after_a_fork(program):
    source = """
        client = tenure.AsyncClient()
        asyncio.run(client.publish("s", "parent"))
        if not os.fork():
            try:
                asyncio.run(client.publish("s", "child"))
            except tenure.TenureError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "forked" in program(source).communicate(timeout=60)[0]


@pytest.mark.parametrize(
    "source",
    [
        """
        client = tenure.Client()
        try:
            with client.consume("s", "g"):
                client.poll("idle", "g", wait=3600)
        except KeyboardInterrupt:
            print("interrupted")
        """,
        """
        async def main():
            async with tenure.AsyncClient() as client, client.consume("s", "g"):
                await client.poll("idle", "g", wait=3600)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
        """,
    ],
    ids=["blocking", "async"],
)
def test_ctrl_c_ends_a_wait_and_strands_no_job(client, program, source):
    client.declare_group("s", "g")
    client.publish("s", "job")
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = program(handler + textwrap.dedent(source))
    until(lambda: client.ledger("s", "g").inflight and len(client.streams()) == 2)
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "interrupted\n"
    assert client.poll("s", "g")[0].attempts == 1


def test_threads_share_one_blocking_client(client, meanwhile):
    runs = [meanwhile(lambda: [client.publish("s", "x") for _ in range(25)]) for _ in range(8)]
    assert sorted(receipt.offset for run in runs for receipt in run.result()) == list(range(200))


def test_a_daemon_thread_in_mid_call_prints_nothing_at_exit(program):
    source = """
        import threading
        client, started = tenure.Client(), threading.Event()
        def work():
            client.publish("s", "x")
            started.set()
            client.poll("idle", "g", wait=3600)
        threading.Thread(target=work, daemon=True).start()
        started.wait()
        client.status()
    """
    assert output_of(program(source)) == ""


def test_the_blocking_client_works_in_a_child_once_the_parents_loop_has_ended(program):
    source = """
        client = tenure.AsyncClient()
        asyncio.run(client.publish("s", "parent"))
        if not os.fork():
            print(tenure.Client().publish("s", "child").offset)
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert program(source).communicate(timeout=60)[0] == "1\n"


def test_an_active_span_travels_in_the_headers(client, program):
    source = """
        from opentelemetry import trace
        client = tenure.Client()
        client.publish("s", "no span")
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 2, False))):
            client.publish("s", "x", headers={"a": "b"})
            client.publish_many("s", ["x", tenure.Outgoing("x", headers={"traceparent": "mine"})])
    """
    output_of(program(source))
    parent = {"traceparent": f"00-{1:032}-{2:016}-00"}
    headers = [record.headers for record in client.replay("s")]
    assert headers == [{}, {"a": "b", **parent}, parent, {"traceparent": "mine"}]


def test_unconfirmed_publishes_are_flushed_when_a_program_ends_without_closing(program, client):
    source = """
        blocking, awaiting = tenure.Client(), tenure.AsyncClient()

        async def main():
            for n in range(100):
                await awaiting.publish("async", str(n), confirm=False)

        asyncio.run(main())
        for n in range(100):
            blocking.publish("blocking", str(n), confirm=False)
    """
    output_of(program(source))
    for stream in ("async", "blocking"):
        assert [int(record.text) for record in client.replay(stream)] == list(range(100))
