"""One shard has no leader, while the others serve."""

from functools import partial

from tests.conformance import catalogue
from tests.conformance.driver import record, refused
from tests.conformance.scenarios.consuming import LEASE, wait_until_renewed
from tests.conformance.stage import GROUP, LONG_MS

scenario = partial(catalogue.scenario, deployment="unreplicated")


def _two_shards(stage):
    """Return a key of a shard that stays, a key of one to lose, and the node to kill for that."""
    status, keys = stage.admin.status(), stage.keys_by_shard()
    homes = {shard: status.shards[shard].replicas[0] for shard in keys}
    doomed = next(shard for shard, node in homes.items() if node != status.catalog.leader)
    healthy = next(shard for shard, node in homes.items() if node != homes[doomed])
    return keys[healthy], keys[doomed], homes[doomed]


@scenario("outage.other-shards")
def other_shards_are_still_renewed_and_settled(stage):
    stage.declare(shards=3, lease=LEASE)
    healthy, doomed, node = _two_shards(stage)
    for key in (healthy, doomed):
        stage.admin.publish(stage.stream, key, key=key)
    held = {each.key: each for each in stage.client.consume(stage.stream, GROUP).take(2)}

    stage.nodes.kill(node)
    stuck = stage.client.start_settle(held[doomed], "extend", duration_ms=LONG_MS)
    wait_until_renewed(stage, [held[healthy]], LEASE)

    stage.client.settle(held[healthy], "complete")
    assert not stuck.done()
    stage.deployment.heal()
    assert stuck.kind() in ("ok", "LeaseLost")


@scenario("outage.partly-stored")
def a_publish_that_is_stored_in_part_is_not_called_unavailable(stage):
    stage.declare(shards=3)
    healthy, doomed, node = _two_shards(stage)
    client = stage.connect(timeout_s=3)
    client.publish(stage.stream, "first", key=healthy)
    stage.nodes.kill(node)

    with refused("OutcomeUnknown") as raised:
        client.publish_many(stage.stream, [record("a", key=healthy), record("b", key=doomed)])

    stored, failed = raised.value.results
    assert stage.admin.read(stage.stream, stored.shard, stored.offset).text == "a"
    assert failed in ("Unavailable", "OutcomeUnknown")
