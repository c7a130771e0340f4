"""The part of a fixture that uses control over jobs, which came with version 2."""

import pytest

from tenure import JobFailed, Outgoing, Receipt
from tests.waiting import until

YEAR_S = 360 * 24 * 3600


def fill(node, client):
    """Return the facts for `check`."""
    client.declare_stream("tenants", dedupe_window=0)
    client.declare_group("tenants", "w", fair=True, rate="1/h", burst=9, keep_results=YEAR_S)
    receipts = client.publish_many(
        "tenants",
        [
            Outgoing(f"{key}{at}", key=key, id=f"{key}{at}", expires=YEAR_S)
            for key in "ab"
            for at in range(4)
        ],
    )
    client.publish("tenants", "urgent", key="c", priority=5)
    client.cancel("tenants", "w", receipts[7])
    # A stream that is full on another shard, so that a hand-on has to stay in the outbox.
    client.declare_stream("full", shards=len(client.status().shards), max_bytes=3000)
    client.declare_group("full", "w")
    keys = [str(number) for number in range(8)]
    urgent, first, second = client.poll("tenants", "w", limit=3)
    urgent.release()
    first.complete(result="kept")
    [source] = client.declare_stream("tenants").shard_ids
    key = next(key for key in keys if client.publish("full", "probe", key=key).shard != source)
    client.purge("full", "w")
    client.publish("full", bytes(900), key=key)
    second.complete(publish={"full": [Outgoing(b"handed on".ljust(500), key=key)]})
    client.pause("tenants", "w")
    client.declare_schedule("yearly", "reports", every=YEAR_S, payload="report")
    node.advance(0)
    return {"with_result": receipts[0], "cancelled": receipts[7]}


def check(server, client, facts):
    assert client.result("tenants", "w", Receipt(*facts["with_result"])) == b"kept"
    with pytest.raises(JobFailed, match="cancelled"):
        client.result("tenants", "w", Receipt(*facts["cancelled"]))
    assert client.publish("tenants", "again", key="a", id="a3", unique=True).duplicate
    assert client.poll("tenants", "w") == []
    client.resume("tenants", "w")
    jobs = client.poll("tenants", "w", limit=9)
    assert [job.text for job in jobs] == ["urgent", "a1", "b1", "a2", "b2", "a3"]
    assert [(each.name, each.payload) for each in client.schedules()] == [("yearly", b"report")]
    assert client.purge("full", "w") == 1
    until(lambda: client.ledger("full", "w").ready)
    server.advance(0)
    assert [job.text.strip() for job in client.poll("full", "w", limit=9)] == ["handed on"]
