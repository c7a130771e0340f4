"""The transport's side of AMQP, through kombu and without a worker."""

import gc
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from amqp.exceptions import ChannelError, NotFound, RecoverableConnectionError
from kombu import Connection, Exchange, Queue
from kombu.exceptions import OperationalError

from tenure.contrib.celery import _bindings, _temporary_queues, _timing
from tenure.contrib.celery._names import StreamNames
from tests.contrib.celery.program import TRANSPORT
from tests.relay import Relay
from tests.waiting import PATIENCE, until

JOBS = Queue("jobs")
TASK = {"task": "add", "id": "one"}


@pytest.fixture
def ledger(client, namespace):
    return lambda queue="jobs": client.ledger(StreamNames(namespace).queue(queue), "workers")


@pytest.fixture
def stream(namespace):
    return f"{namespace}.queue.jobs"


def send(connection, body="hello", routing_key="jobs", **options):
    connection.Producer().publish(body, routing_key=routing_key, **options)


class Receiver:
    def __init__(self, connection, *queues, **options):
        self.connection, self.messages = connection, []
        self.consumer = connection.Consumer(
            queues, connection.channel(), on_message=self.messages.append, **options
        )
        self.consumer.consume()

    def take(self, count=1):
        for _ in range(count):
            self.connection.drain_events(timeout=PATIENCE)
        return self.messages[-count:]


def test_a_message_keeps_its_bytes_headers_and_properties(connect):
    connection = connect()
    headers = {"at": datetime(2030, 1, 2, tzinfo=UTC), "text": "line\nbreak"}
    send(connection, b"\xff\n\0", headers=headers, correlation_id="7", odd=object(), priority=3)
    (message,) = Receiver(connection, JOBS).take()
    assert (message.body, message.headers) == (b"\xff\n\0", headers)
    assert (message.properties["correlation_id"], message.properties["priority"]) == ("7", 3)


def test_each_settlement_reaches_the_ledger(connect, ledger):
    connection = connect()
    for number in range(3):
        send(connection, number)
    receiver = Receiver(connection, JOBS)
    acked, rejected, requeued = receiver.take(3)
    acked.ack()
    rejected.reject()
    requeued.requeue()
    (again,) = receiver.take()
    assert (again.payload, again.delivery_info["redelivered"]) == (2, True)
    until(lambda: (ledger().completed, ledger().dead, ledger().inflight) == (1, 1, 1))


def test_an_acknowledgement_that_waits_for_others_is_sent_without_them(connect, ledger):
    connection = connect()
    for number in range(10):
        send(connection, number)
    for message in Receiver(connection, JOBS, prefetch_count=100).take(10)[:9]:
        message.ack()
    until(lambda: ledger().completed == 9)


def test_the_prefetch_changes_under_a_running_consumer(connect, ledger):
    connection = connect()
    for number in range(50):
        send(connection, number)
    receiver = Receiver(connection, JOBS, prefetch_count=4)
    held = receiver.take(4)
    assert ledger().inflight == 4

    receiver.consumer.qos(prefetch_count=2)
    for message in held:
        message.ack()
    receiver.take(2)
    assert (ledger().completed, ledger().inflight) == (4, 2)

    receiver.consumer.qos(prefetch_count=0)
    until(lambda: ledger().inflight == 46)


def test_a_cancelled_consumer_keeps_only_what_it_handed_out(connect, ledger, client, stream):
    connection = connect()
    for number in range(5):
        send(connection, number)
    receiver = Receiver(connection, JOBS)
    first, second = receiver.take(2)
    receiver.consumer.cancel()
    until(lambda: (ledger().ready, ledger().inflight) == (3, 2))

    first.ack()
    receiver.consumer.channel.close()
    assert (ledger().completed, ledger().ready, ledger().consumers) == (1, 4, 0)
    assert {job.attempts for job in client.peek(stream, "workers")} == {0}
    with pytest.raises(RecoverableConnectionError):
        second.ack()


