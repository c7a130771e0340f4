"""The scenarios that take all the clients at once."""

import contextlib
import itertools

from tests.conformance import languages
from tests.conformance.stage import GROUP
from tests.relay import Relay
from tests.waiting import until

PAYLOAD = bytes(range(256))
KEY = "Zoë \N{PACKAGE}"


def test_a_job_passes_through_all_five(new_stage):
    with contextlib.ExitStack() as running:
        stages = [running.enter_context(new_stage(name)) for name in languages.NAMES]
        for stage in stages:
            stage.declare(shards=3)
        ring = [*stages, stages[0]]
        message = None
        payload, key, headers = PAYLOAD, KEY, {}
        for sender, receiver in itertools.pairwise(ring):
            headers = {**headers, sender.language.name: KEY}
            sender.client.publish(receiver.stream, payload, key=key, id="job", headers=headers)
            if message:
                sender.client.settle(message, "complete")
            message = receiver.client.consume(receiver.stream, GROUP).next()
            payload, key, headers = message.payload, message.key, message.headers
        stages[0].client.settle(message, "complete")

        assert (payload, key, headers) == (PAYLOAD, KEY, dict.fromkeys(languages.NAMES, KEY))
        assert [stage.ledger().completed for stage in stages] == [1] * len(stages)


def test_idle_clients_follow_though_every_node_is_replaced(new_stage, single):
    """Each client, or its gateway, is given a relay, which shows when it has had the news."""

    def connect(stage):
        heard = []
        relay = Relay(old, new_gate=lambda: lambda data, inbound: heard.append(data))
        stage.callback(relay.close)
        client = stage.connect([stage.endpoint_for(relay.address)])
        client.publish(stage.stream, "before")
        return client, heard

    old = single.nodes.addresses["a"]
    with contextlib.ExitStack() as running:
        stages = [running.enter_context(new_stage(name, "single")) for name in languages.NAMES]
        clients, overheard = zip(*map(connect, stages), strict=True)

        single.add_node("b")
        new = single.nodes.addresses["b"].encode()
        until(lambda: all(new in b"".join(heard) for heard in overheard))
        single.remove_node("a")
        single.nodes.kill("a")

        for stage, client in zip(stages, clients, strict=True):
            client.publish(stage.stream, "after")
            assert stage.stored() == [b"before", b"after"]
