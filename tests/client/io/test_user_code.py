"""The program's own code cannot keep a client's thread from its work."""

import contextlib
import logging
import threading

import pytest

import tenure
from tenure._io import side_thread, thread_driver
from tenure._io.side_thread import SideThread
from tenure_cluster.local import LocalCluster
from tests.client.io.conftest import output_of
from tests.waiting import PATIENCE, until


@contextlib.contextmanager
def handling(emit):
    handler = logging.Handler()
    handler.emit = emit
    logging.getLogger("tenure").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("tenure").removeHandler(handler)


def test_a_logging_handler_publishes_through_the_client_that_logs(client, program):
    source = """
        import logging

        class Publishing(logging.Handler):
            def emit(self, record):
                client.publish("logs", f"{record.filename}: {record.getMessage()}")

        client = tenure.Client()
        [message] = client.poll("s", "g")
        message.complete()
        logging.getLogger().addHandler(Publishing())
        message.complete(confirm=False)  # The client's thread logs that this failed.
        with client.consume("logs", "g") as lines:
            line = next(lines)
            line.complete()
            print(line.text)
    """
    client.publish("s", "job")
    assert output_of(program(source)).startswith("settlements.py: ")


def test_it_can_also_publish_the_news_of_an_outage(tmp_path):
    def publish(record):
        began.set()
        client.publish("logs", record.getMessage(), timeout=PATIENCE)

    began = threading.Event()
    with (
        LocalCluster(tmp_path, nodes=1) as node,
        tenure.Client(node.address) as client,
        client.consume("s", "g") as messages,
    ):
        client.publish("logs", "started")
        with handling(publish):
            node.kill("a")
            assert began.wait(PATIENCE)
            node.start("a")
            client.publish("s", "job")
            assert next(messages).text == "job"
            until(lambda: any("lost" in record.text for record in client.replay("logs")))


def test_a_stuck_logging_handler_holds_up_no_call(client):
    entered, release = threading.Event(), threading.Event()
    client.publish("s", "job")
    [message] = client.poll("s", "g")
    message.complete()
    with handling(lambda record: (entered.set(), release.wait(PATIENCE))):
        message.complete(confirm=False)
        assert entered.wait(PATIENCE)
        assert client.publish("s", "next", timeout=PATIENCE / 3).offset == 1
        assert not release.is_set()
        release.set()


def test_a_handler_may_call_the_client_while_dictconfig_makes_it(program):
    source = """
        import logging.config

        class Announcing(logging.NullHandler):
            def __init__(self):
                super().__init__()
                client = tenure.Client()
                [message] = client.poll("s", "g")
                message.complete()
                message.complete(confirm=False)  # The client's thread logs that this failed.
                print(client.publish("s", "hello").offset)

        with tenure.Client() as client:
            client.declare_group("s", "g")
            client.publish("s", "job")
        logging.config.dictConfig({"version": 1, "handlers": {"h": {"()": Announcing}}})
    """
    assert program(source).communicate(timeout=PATIENCE)[0] == "1\n"


def test_finalizers_that_publish_lose_nothing_on_whichever_thread_they_run(client, program):
    source = """
        import gc, threading
        client, elsewhere = tenure.Client(), set()

        class Noisy:
            def __del__(self):
                try:
                    client.publish("s", "x") if self.odd else client.publish_many("s", ["x"])
                except tenure.OutcomeUnknown:
                    elsewhere.add(threading.current_thread().name)

        client.publish("s", "hello")
        gc.freeze()
        for number in range(200):
            noisy = Noisy()
            noisy.odd, noisy.cycle = number % 2, noisy
            gc.set_threshold(1 + number % 50, 1, 1)
            del noisy
            client.status()
        gc.collect()
        client.close()
        print("tenure" in elsewhere)
    """
    assert output_of(program(source)) == "True\n"
    assert len(list(client.replay("s"))) == 201


def test_a_finalizer_may_close_the_client_on_the_clients_own_thread(client):
    closed = threading.Event()

    class Owner:
        def __del__(self):
            client.close()
            closed.set()

    owners = [Owner()]
    client._driver().post(owners.clear)
    assert closed.wait(PATIENCE)
    assert client.publish("s", "x").offset == 0


@pytest.mark.parametrize("call", ["publish", "publish_many"])
def test_a_call_gives_up_on_a_thread_that_a_finalizer_holds_up(client, call, monkeypatch):
    """As when it logs a warning, and the caller is inside the logging handler's lock."""
    monkeypatch.setattr(thread_driver, "_HELD_UP_S", 0.4)
    monkeypatch.setattr(thread_driver, "_HELD_UP_WITHOUT_DEADLINE_S", 0.4)
    lock = threading.Lock()

    class Locking:
        def __del__(self):
            with lock:
                pass

    objects = [Locking()]
    with lock, pytest.raises(tenure.OutcomeUnknown, match="held up"):
        client._driver().post(objects.clear)
        getattr(client, call)("s", "x" if call == "publish" else ["x"], timeout=0.1)
    client.publish("s", "after")


def test_a_signal_handler_may_call_the_client_that_it_interrupts(client, program):
    source = """
        import signal
        client, signalled = tenure.Client(), []

        def announce(number, frame):
            signalled.append(client.publish("s", "signal"))
            if len(signalled) < 50:
                signal.setitimer(signal.ITIMER_REAL, 0.0003)

        signal.signal(signal.SIGALRM, announce)
        signal.setitimer(signal.ITIMER_REAL, 0.0003)
        while len(signalled) < 50:
            client.publish("s", "main")
    """
    assert output_of(program(source)) == ""
    assert [record.text for record in client.replay("s")].count("signal") == 50


def test_a_side_thread_drops_what_it_has_no_room_for_and_says_so(monkeypatch, logged):
    monkeypatch.setattr(side_thread, "_CAPACITY", 3)
    side, began, release, done = SideThread("side"), threading.Event(), threading.Event(), []
    side.submit(lambda: (began.set(), release.wait(PATIENCE)))
    assert began.wait(PATIENCE)
    for number in range(10):
        side.submit(lambda number=number: done.append(number))
    release.set()
    until(lambda: logged("side fell behind, and skipped 7 items"))
    assert done == [0, 1, 2]


def test_a_flush_leaves_the_work_to_the_side_thread_even_if_that_failed_to_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    side, ran_on = SideThread("side"), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        side.submit(lambda: ran_on.append(threading.current_thread().name))
    side.flush(PATIENCE)
    assert ran_on == ["side"]
