"""What a leader that is stopped tells those whose writes it had accepted."""

from tenure_proto.v1 import broker_pb2
from tenure_proto.v1.commands_pb2 import Write
from tests.cluster.vitals import running, wait_for_first_choice
from tests.cluster.wire import RawLink, Refusal, append, at_leader, refusal
from tests.waiting import PATIENCE


def test_a_write_that_was_never_proposed_is_redirected(tmp_path, connect):
    with running(tmp_path, options=["--shards=1"]) as cluster:
        wait_for_first_choice(cluster)
        at_leader(cluster, lambda wire: wire.declare_stream("jobs"))
        wire = connect(cluster.addresses["a"])
        wire.await_name("jobs")
        proposing, queueing = RawLink(wire, 0), RawLink(wire, 0)

        def send_and_wait(link, sequence, payload):
            link.send(
                writes=[Write(sequence=sequence, commands=[append("jobs", payload)])], ping=True
            )
            link.receive()

        # With no follower to answer, the first entry stays in flight and the rest wait behind it.
        cluster.pause("b")
        cluster.pause("c")
        send_and_wait(proposing, 1, b"proposed")
        wire.status()
        request = broker_pb2.PublishRequest(stream="jobs", records=[{"payload": b"queued"}])
        calls = [wire.broker.Publish.future(request, timeout=PATIENCE) for _ in range(5)]
        send_and_wait(proposing, 2, b"queued")
        send_and_wait(queueing, 1, b"queued")
        wire.status()
        assert cluster.stop("a") == 0

        assert {Refusal(call.exception()).reason for call in calls} == {"NO_LEADER"}
        assert refusal(queueing.receive).reason == "NO_LEADER"
        assert refusal(proposing.receive).reason == "OUTCOME_UNKNOWN"
        cluster.resume("b")
        cluster.resume("c")
        _, [receipt] = at_leader(cluster, lambda wire: wire.publish("jobs", b"later"))
        assert receipt.offset <= 1
