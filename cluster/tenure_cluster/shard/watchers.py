"""The calls that wait for something: for a stream to grow, or for a job to end."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tenure_broker import Effects


class Watchers:
    def __init__(self) -> None:
        self._by_stream: dict[str, dict[Callable[[], None], None]] = {}
        """In order of arrival, which is the order in which they are then served."""

    @contextmanager
    def watching(self, stream: str, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` when the stream grows or is deleted, and when the term ends."""
        self._by_stream.setdefault(stream, {})[wake] = None
        try:
            yield
        finally:
            del self._by_stream[stream][wake]
            if not self._by_stream[stream]:
                del self._by_stream[stream]

    def wake(self, streams: Iterable[str]) -> None:
        for stream in streams:
            for wake in self._by_stream.get(stream, ()):
                wake()

    def wake_all(self) -> None:
        self.wake(self._by_stream)


class JobWatchers:
    def __init__(self) -> None:
        self._by_group: dict[int, dict[int, dict[Callable[[], None], None]]] = {}
        """By group id and offset."""

    @contextmanager
    def watching(self, group_id: int, offset: int, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` when the job is acked or dead, its group is gone, or the term ends."""
        by_offset = self._by_group.setdefault(group_id, {})
        by_offset.setdefault(offset, {})[wake] = None
        try:
            yield
        finally:
            del by_offset[offset][wake]
            if not by_offset[offset]:
                del by_offset[offset]
            if not by_offset:
                del self._by_group[group_id]

    def wake(self, effects: Effects) -> None:
        for group_id, spans in effects.ended if self._by_group else ():
            by_offset = self._by_group.get(group_id, {})
            for ended in (range(span.first, span.end) for span in spans):
                for offset in ended if len(ended) < len(by_offset) else by_offset:
                    for wake in by_offset.get(offset, ()) if offset in ended else ():
                        wake()

    def wake_all(self) -> None:
        for by_offset in self._by_group.values():
            for waiters in by_offset.values():
                for wake in waiters:
                    wake()
