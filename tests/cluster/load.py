"""A light load from the real client, which checks at its end that every job ran exactly once."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import tenure
from tests.waiting import until

STREAM, GROUP = "jobs", "workers"
_PAUSE = 0.01


class Load:
    def __init__(self, client):
        self.client = client
        self.confirmed = []
        self._deliveries = []
        self._completed = []
        self._stopping = threading.Event()
        self._work = []

    def goes_on(self):
        """Wait until every shard has completed a job that was published after this call."""
        first, seen = len(self.confirmed) + 1, len(self._completed)
        wanted = set(self.client.declare_stream(STREAM).shard_ids)

        def has_gone_on():
            self._raise_failure()
            return {shard for number, shard in self._completed[seen:] if number >= first} == wanted

        until(has_gone_on)

    @contextlib.contextmanager
    def running(self, shards):
        self.client.declare_stream(STREAM, shards=shards)
        with ThreadPoolExecutor() as threads, self.client.consume(STREAM, GROUP) as messages:
            self._work = [threads.submit(self._publish), threads.submit(self._consume, messages)]
            try:
                self.goes_on()
                yield self
                self.goes_on()
            finally:
                self._stopping.set()
            self._work[0].result()
            until(lambda: self._raise_failure() or len(self._completed) >= len(self.confirmed))
        self._raise_failure()
        count = len(self.confirmed)
        assert sorted(self._deliveries) == [(number, 1) for number in range(count)]
        assert self.client.ledger(STREAM, GROUP) == tenure.Ledger(published=count, completed=count)
        stored = {(each.shard, each.offset): int(each.text) for each in self.client.replay(STREAM)}
        assert stored == {(each.shard, each.offset): n for n, each in enumerate(self.confirmed)}

    def _publish(self):
        while not self._stopping.wait(_PAUSE):
            number = str(len(self.confirmed))
            self.confirmed.append(self.client.publish(STREAM, number, key=number))

    def _consume(self, messages):
        for message in messages:
            self._deliveries.append((int(message.text), message.attempts))
            message.complete()
            self._completed.append((int(message.text), message.shard))

    def _raise_failure(self):
        for each in self._work:
            if each.done():
                each.result()


@contextlib.contextmanager
def under_load(address, shards=3):
    with tenure.Client(address) as client, Load(client).running(shards) as load:
        yield load
