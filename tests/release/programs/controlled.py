"""Work and read a stream whose records have controls, as a program from before them would."""

import dataclasses
import json
import sys
from itertools import islice

import tenure

STREAM, GROUP = "jobs", "workers"


def main(address, live, stored):
    with tenure.Client(address) as client:
        consumed = []
        with client.consume(STREAM, GROUP) as messages:
            for message in islice(messages, int(live)):
                consumed.append([message.text, message.key, message.attempts])
                message.complete()
        with client.subscribe(STREAM, start="beginning") as records:
            subscribed = [[each.text, each.key] for each in islice(records, int(stored))]
        seen = {
            "consumed": consumed,
            "subscribed": subscribed,
            "left": len(client.poll(STREAM, GROUP)),
            "groups": [group.name for group in client.groups(STREAM)],
            "ledger": dataclasses.asdict(client.ledger(STREAM, GROUP)),
        }
    print(json.dumps(seen, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
