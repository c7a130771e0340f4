"""The streams that have background work to do, in the order in which it falls due."""

import math
from typing import NamedTuple

from tenure_broker.storage.schema import TIMERS
from tenure_broker.storage.store import Store
from tenure_proto.v1.state_pb2 import StreamState

_LAST_MS = 2**63 - 1


class Timer(NamedTuple):
    due_ms: int
    stream_id: int


class TimerIndex:
    """A stream has at most one timer, for the earliest work of its own or of any of its groups."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.earliest = self._read_earliest()

    def set(self, stream: StreamState, due_ms: float) -> None:
        """Infinity removes the timer."""
        has_timer = stream.HasField("due_ms")
        if due_ms == (stream.due_ms if has_timer else math.inf):
            return
        if has_timer:
            self._store.delete(TIMERS, (stream.due_ms, stream.info.id))
            stream.ClearField("due_ms")
        if due_ms < math.inf:
            stream.due_ms = int(min(due_ms, _LAST_MS))
            self._store.put(TIMERS, (stream.due_ms, stream.info.id))
        self.earliest = self._read_earliest()

    def _read_earliest(self) -> Timer | None:
        return next((Timer(*key) for key, _ in self._store.rows(TIMERS)), None)
