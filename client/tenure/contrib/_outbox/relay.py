"""The outbox relay: it moves committed rows from the table to their streams, a batch at a time.

A batch has four steps: choose the first rows of some streams, lease them, publish them, and delete
those that were confirmed. Any number of relays may do this at once, and any may die at any step.

Nothing is lost, because a row is deleted only after its publish was confirmed, and because each
batch starts from a stream's first row. There is no high-water mark for a late commit to fall below.

A row has one holder at a time, which publishes only in the first half of its lease. So a row is
sent again only if its publish got no answer, or its relay stopped before the delete. The stream
then drops it as a duplicate by its id, for as long as its dedupe window lasts.

Order holds because a relay publishes a row only if it also holds every earlier row of that stream
which it saw. A row that was committed before another was added is seen whenever that one is.
"""

import contextvars
import logging
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta
from itertools import chain, takewhile
from operator import attrgetter

from tenure import Client, Duration, InvalidArgument, Worker, current_client
from tenure.contrib._outbox import publishing
from tenure.contrib._outbox.publishing import Outcome
from tenure.contrib._outbox.rows import StoredRow
from tenure.contrib._outbox.table import OutboxTable

log = logging.getLogger("tenure.relay")

LEASE_S = 10.0
INTERVAL_S = 0.2
"""How often the relay commands look at a table in which they found nothing."""

_MIN_LEASE_S = 1
_MAX_LEASE_S = 3600
_BATCH_STREAMS = 16
_BATCH_ROWS = 1000
_BATCH_BYTES = 8 * 2**20
"""A larger row is a batch by itself."""
_FIRST_PAUSE_MS = 500
_MAX_DOUBLINGS = 6
"""So a stream that keeps failing is tried every 32 s."""


class Relay:
    def __init__(self, table: OutboxTable, client: Client | None, lease: Duration) -> None:
        if not isinstance(client, Client | None):
            raise TypeError(f"client must be a tenure.Client, not {type(client).__name__}")
        self._table = table
        self._client = client
        self._lease_s = _lease_s(lease)
        self._last_stream = ""
        """Streams take turns by name, and this one had the last."""
        self._undeleted: tuple[list[int], str] | None = None
        """Published rows and their holder, kept until the database has confirmed their deletion."""
        self._lock = threading.Lock()

    def relay(self) -> bool:
        """Move one batch. Return whether there was one, and so may be another."""
        with self._lock:
            self._delete_published()
            chosen = self._choose()
            return bool(chosen) and self._move(chosen)

    def check(self) -> None:
        """Raise `TenureError` if the table cannot be read."""
        self._table.free_streams("", 1)

    def serve(self, *, interval: float, metrics_listen: str | None) -> None:
        """Relay until SIGTERM or Ctrl-C."""
        app = Worker()
        app.background(self.relay, interval=interval)
        with self._client or nullcontext():
            app.run(metrics_listen=metrics_listen)

    def _choose(self) -> dict[str, list[int]]:
        """The ids of the first rows of the streams whose turn it is."""
        streams = self._table.free_streams(self._last_stream, _BATCH_STREAMS)
        if self._last_stream and len(streams) < _BATCH_STREAMS:
            streams += self._table.free_streams("", _BATCH_STREAMS - len(streams))
        streams = list(dict.fromkeys(streams))
        self._last_stream = ""
        chosen: dict[str, list[int]] = {}
        size_bytes = 0
        for stream in streams:
            candidates = self._table.candidates(stream, _BATCH_ROWS // len(streams))
            for row in takewhile(attrgetter("is_free"), candidates):
                size_bytes += row.size_bytes
                if chosen and size_bytes > _BATCH_BYTES:
                    return chosen
                chosen.setdefault(stream, []).append(row.id)
                self._last_stream = stream
        return chosen

    def _move(self, chosen: Mapping[str, list[int]]) -> bool:
        """Return False if no row could be tried, as when somebody has the first ones locked."""
        holder, deadline = uuid.uuid4().hex, time.monotonic() + self._lease_s / 2
        leased = self._table.lease([*chain(*chosen.values())], holder, round(self._lease_s * 1000))
        runs = {stream: _unbroken_run(stream, ids, leased) for stream, ids in chosen.items()}
        outcomes = self._publish(runs, deadline)
        if published := [row_id for each in outcomes.values() for row_id in each.published]:
            self._undeleted = published, holder
            self._delete_published()
        for stream, outcome in outcomes.items():
            self._record_failures(stream, outcome, leased, holder)
        if untried := set(leased).difference(*map(Outcome.tried, outcomes.values())):
            self._table.release(list(untried), holder)
        return any(runs.values())

    def _publish(self, runs: Mapping[str, list[StoredRow]], deadline: float) -> dict[str, Outcome]:
        """All streams at once, so that those on a shard which is down share one timeout."""
        client = self._client or current_client()

        def publish(stream: str) -> Outcome:
            # In an empty context, no span of the relay's becomes a record's trace context.
            arguments = client, stream, runs[stream], deadline
            return contextvars.Context().run(publishing.publish, *arguments)

        with ThreadPoolExecutor(len(runs), "tenure-relay") as threads:
            return dict(zip(runs, threads.map(publish, runs), strict=True))

    def _delete_published(self) -> None:
        if self._undeleted is not None:
            self._table.delete(*self._undeleted)
            self._undeleted = None

    def _record_failures(
        self, stream: str, outcome: Outcome, leased: Mapping[int, StoredRow], holder: str
    ) -> None:
        for error, ids in outcome.parked.items():
            self._table.park(ids, holder, error)
            log.error("parked %d row(s) for %r, from row %d: %s", len(ids), stream, ids[0], error)
        if not outcome.put_off:
            return
        # One pause for them all, or the stream's rows would come free a few at a time.
        failures = max(leased[row_id].failures for row_id in chain(*outcome.put_off.values()))
        pause_ms = _FIRST_PAUSE_MS * 2 ** min(failures, _MAX_DOUBLINGS)
        for error, ids in outcome.put_off.items():
            self._table.put_off(ids, holder, error, pause_ms)
        first_error = next(iter(outcome.put_off))
        log.warning("the rows for %r wait %g s: %s", stream, pause_ms / 1000, first_error)


def _unbroken_run(
    stream: str, ids: Sequence[int], leased: Mapping[int, StoredRow]
) -> list[StoredRow]:
    """The rows up to the first that another relay took, or that has changed since it was chosen."""
    ours = takewhile(lambda row_id: row_id in leased and leased[row_id].stream == stream, ids)
    return [leased[row_id] for row_id in ours]


def _lease_s(lease: Duration) -> float:
    seconds = lease.total_seconds() if isinstance(lease, timedelta) else lease
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"lease must be seconds or a timedelta, not {type(lease).__name__}")
    if not _MIN_LEASE_S <= seconds <= _MAX_LEASE_S:
        raise InvalidArgument(
            f"lease is {seconds:g} s; it must be from {_MIN_LEASE_S} to {_MAX_LEASE_S:,} s"
        )
    return seconds
