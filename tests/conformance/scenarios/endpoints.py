"""Reaching the cluster from whatever addresses a client is given."""

from tests.conformance.catalogue import scenario
from tests.conformance.driver import refused
from tests.conformance.stage import GROUP

_TIMEOUT_S = 8
"""Short, for the sake of the tests in which these scenarios must fail."""


def _use_every_shard(stage, client):
    keys = stage.keys_by_shard()
    records = client.subscribe(stage.stream, "new")
    for key in keys.values():
        client.publish(stage.stream, "job", key=key)
        client.settle(stage.lease_one(client), "complete")
    assert {each.shard for each in records.take(len(keys))} == set(keys)
    assert client.ledger(stage.stream, GROUP)["completed"] == len(keys)
    records.close()


@scenario("endpoints.follower")
def a_follower_is_enough_to_find_every_leader(stage):
    stage.declare(shards=3)
    endpoint = stage.endpoint_for(stage.nodes.addresses[stage.follower()])

    _use_every_shard(stage, stage.connect([endpoint], timeout_s=_TIMEOUT_S))


@scenario("endpoints.creation")
def any_node_is_enough_to_find_the_catalog(stage):
    catalog = stage.admin.status().catalog.leader
    address = next(at for name, at in stage.nodes.addresses.items() if name != catalog)
    client = stage.connect([stage.endpoint_for(address)])

    client.publish(stage.stream, "job")

    assert stage.lease_one(client).text == "job"


@scenario("endpoints.first-down")
def an_endpoint_that_refuses_is_passed_over(stage):
    """What was certainly never sent is safe to send elsewhere, even without an id."""
    stage.declare(shards=3)
    endpoints = [stage.dead_endpoint(), stage.endpoints()[0], stage.dead_endpoint()]

    client = stage.connect(endpoints, timeout_s=_TIMEOUT_S)

    client.publish(stage.stream, "first")
    client.settle(stage.lease_one(client), "fail")
    _use_every_shard(stage, client)


@scenario("endpoints.all-down")
def with_nothing_to_reach_a_call_ends_at_its_deadline_or_when_cancelled(stage):
    endpoint = stage.dead_endpoint()
    client = stage.connect([endpoint], timeout_s=600)

    with refused("Unavailable"):  # A read goes first, while a runtime may still be warming up.
        client.ledger(stage.stream, GROUP, timeout_ms=200)
    with refused("Unavailable") as error:
        client.publish(stage.stream, "job", timeout_ms=1000)
    with refused("Unavailable"):
        client.poll(stage.stream, GROUP, timeout_ms=200)
    client.cancel(endless := client.start_publish(stage.stream, "job"))

    assert endpoint in error.value.message
    assert endless.kind() == "Cancelled"


@scenario("endpoints.misadvertised", deployment="misadvertised")
def a_leader_is_found_though_redirects_lead_nowhere(stage):
    stage.declare(shards=3)

    _use_every_shard(stage, stage.client)
