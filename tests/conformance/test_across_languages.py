"""The one scenario that takes all the clients at once."""

import contextlib
import itertools

from tests.conformance import languages
from tests.conformance.stage import GROUP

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
