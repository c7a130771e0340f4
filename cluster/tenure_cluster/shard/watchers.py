"""The fetches and subscriptions that wait for a stream to grow."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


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