def test_declaring_counts_and_deleting_removes(connect):
    connection = connect()
    queue = JOBS(connection.default_channel)
    with pytest.raises(ChannelError):
        queue.queue_declare(passive=True)
    send(connection)
    send(connection)
    assert tuple(queue.queue_declare(passive=True)) == ("jobs", 2, 0)
    with pytest.raises(ChannelError, match="not empty"):
        queue.delete(if_empty=True)

    receiver = Receiver(connection, JOBS, prefetch_count=1)
    receiver.take()
    assert tuple(queue.queue_declare()) == ("jobs", 1, 1)
    queue.delete()
    with pytest.raises(RecoverableConnectionError, match="deleted"):
        receiver.take()
    send(connection, "after")
    assert queue.get(no_ack=True).payload == "after"


def test_names_that_tenure_refuses_stay_apart(connect):
    connection = connect()
    names = ["a@b", "a b", "a_b", "é", "x" * 254, "x" * 255]
    for name in names:
        send(connection, name, routing_key=name)
    assert [Queue(name)(connection.default_channel).get().payload for name in names] == names


def test_the_names_of_streams_never_change():
    names = StreamNames("celery")
    assert names.queue("a@b") == "celery.queue.a_b:9b0da4cc96d4"
    assert names.replies("0" * 36) == "celery.replies.11"


@pytest.mark.parametrize(
    ("kind", "routing_key", "reached"),
    [
        ("direct", "a.b", ["a.b"]),
        ("topic", "a.b", ["a.b", "a.*", "a.#"]),
        ("topic", "a", ["a.#"]),
        ("topic", "a.b.c", ["a.#", "#.c"]),
        ("topic", "axb", []),
        ("fanout", "z", ["a.b", "a.*", "a.#", "#.c"]),
    ],
)
def test_a_sender_follows_the_bindings_of_others(connect, ledger, kind, routing_key, reached):
    keys = ["a.b", "a.*", "a.#", "#.c"]
    for key in keys:
        Queue(key, Exchange("x", kind), key)(connect().default_channel).declare()
    send(connect(timeout=29), exchange="x", routing_key=routing_key, headers=TASK)
    assert [key for key in keys if ledger(key).ready] == reached


def test_a_binding_is_stored_once_and_can_be_removed(connect, client, namespace, caplog):
    queue = Queue("jobs", Exchange("x"), "key")
    for timeout in (28, 29):
        queue(connect(timeout=timeout).default_channel).declare()
    assert len(list(client.replay(f"{namespace}.bindings"))) == 1

    connection = connect()
    queue(connection.default_channel).queue_unbind()
    send(connection, exchange="x", routing_key="key", headers=TASK)
    assert "dropped task 'add'" in caplog.text
    with pytest.raises(ChannelError, match="no queue is bound"):
        send(connection, exchange="x", routing_key="key", headers=TASK, mandatory=True)


def test_the_first_binding_for_a_key_is_followed_at_once(connect, ledger, monkeypatch):
    monkeypatch.setattr(_bindings, "_MAX_AGE_S", 3600)
    sender = connect(timeout=29)
    Queue("w.pidbox", Exchange("x", "topic"), "other", exclusive=True)(sender.channel()).declare()
    Queue("jobs", Exchange("x", "topic"), "key")(connect().default_channel).declare()
    send(sender, exchange="x", routing_key="key", headers=TASK)
    assert ledger().ready == 1


def test_bindings_come_back_after_their_stream_is_lost(connect, client, namespace, ledger):
    connection = connect()
    queue = Queue("jobs", Exchange("x"), "key")(connection.default_channel)
    queue.declare()
    client.delete_stream(f"{namespace}.bindings")
    queue.declare()
    send(connect(timeout=29), exchange="x", routing_key="key", headers=TASK)
    assert ledger().ready == 1


