"""One load on one cluster, from a producer's process to a consumer's."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.sharedctypes import RawValue
from typing import Self

from tests.bench import roles
from tests.bench.child import Child
from tests.bench.load import Load, TrialError
from tests.bench.meter import Meter
from tests.bench.payloads import Progress, Received
from tests.bench.results import Conditions
from tests.bench.systems.contract import Cluster

PATIENCE_S = 20.0
"""How long a trial may stand still before it is given up."""

_POLL_S = 0.02


@dataclass(frozen=True)
class Outcome:
    seconds: float
    """From the first publish until the queue was empty."""
    produced: roles.Produced
    received: Received
    conditions: Conditions


class Trial:
    """Entering makes a queue, connects both clients, and starts the clock and the producer."""

    def __init__(self, cluster: Cluster, load: Load) -> None:
        self._cluster = cluster
        self.driver = cluster.new_queue(load)
        self.progress = RawValue(Progress)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as children:
            shared = self.driver, self.progress
            self._producer = children.enter_context(Child("producer", roles.produce, *shared))
            self._consumer = children.enter_context(Child("consumer", roles.consume, *shared))
            self._consumer.news()
            self._consumer.cue()
            self._consumer.news()
            self._producer.news()
            self.warm_ups = self.progress.sent
            self.meter = Meter(self._cluster, self._producer, self._consumer)
            self._producer.cue()
            self._children = children.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._children.close()

    def run_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._producer.check()
            self._consumer.check()
            time.sleep(_POLL_S)

    def run_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() >= end)

    def finish(self, *, metered: bool = True) -> Outcome:
        """Stop publishing, wait for the rest, and check that all was delivered and acknowledged.

        After a fault there is no metering, since a node is gone.
        """
        self.progress.stop = True
        produced = self._await_producer()
        conditions = self.meter.read() if metered else Conditions(self.meter.elapsed_s())
        self._consumer.cue()
        received = self._consumer.news()
        received.check(self.progress.sent)
        if produced is None:
            raise TrialError("everything arrived, but not all was confirmed and acknowledged")
        if left := self._cluster.unfinished(self.driver):
            raise TrialError(f"{left:,} messages were never acknowledged")
        return Outcome(produced.emptied_at - self.meter.started_at, produced, received, conditions)

    def _await_producer(self) -> roles.Produced | None:
        arrived, moved_at = self.progress.arrived, time.monotonic()
        while not self._producer.has_news():
            self._consumer.check()
            if self.progress.arrived > arrived:
                arrived, moved_at = self.progress.arrived, time.monotonic()
            elif time.monotonic() > moved_at + PATIENCE_S:
                return None
            time.sleep(_POLL_S)
        return self._producer.news()
