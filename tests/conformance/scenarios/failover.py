"""Nodes and gateways die or freeze while a client publishes, consumes and subscribes."""

from tests.conformance.catalogue import scenario
from tests.conformance.driver import refused
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import until

_EACH = 100
"""How many jobs are published before a fault, how many into it, and how many after it."""


def _work_through(stage, client, fault, *, with_ids=False):
    """Check that each job is confirmed, stored, read and completed once. Return the messages."""
    texts = [str(number) for number in range(3 * _EACH)]
    messages = client.consume(stage.stream, GROUP, prefetch=len(texts))
    records = client.subscribe(stage.stream, "beginning")

    def publish(part):
        return [
            client.start_publish(stage.stream, text, **{"id": text} if with_ids else {})
            for text in texts[part * _EACH : (part + 1) * _EACH]
        ]

    calls = publish(0)
    held = messages.take(_EACH)
    calls += publish(1)
    calls += [client.start_settle(each, "complete") for each in held[: _EACH // 2]]
    fault()
    calls += publish(2)
    calls += [client.start_settle(each, "complete") for each in held[_EACH // 2 :]]
    later = messages.take(2 * _EACH)

    assert client.complete_many(later) == []
    assert {call.kind() for call in calls} == {"ok"}
    assert sorted(each.text for each in held + later) == sorted(texts)
    assert sorted(each.text for each in records.take(len(texts))) == sorted(texts)
    ledger = client.ledger(stage.stream, GROUP)
    assert ledger["published"] == ledger["completed"] == len(texts)
    return held + later


def _lose_leader(stage, lose):
    stage.declare(shards=3, lease=LONG_MS / 1000)
    leader = stage.leader()

    messages = _work_through(stage, stage.client, lambda: lose(leader))

    assert {each.attempts for each in messages} == {1}


@scenario("failover.leader-killed")
def the_death_of_a_leader_costs_nothing(stage):
    _lose_leader(stage, stage.nodes.kill)


@scenario("failover.leader-frozen")
def a_leader_that_hangs_is_left(stage):
    _lose_leader(stage, stage.nodes.pause)


def _lose_endpoint(stage, lose):
    """An HTTP client is given two gateways. A gRPC client is given one node, and learns the rest.

    What a lost gateway had leased returns when the lease ends, so that is short.
    """
    stage.declare(shards=3, lease=10 if stage.language.over_http else LONG_MS / 1000)
    endpoints = stage.endpoints()[: 2 if stage.language.over_http else 1]
    _work_through(stage, stage.connect(endpoints), lambda: lose(endpoints[0]), with_ids=True)


@scenario("failover.gateway-killed")
def the_death_of_the_first_endpoint_loses_nothing(stage):
    _lose_endpoint(stage, stage.kill)


@scenario("failover.gateway-frozen")
def an_endpoint_that_hangs_is_left(stage):
    stage.declare()
    first = stage.serving_endpoint()
    client = stage.connect([first, *(each for each in stage.endpoints() if each != first)])
    client.publish(stage.stream, "before")

    stage.freeze(first)

    client.publish(stage.stream, "after", id="after")
    assert stage.stored() == [b"before", b"after"]


@scenario("failover.majority-lost")
def without_a_majority_calls_fail_truthfully_and_consumers_wait(stage):
    stage.declare("held", lease=LONG_MS / 1000)
    client, survivor = stage.client, stage.leader()
    messages = client.consume(stage.stream, GROUP)
    records = client.subscribe(stage.stream, "new")
    held, waiting = messages.next(), messages.start_next()
    for name in set(stage.nodes.names) - {survivor}:
        stage.nodes.kill(name)

    doubtful = client.start_publish(stage.stream, "doubtful", timeout_ms=1500).kind()
    until(lambda: not stage.admin.status().shards[held.shard].leader)
    with refused("Unavailable"):
        client.publish(stage.stream, "refused", timeout_ms=3000)
    client.cancel(cancelled := client.start_publish(stage.stream, "cancelled"))
    assert cancelled.kind() == "Cancelled"
    patient = client.start_publish(stage.stream, "patient")
    assert not waiting.done()
    stage.deployment.heal()

    patient.wait()
    client.settle(held, "complete")
    stored = stage.stored()
    assert doubtful in ("Unavailable", "OutcomeUnknown")
    assert stored.count(b"doubtful") <= (doubtful == "OutcomeUnknown")
    assert (stored.count(b"refused"), stored.count(b"patient")) == (0, 1)
    assert waiting.wait().payload == records.next().payload == stored[1]
