import pickle

import pytest

import tenure
from tenure import Outgoing
from tests.client.jobs.leasing import lease_all
from tests.waiting import PATIENCE

MIB = 2**20
DAY = 86_400


def test_a_result_is_what_the_job_was_completed_with(client, stream):
    given = [b"\x00\xff", "é", b"", None, bytearray(b"x" * MIB)]
    receipts = client.publish_many(stream, ["x"] * len(given))
    messages = lease_all(client, stream)
    for message, result in zip(messages, given, strict=True):
        message.complete(result=result)
    expected = [b"\x00\xff", "é".encode(), b"", None, b"x" * MIB]
    assert [client.result(stream, "g", each) for each in receipts] == expected
    with pytest.raises(tenure.LeaseLost):
        messages[0].complete(result="again")
    assert client.result(stream, "g", messages[0]) == expected[0]


def test_a_bad_result_leaves_the_message_leased(client, stream):
    receipt = client.publish(stream, "x")
    (message,) = client.poll(stream, "g")
    with pytest.raises(tenure.TooLarge, match="the result"):
        message.complete(result=b"x" * (MIB + 1))
    with pytest.raises(TypeError, match="the result"):
        message.complete(result={"a": 1})
    message.complete(result="fine")
    assert client.result(stream, "g", receipt) == b"fine"


def test_every_other_ending_is_a_failure_with_its_reason(server, client, stream):
    discarded, dead = client.publish_many(stream, ["x", "x"])
    for message in lease_all(client, stream):
        message.fail("no such shop")
    client.discard_dead(stream, "g", list(client.dead_letters(stream, "g"))[:1])
    cancelled, expired, purged = client.publish_many(stream, ["x", Outgoing("x", expires=5), "x"])
    client.cancel(stream, "g", cancelled)
    server.advance(6)
    client.purge(stream, "g")
    for reason, receipt in {
        "no such shop": dead,
        "discarded": discarded,
        "cancelled": cancelled,
        "expired": expired,
        "purged": purged,
    }.items():
        with pytest.raises(tenure.JobFailed, match=reason) as raised:
            client.result(stream, "g", receipt, wait=PATIENCE)
        assert pickle.loads(pickle.dumps(raised.value)).reason == reason
    client.redrive_dead(stream, "g", all=True)
    client.poll(stream, "g")[0].complete(result="at last")
    assert client.result(stream, "g", dead) == b"at last"


def test_a_job_that_has_not_ended_is_not_finished(client, stream):
    receipts = client.publish_many(stream, ["inflight", "ready", Outgoing("delayed", delay=60)])
    client.poll(stream, "g")
    for receipt, wait in zip(receipts, (0, 0.05, -1), strict=True):
        with pytest.raises(tenure.NotFinished):
            client.result(stream, "g", receipt, wait)
    with pytest.raises(tenure.NotFound):
        client.result(stream, "g", receipts[0]._replace(offset=99))


def test_waiting_ends_with_the_job_or_its_group(client, stream, meanwhile):
    receipts = client.publish_many(stream, ["x"] * 4)
    client.declare_group(stream, "g")
    waits = [meanwhile(client.result, stream, "g", each, float("inf")) for each in receipts]
    first, second = client.poll(stream, "g", limit=2)
    first.complete(result="done")
    assert waits[0].result(PATIENCE) == b"done"
    second.fail("bad")
    assert waits[1].exception(PATIENCE).reason == "bad"
    client.cancel(stream, "g", receipts[2])
    assert waits[2].exception(PATIENCE).reason == "cancelled"
    client.delete_group(stream, "g")
    assert isinstance(waits[3].exception(PATIENCE), tenure.NotFound)


@pytest.mark.parametrize(("keep_results", "kept_s"), [(None, DAY), (640, 640)])
def test_endings_are_kept_for_keep_results(server, client, stream, keep_results, kept_s):
    assert client.declare_group(stream, "g", keep_results=keep_results).keep_results == kept_s
    receipts = client.publish_many(stream, ["x"] * 3)
    client.cancel(stream, "g", receipts[2])
    with_result, plain = lease_all(client, stream)
    with_result.complete(result="r")
    plain.complete()
    server.advance(kept_s - 61)
    assert [client.result(stream, "g", each) for each in receipts[:2]] == [b"r", None]
    server.advance(62)
    for receipt in receipts:
        with pytest.raises(tenure.NotFound):
            client.result(stream, "g", receipt)


def test_a_group_can_keep_nothing(client, stream):
    client.declare_group(stream, "g", keep_results=0)
    receipt = client.publish(stream, "x")
    client.poll(stream, "g")[0].complete(result="r")
    with pytest.raises(tenure.NotFound):
        client.result(stream, "g", receipt)
