"""A cluster that is held to rules 1 says so, and goes on with what it can do."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import pytest

import tenure
from tenure import Ledger, Outgoing

WHY = "needs rules 2.*node a runs with --hold-rules 1"
CONTROLS = [{"priority": 1}, {"expires": 60}, {"unique": True}, {"delay": datetime.now(UTC)}]
SETTINGS = {"max_inflight": 1, "rate": "1/s", "max_per_key": 1, "fair": True, "keep_results": 1}


@pytest.fixture
def server(start_server):
    return start_server(node="a", hold_rules=1)


def test_each_feature_is_unsupported_and_names_the_node(client):
    receipt = client.publish("s", "x")
    with client.consume("s", "g") as messages:
        message = next(messages)
        for call in [
            *(partial(client.publish, "s", "x", id="i", **each) for each in CONTROLS),
            partial(client.publish_many, "s", [Outgoing("x", priority=1)] * 100),
            *(partial(client.declare_group, "s", "h", **{n: v}) for n, v in SETTINGS.items()),
            *(partial(client.update_group, "s", "g", **{n: v}) for n, v in SETTINGS.items()),
            partial(client.pause, "s", "g"),
            partial(client.seek, "s", "g", "new"),
            partial(client.find, "s", "g", id="i"),
            partial(client.cancel, "s", "g", receipt),
            partial(client.reschedule, "s", "g", receipt, 5),
            partial(client.result, "s", "g", receipt),
            partial(client.declare_schedule, "n", "s", every=60),
            partial(client.delete_schedule, "n"),
            partial(client.add_node, "b", "127.0.0.1:1"),
            partial(client.update_node, "a", zone="z"),
            partial(client.remove_node, "a"),
            partial(client.update_cluster, shards=9),
            client.cancel_moves,
            partial(message.complete, result="r"),
            partial(message.complete, publish={"s": ["x"]}),
        ]:
            with pytest.raises(tenure.Unsupported, match=WHY):
                call()
        message.complete()
    assert client.ledgers() == {("s", "g"): Ledger(published=1, completed=1)}


def test_looking_needs_no_new_rules_and_no_traceback_is_kept(client):
    client.publish_many("s", [Outgoing("x", key="k"), "waiting"])
    try:
        raise ValueError("bad")
    except ValueError as error:
        client.poll("s", "g")[0].fail(error)
    assert [job.text for job in client.peek("s", "g")] == ["waiting"]
    assert [each.traceback for each in client.dead_letters("s", "g", key="k")] == [None]
    assert [each.reason for each in client.dead_summary("s", "g")] == ["bad"]
    assert client.streams(with_sizes=True)[0].size_bytes > 0
    assert client.consumers("s", "g") == client.schedules() == []


async def test_plain_publishes_beside_unsupported_ones_are_stored_in_order(server):
    async with tenure.AsyncClient(server.address) as client:
        for _ in range(2):  # Without a route, and with one.
            calls = [client.publish("s", str(n), priority=n % 2) for n in range(20)]
            answers = await asyncio.gather(*calls, return_exceptions=True)
            assert {type(each) for each in answers[1::2]} == {tenure.Unsupported}
        assert [int(each.text) async for each in client.replay("s")] == [*range(0, 20, 2)] * 2
