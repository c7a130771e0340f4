"""No GET changes anything, since links, prefetching and retries all take one for safe."""

from tests.web.api.routes import ROUTES

READS = [route for route in ROUTES if route.method == "GET"]


def snapshot(client):
    streams = client.streams(with_sizes=True)
    groups = [client.groups(each.name) for each in streams]
    return [(each, each.offsets) for each in streams], groups, client.ledgers(), client.schedules()


def test_no_get_creates_or_changes_anything(http, client):
    shards = {name: client.publish(name, b"", id="an id").shard for name in ("bare", "grouped")}
    client.declare_group("grouped", "workers")
    client.declare_schedule("grouped", "grouped", cron="0 0 29 2 *")
    before = snapshot(client)

    statuses = {
        stream: {route.request(http, stream, shards.get(stream, 0)).status_code for route in READS}
        for stream in ("missing", "bare", "grouped")
    }

    assert statuses == {"missing": {200, 404}, "bare": {200, 404}, "grouped": {200}}
    assert snapshot(client) == before
