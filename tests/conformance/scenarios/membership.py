"""The cluster gains a shard, or changes its nodes, under a client that has connected."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.conformance import catalogue
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import until

scenario = partial(catalogue.scenario, deployment="single")


def _connect(stage):
    return stage.connect([stage.endpoint_for(stage.nodes.addresses["a"])])


@scenario("membership.new-shard")
def a_shard_that_was_added_is_used(stage):
    client = _connect(stage)
    client.publish("older", "job")

    stage.admin.update_cluster(shards=2)
    until(lambda: len(stage.admin.status().shards) == 2)
    stage.declare(shards=2)

    messages = client.consume(stage.stream, GROUP)
    records = client.subscribe(stage.stream, "beginning")
    keys = stage.keys_by_shard()
    assert [client.publish(stage.stream, "job", key=keys[each]).shard for each in (0, 1)] == [0, 1]
    assert {each.shard for each in records.take(2)} == {0, 1}
    assert client.complete_many(messages.take(2)) == []
    assert client.ledger(stage.stream, GROUP)["completed"] == 2


@scenario("membership.nodes-replaced")
def work_goes_on_while_every_node_is_replaced(stage):
    stage.declare("held", lease=LONG_MS / 1000)
    client = _connect(stage)
    messages = client.consume(stage.stream, GROUP)
    records = client.subscribe(stage.stream, "new")
    held, texts = messages.next(), []

    def run_a_job():
        texts.append(text := str(len(texts)))
        client.publish(stage.stream, text, id=text)
        message = messages.next()
        assert (message.text, message.attempts, records.next().text) == (text, 1, text)
        client.settle(message, "complete")

    stage.deployment.add_node("b")
    removing = stage.enter_context(ThreadPoolExecutor(1)).submit(stage.deployment.remove_node, "a")
    while not removing.done():
        run_a_job()
    removing.result()
    run_a_job()
    stage.nodes.kill("a")
    run_a_job()

    client.settle(held, "complete")
    ledger = client.ledger(stage.stream, GROUP)
    assert ledger["published"] == ledger["completed"] == 1 + len(texts)
