"""Which queues are bound to which exchanges, as all processes must know to route a message.

The bindings are a log in one stream, which each process replays into a table. A binding is
appended only if the table lacks it, so the log grows when the routing changes, and not when a
worker restarts. A publish uses a table that is at most a second old.

Temporary queues come and go too often to be listed. One binding without a queue says that a topic
or fanout exchange has had some, and each of those matches routing keys for itself.
"""

import re
import threading
import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import tenure
from tenure.contrib.celery._errors import log

EXCHANGE_TYPES = ("direct", "topic", "fanout")

_VERSION = 1
_MAX_AGE_S = 1.0
_MAX_LOG_RECORDS = 100_000
_WILDCARDS = {"*": r"\.[^.]*", "#": r"(?:\.[^.]*)*"}


class Binding(NamedTuple):
    exchange: str
    exchange_type: str
    key: str
    queue: str
    """Empty for the exchange's temporary queues."""

    def matches(self, routing_key: str) -> bool:
        if self.exchange_type == "topic":
            return bool(_topic_pattern(self.key).fullmatch(f".{routing_key}"))
        return self.exchange_type == "fanout" or self.key == routing_key


@lru_cache(maxsize=4096)
def _topic_pattern(key: str) -> re.Pattern[str]:
    words = key.split(".")
    return re.compile("".join(_WILDCARDS.get(word, re.escape(f".{word}")) for word in words))


class Bindings:
    def __init__(self, client: tenure.Client, stream: str) -> None:
        self._client = client
        self._stream = stream
        self._lock = threading.Lock()
        self._table: dict[str, set[Binding]] = {}
        """By exchange. It is replaced, never changed, so reading it takes no lock."""
        self._last: tenure.Record | None = None
        self._read_at = -_MAX_AGE_S

    def add(self, binding: Binding) -> None:
        if binding not in self.of(binding.exchange, fresh=True):
            self._append(binding, bound=True)

    def remove(self, **fields: str) -> None:
        """Remove each binding whose fields have these values."""
        self._refresh(None)
        for binding in set[Binding]().union(*self._table.values()):
            if fields.items() <= binding._asdict().items():
                self._append(binding, bound=False)

    def of(
        self, exchange: str, *, fresh: bool = False, timeout_s: float | None = None
    ) -> set[Binding]:
        if fresh or time.monotonic() > self._read_at + _MAX_AGE_S:
            self._refresh(timeout_s)
        return self.last_known(exchange)

    def last_known(self, exchange: str) -> set[Binding]:
        return self._table.get(exchange, set())

    def _append(self, binding: Binding, *, bound: bool) -> None:
        if self._last and self._last.offset >= _MAX_LOG_RECORDS:
            raise tenure.TooLarge(
                f"the bindings have changed {_MAX_LOG_RECORDS:,} times; delete the stream "
                f"{self._stream!r} and restart the workers, which bind their queues again"
            )
        with suppress(tenure.Conflict):
            self._client.declare_stream(self._stream, shards=1, max_age=0)
        change = {"version": _VERSION, "bound": bound, **binding._asdict()}
        self._client.publish(self._stream, json=change)
        self._refresh(None)

    def _refresh(self, timeout_s: float | None) -> None:
        """No lock is held while it reads, or in an outage each caller would wait for the others."""
        with self._lock:
            began_at, last, table = time.monotonic(), self._last, self._table
        records = self._read(last, timeout_s)
        if last and records[:1] != [last]:  # The stream was deleted or restored.
            last, table, records = None, {}, self._read(None, timeout_s)
        if changes := records[1:] if last else records:
            table = {exchange: set(bindings) for exchange, bindings in table.items()}
            for record in changes:
                _apply(record, table)
        with self._lock:
            if began_at >= self._read_at:
                self._table, self._read_at = table, began_at
                self._last = records[-1] if records else None

    def _read(self, first: tenure.Record | None, timeout_s: float | None) -> list[tenure.Record]:
        start: tenure.Start = {first.shard: first.offset} if first else "beginning"
        try:
            return list(self._client.replay(self._stream, start=start, timeout=timeout_s))
        except (tenure.NotFound, tenure.InvalidArgument):
            return []


def _apply(record: tenure.Record, table: dict[str, set[Binding]]) -> None:
    try:
        change = record.json()
        version, bound = change["version"], change["bound"]
        binding = Binding(*(str(change[name]) for name in Binding._fields))
    except (ValueError, TypeError, KeyError):
        version = None
    if version != _VERSION:
        log.warning("skipping %r, which is not a binding of version %d", record, _VERSION)
    elif bound:
        table.setdefault(binding.exchange, set()).add(binding)
    else:
        table.get(binding.exchange, set()).discard(binding)