def test_temporary_queues_share_one_bounded_stream(connect, client, namespace):
    exchange = Exchange("control", "fanout")
    receivers = [
        Receiver(connect(), Queue(f"w{number}@host.pidbox", exchange, auto_delete=True))
        for number in range(3)
    ]
    send(connect(timeout=29), exchange="control")
    assert [each.take()[0].payload for each in receivers] == ["hello"] * 3
    streams = {
        each.name: each for each in client.streams() if each.name.startswith(f"{namespace}.")
    }
    assert set(streams) == {f"{namespace}.bindings", f"{namespace}.exchange.control"}
    assert streams[f"{namespace}.exchange.control"].max_bytes == 64 * 2**20


def test_a_temporary_queue_outlives_its_stream(connect, client, namespace):
    connection = connect()
    queue = Queue("w.pidbox", Exchange("control", "fanout"), exclusive=True)
    queue = queue(connection.default_channel)
    queue.declare()
    client.delete_stream(f"{namespace}.exchange.control")
    until(lambda: send(connection, exchange="control") or queue.get(no_ack=True))


def test_a_full_temporary_queue_drops_its_oldest(connect, monkeypatch, caplog):
    monkeypatch.setattr(_temporary_queues, "_MAX_BUFFER_BYTES", 2000)
    connection = connect()
    queue = Queue(str(uuid.uuid4()), auto_delete=True)(connection.default_channel)
    queue.declare()
    for number in range(30):
        send(connection, number, routing_key=queue.name)
    until(lambda: "drops its oldest" in caplog.text)
    assert queue.get(no_ack=True).payload > 0


def test_the_reply_queue_of_a_dropped_connection_is_not_kept(node, namespace, monkeypatch):
    """With `rpc://`, each thread that waits for a result has a connection, which nobody closes."""
    monkeypatch.setattr(_temporary_queues, "_MAX_IDLE_QUEUES", 1)
    url = f"tenure://{node.address}/{namespace}"
    queues = [Queue(str(uuid.uuid4()), auto_delete=True) for _ in range(3)]
    for queue in queues:
        Receiver(Connection(url, transport=TRANSPORT), queue, no_ack=True)
        gc.collect()
    with Connection(url, transport=TRANSPORT) as connection, pytest.raises(NotFound):
        queues[0](connection.default_channel).queue_declare(passive=True)


def test_workers_share_an_auto_delete_queue_with_an_ordinary_name(connect, ledger):
    queue = Queue("jobs", auto_delete=True)
    Receiver(connect(), queue)
    Receiver(connect(timeout=29), queue)
    send(connect(), headers=TASK)
    until(lambda: (ledger().consumers, ledger().inflight) == (2, 1))


def test_a_task_beyond_the_longest_delay_is_put_off_again(connect, client, stream, ledger):
    connection = connect()
    eta = datetime.now(UTC) + timedelta(days=1000)
    send(connection, headers=TASK | {"eta": eta.isoformat()})
    (job,) = client.peek(stream, "workers", state="delayed")
    assert client.reschedule(stream, "workers", job, 0)
    send(connection, "next")

    assert Receiver(connection, JOBS).take()[0].payload == "next"
    until(lambda: ledger().delayed)
    (job,) = client.peek(stream, "workers", state="delayed")
    assert (job.attempts, round((job.deadline - datetime.now(UTC)) / timedelta(days=1))) == (0, 365)


def test_a_countdown_does_not_depend_on_the_senders_clock(connect, client, stream, monkeypatch):
    class DayAhead:
        @staticmethod
        def time():
            return time.time() + 86_400

    monkeypatch.setattr(_timing, "time", DayAhead)
    eta = datetime.now(UTC) + timedelta(days=1, hours=1)
    send(connect(), headers=TASK | {"eta": eta.replace(tzinfo=None).isoformat()})
    (job,) = client.peek(stream, "workers", state="delayed")
    assert round((job.deadline - datetime.now(UTC)) / timedelta(hours=1)) == 1


