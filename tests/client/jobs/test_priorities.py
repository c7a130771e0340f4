import pytest

import tenure
from tenure import Outgoing
from tests.client.jobs.leasing import texts, work_off

MIXED = [("a", 0), ("b", 100), ("c", -100), ("d", 7), ("e", 100), ("f", 0)]
BY_PRIORITY = list("bedafc")


def publish_mixed(client, stream):
    client.publish_many(stream, [Outgoing(text, priority=priority) for text, priority in MIXED])


def test_a_higher_priority_is_leased_first_and_equals_by_offset(client, stream):
    for text, priority in MIXED:
        client.publish(stream, text, priority=priority)
    assert work_off(client, stream) == BY_PRIORITY


def test_one_poll_and_a_consumer_give_their_messages_by_priority(client, stream):
    publish_mixed(client, stream)
    assert texts(client.poll(stream, "g", limit=10)) == BY_PRIORITY
    with client.consume(stream, "other") as messages:
        assert [next(messages).text for _ in MIXED] == BY_PRIORITY


def test_an_urgent_job_overtakes_a_plain_backlog(client, stream):
    client.publish_many(stream, [b"plain"] * 10_000)
    client.poll(stream, "g")
    client.publish(stream, "urgent", priority=1)
    assert texts(client.poll(stream, "g", limit=2)) == ["urgent", "plain"]


def test_a_retry_a_delay_and_a_redrive_keep_the_priority(server, client, stream):
    client.publish_many(stream, ["plain", Outgoing("urgent", priority=5)])

    def next_is_urgent():
        (message,) = client.poll(stream, "g")
        assert (message.text, message.priority) == ("urgent", 5)
        return message

    next_is_urgent().retry()
    next_is_urgent().retry_after(10)
    server.advance(10)
    next_is_urgent()
    server.advance(30)
    next_is_urgent().fail()
    assert client.redrive_dead(stream, "g", all=True) == 1
    assert next_is_urgent().attempts == 1


def test_a_priority_never_reorders_one_key_of_an_ordered_group(client, stream):
    client.declare_group(stream, "g", ordered=True)
    given = [("a1", 0), ("a2", 9), ("b1", 5), ("b2", -1), ("c1", 0)]
    client.publish_many(stream, [Outgoing(t, key=t[0], priority=level) for t, level in given])
    assert work_off(client, stream) == ["b1", "a1", "a2", "c1", "b2"]


def test_readers_see_the_priority_and_go_by_offset(client, stream):
    publish_mixed(client, stream)
    plain = client.publish(stream, "plain")
    expected = [*MIXED, ("plain", 0)]
    assert [(each.text, each.priority) for each in client.replay(stream)] == expected
    with client.subscribe(stream, start="beginning") as records:
        assert [next(records).priority for _ in expected] == [level for _, level in expected]
    assert client.read(stream, plain.shard, 2).priority == -100


@pytest.mark.parametrize(
    ("priority", "error"),
    [
        (101, tenure.InvalidArgument),
        (-101, tenure.InvalidArgument),
        ("high", TypeError),
        (1.5, TypeError),
        (True, TypeError),
        (None, TypeError),
    ],
)
def test_a_bad_priority_is_refused_by_name(client, stream, priority, error):
    with pytest.raises(error, match="priority"):
        client.publish(stream, "x", priority=priority)
