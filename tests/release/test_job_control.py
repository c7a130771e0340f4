"""Control over jobs, where the node or the client is of the release that lacks it."""

from datetime import UTC, datetime, timedelta

import pytest

from tenure import Client, Ledger, Outgoing, Unsupported
from tests.waiting import until

NAMES = ("jobs", "workers")
LIMITS = {"max_inflight": 1, "rate": "1/s", "burst": 1, "max_per_key": 1, "fair": True}


def features(client, job):
    """A use of each, given a message that the client holds."""
    soon = datetime.now(UTC) + timedelta(minutes=1)
    for name, value in (LIMITS | {"keep_results": 60}).items():
        yield lambda given={name: value}: client.declare_group("jobs", "new", **given)
        yield lambda given={name: value}: client.update_group(*NAMES, **given)
    for control in ({"priority": 1}, {"expires": 60}, {"delay": soon}, {"unique": True}):
        yield lambda given=control: client.publish("jobs", b"", id="a", **given)
    yield lambda: client.publish_many("jobs", [Outgoing(b"", priority=1)])
    yield lambda: client.pause(*NAMES)
    yield lambda: client.resume(*NAMES)
    yield lambda: client.seek(*NAMES, "beginning")
    yield lambda: client.find(*NAMES, id="a")
    yield lambda: client.cancel(*NAMES, job)
    yield lambda: client.reschedule(*NAMES, job, 60)
    yield lambda: client.result(*NAMES, job)
    yield lambda: job.complete(result=b"")
    yield lambda: job.complete(publish={"next": [b""]})
    yield lambda: client.declare_schedule("often", "next", every=1)
    yield lambda: client.delete_schedule("often")


def test_the_releases_node_is_named_as_the_reason_for_each_missing_feature(make_cluster, old):
    nodes = make_cluster(1)
    nodes.launch_all(old)
    with Client(nodes.address) as client:
        client.publish("jobs", b"")
        [job] = client.poll(*NAMES)
        for use in features(client, job):
            with pytest.raises(Unsupported, match=r"node a runs version 0\.1\.0"):
                use()
        for look in (lambda: list(client.peek(*NAMES)), lambda: client.consumers(*NAMES)):
            with pytest.raises(Unsupported) as caught:
                look()
            assert "node a" in str(caught.value) or nodes.address in str(caught.value)
        job.complete()
        assert client.ledger(*NAMES) == Ledger(published=1, completed=1)
        assert [each.name for each in (*client.streams(), *client.groups("jobs"))] == [*NAMES]
        assert client.schedules() == []


def test_the_releases_client_works_records_with_priorities_and_expiries(make_cluster, old, new):
    nodes = make_cluster(1)
    nodes.launch_all(new)
    records = [
        Outgoing("low", key="a", priority=-5),
        Outgoing("expired", key="b", priority=9, expires=0.001),
        Outgoing("plain", key="c"),
        Outgoing("lasting", key="d", expires=3600, id="d", unique=True),
        Outgoing("high", key="e", priority=5),
    ]
    with Client(nodes.address) as client:
        client.declare_group(*NAMES, max_inflight=1, fair=True)
        client.publish_many("jobs", records)
        until(lambda: client.ledger(*NAMES).expired)
    seen = old.program("controlled.py", nodes.address, "4", "5")
    assert seen["consumed"] == [
        ["high", "e", 1],
        ["plain", "c", 1],
        ["lasting", "d", 1],
        ["low", "a", 1],
    ]
    assert seen["subscribed"] == [[each.payload, each.key] for each in records]
    assert (seen["left"], seen["groups"]) == (0, ["workers"])
    counts = {name: count for name, count in seen["ledger"].items() if count}
    assert counts == {"published": 5, "completed": 4, "discarded": 1}
