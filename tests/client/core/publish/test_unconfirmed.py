"""Publishing with `confirm=False`."""

import threading

import pytest

import tenure
from tenure._core.publish import unconfirmed
from tenure_proto.units import KIB, MIB
from tests.waiting import PATIENCE, until


def failures(logged):
    """The count in each line of the log."""
    return [int(each.getMessage().split()[0]) for each in logged("unconfirmed publish")]


def test_records_are_stored_in_order_with_confirmed_ones_and_closing_flushes_them(client):
    for n in range(300):
        receipt = client.publish("s", str(n), confirm=n == 100, priority=n % 2)
        assert receipt.offset == 100 if n == 100 else receipt is None
    client.close()
    assert [int(record.text) for record in client.replay("s")] == list(range(300))


def test_a_bad_argument_is_raised_and_not_logged(client):
    with pytest.raises(tenure.TooLarge, match="key"):
        client.publish("s", "x", key="k" * 2000, confirm=False)


def test_many_threads_each_keep_their_order(server, connect, meanwhile):
    client = connect(server.address, max_unsent_bytes=16 * KIB)

    def produce(key):
        for n in range(200):
            client.publish("s", str(n), key=key, confirm=False)

    for producer in [meanwhile(produce, key) for key in "abcdefgh"]:
        producer.result(PATIENCE)
    client.close()
    records = list(client.replay("s"))
    for key in "abcdefgh":
        assert [int(each.text) for each in records if each.key == key] == list(range(200))


def test_the_call_waits_while_the_queue_is_full(server, connect, relay, meanwhile):
    between = relay(server.address)
    client = connect(between.address, max_unsent_bytes=MIB)
    client.publish("s", "first")
    between.go_silent()
    queued, is_full = [], threading.Event()

    def produce():
        for n in range(40):
            if n == 16:
                is_full.set()
            queued.append(client.publish("s", bytes(64 * KIB), confirm=False))

    producer = meanwhile(produce)
    assert is_full.wait(PATIENCE)
    with pytest.raises(TimeoutError):
        producer.result(0.2)
    assert len(queued) == 16
    between.cut()
    producer.result(PATIENCE)
    assert client.publish("s", "last").offset == 41


def test_failures_are_counted_in_a_few_lines_of_the_log(client, logged, monkeypatch):
    monkeypatch.setattr(unconfirmed, "_LOG_GAP_S", 3600)
    client.declare_stream("s")
    client.delete_stream("s")
    for _ in range(20):
        client.publish("s", "x", confirm=False)
        with pytest.raises(tenure.NotFound):
            client.publish("s", "x")
    assert until(lambda: failures(logged)) == [1]
    client.close()
    assert failures(logged) == [1, 19]
    assert "'s'" in logged("unconfirmed publish")[0].getMessage()


@pytest.mark.parametrize("timeout", [0.05, 60], ids=["timed out", "closed"])
def test_records_that_are_never_sent_are_logged(connect, dead_address, logged, timeout):
    client = connect(dead_address, timeout=timeout)
    for _ in range(50):
        client.publish("s", "x", confirm=False)
    if timeout < 1:
        until(lambda: failures(logged))
    client.close(timeout=0)
    assert sum(failures(logged)) == 50
    assert len(failures(logged)) <= 2
