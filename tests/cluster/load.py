"""A steady load from the real client, which checks at its end that every job ran exactly once."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import tenure
from tests.waiting import until

STREAM, GROUP = "jobs", "workers"
_PAUSE_S = 0.01
_MAX_BACKLOG = 200
"""On a busy machine the consumer is the slower, and the end waits for it."""


class SteadyLoad:
    """One thread publishes the numbers from 0 on, `batch` at a time, and another completes them."""

    def __init__(self, client, stream=STREAM, batch=1):
        self.client = client
        self.confirmed = []
        """The receipt of each number."""
        self.completed = []
        """The messages whose completion has been confirmed."""
        self._stream, self._batch = stream, batch
        self._deliveries = []
        self._stopping = threading.Event()
        self._work = []

    def goes_on(self):
        """Wait until every shard has completed a job that was published after this call."""
        first, seen = len(self.confirmed) + self._batch, len(self.completed)
        wanted = set(self.client.declare_stream(self._stream).shard_ids)

        def has_gone_on():
            self._raise_failure()
            return {job.shard for job in self.completed[seen:] if int(job.text) >= first} == wanted

        until(has_gone_on)

    @contextlib.contextmanager
    def running(self, shards):
        self.client.declare_stream(self._stream, shards=shards)
        with ThreadPoolExecutor() as threads, self.client.consume(self._stream, GROUP) as messages:
            publishing = threads.submit(self._publish)
            self._work = [publishing, threads.submit(self._consume, messages)]
            try:
                self.goes_on()
                yield self
                self.goes_on()
            finally:
                self._stopping.set()
            publishing.result()
            until(lambda: self._raise_failure() or len(self.completed) >= len(self.confirmed))
        self._raise_failure()
        count = len(self.confirmed)
        assert sorted(self._deliveries) == [(number, 1) for number in range(count)]
        assert self.client.ledger(self._stream, GROUP) == tenure.Ledger(
            published=count, completed=count
        )
        stored = {
            (each.shard, each.offset): int(each.text) for each in self.client.replay(self._stream)
        }
        assert stored == {(each.shard, each.offset): n for n, each in enumerate(self.confirmed)}

    def _publish(self):
        while not self._stopping.wait(_PAUSE_S):
            first = len(self.confirmed)
            if first - len(self.completed) > _MAX_BACKLOG:
                continue
            numbers = map(str, range(first, first + self._batch))
            records = [tenure.Outgoing(number, key=number) for number in numbers]
            self.confirmed += self.client.publish_many(self._stream, records)

    def _consume(self, messages):
        for message in messages:
            self._deliveries.append((int(message.text), message.attempts))
            message.complete()
            self.completed.append(message)

    def _raise_failure(self):
        for each in self._work:
            if each.done():
                each.result()


@contextlib.contextmanager
def under_load(address, shards=3, *, stream=STREAM, batch=1):
    with (
        tenure.Client(address) as client,
        SteadyLoad(client, stream, batch).running(shards) as load,
    ):
        yield load