def test_only_a_task_that_nobody_waits_for_expires_in_the_broker(connect, ledger):
    connection = connect()
    for headers in ({"ignore_result": True}, {"ignore_result": True, "group": "g"}, {}):
        send(connection, headers=TASK | headers, expiration=0)
    until(lambda: (ledger().expired, ledger().ready) == (1, 2))


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"\x80\x04K\x01.", "not a Celery message"),
        (b'{"version": 2}\n', "version 2"),
        (b'{"version": 1, "exchange": 5}\n', "exchange is missing or malformed"),
    ],
)
def test_a_foreign_record_is_a_dead_letter(connect, client, stream, payload, reason):
    connection = connect()
    receiver = Receiver(connection, JOBS)
    client.publish(stream, payload)
    send(connection)
    assert receiver.take()[0].payload == "hello"
    (letter,) = until(lambda: list(client.dead_letters(stream, "workers")))
    assert reason in letter.reason


def test_a_publish_that_kombu_repeats_is_stored_once(connect, node, ledger):
    relay = Relay(node.address)
    try:
        connection = connect(relay.address)
        send(connection, "first")
        relay.lose_replies()
        errors = []

        def on_error(error, interval):
            errors.append(error)
            until(lambda: ledger().published == 2)
            relay.cut()

        policy = {"errback": on_error, "max_retries": 20, "interval_start": 0}
        send(connection, "second", timeout=0.5, retry=True, retry_policy=policy)
        assert "may have taken effect" in str(errors[0])
        assert ledger().published == 2
        send(connection, "second")
        assert ledger().published == 3
    finally:
        relay.close()


FORKING = """
import os, sys, kombu
connection = kombu.Connection(sys.argv[1], transport="tenure.contrib.celery:Transport")
queue = connection.SimpleQueue("jobs")
queue.put("parent's")
message = queue.get(timeout=30)
if not os.fork():
    connection.Producer().publish("child's", routing_key="other")
    connection.close()
    sys.exit()
assert os.wait()[1] == 0
message.ack()
connection.close()
"""


def test_a_forked_child_publishes_and_leaves_its_parents_messages(node, namespace, ledger):
    url = f"tenure://{node.address}/{namespace}"
    subprocess.run([sys.executable, "-c", FORKING, url], check=True, timeout=2 * PATIENCE)
    assert (ledger().completed, ledger().ready, ledger("other").ready) == (1, 0, 1)


def test_a_full_queue_refuses_at_once(connect, client, stream):
    client.declare_stream(stream, max_bytes=4096)
    with pytest.raises(OperationalError, match="full"):
        for _ in range(100):
            send(connect(), "x" * 1000, retry=True)


def test_a_worker_applies_its_options_and_a_sender_does_not(connect, client, stream):
    def settings():
        (group,) = client.groups(stream)
        return group.lease, group.max_attempts

    send(connect())
    assert settings() == (30, 20)
    send(connect(max_attempts=7))
    assert settings() == (30, 20)
    Receiver(connect(lease=90, max_attempts=3), JOBS)
    assert settings() == (90, 3)


@pytest.mark.parametrize(
    ("queue", "named"),
    [
        (Queue("q", message_ttl=5), "x-message-ttl"),
        (Queue("q", max_length=5), "x-max-length"),
        (Queue("q", queue_arguments={"x-dead-letter-exchange": "d"}), "x-dead-letter-exchange"),
        (Queue("q", Exchange("x", "headers")), "headers"),
        (Queue("q", Exchange("x", arguments={"alternate-exchange": "y"})), "alternate-exchange"),
        (Queue("q", consumer_arguments={"x-priority": 1}), "x-priority"),
    ],
)
def test_what_cannot_be_honoured_is_refused(connect, queue, named):
    with pytest.raises(ChannelError, match=f"does not support .*{named}"):
        Receiver(connect(), queue)
