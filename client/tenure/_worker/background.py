"""A function that the worker calls over and over beside its jobs, such as an outbox's relay."""

import contextvars
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from tenure._core.promises import Callback
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._worker.clients import Clients
from tenure._worker.failures import describe
from tenure._worker.functions import check_function, is_async, name_of
from tenure._worker.logs import log

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 10.0


@dataclass(frozen=True)
class Background:
    name: str
    function: Callable[[], object]
    """It returns whether it found work."""
    interval_s: float

    @classmethod
    def of(
        cls, function: Callable[[], object], interval: Duration, name: str | None, clients: Clients
    ) -> Self:
        check_function("a background function", function)
        name = name_of(function) if name is None else arguments.text("name", name)
        if is_async(function):
            raise TypeError(f"{name} is async; a background function must be a plain def")
        interval_s = arguments.seconds("interval", interval)
        return cls(
            name, partial(clients.call_as_current, function), min(interval_s, threading.TIMEOUT_MAX)
        )


class BackgroundThread:
    def __init__(self, background: Background) -> None:
        self.background = background
        self.failures = 0
        self.is_running = False
        self._stopping = threading.Event()

    def start(self, context: contextvars.Context, on_end: Callback) -> None:
        def work() -> None:
            self._repeat()
            self.is_running = False
            on_end()

        self.is_running = True
        name = f"tenure-{self.background.name}"
        threading.Thread(target=context.copy().run, args=[work], name=name, daemon=True).start()

    def stop(self) -> None:
        """A call that is under way goes on to its end."""
        self._stopping.set()

    def _repeat(self) -> None:
        name, pause_s, backoff_s = self.background.name, 0.0, 0.0
        while not self._stopping.wait(pause_s):
            try:
                pause_s = 0 if self.background.function() else self.background.interval_s
            except BaseException as error:
                self.failures += 1
                is_first_in_a_row = not backoff_s
                pause_s = backoff_s = min(2 * backoff_s or _FIRST_BACKOFF_S, _MAX_BACKOFF_S)
                log.warning(
                    "%s failed with %r; next call in %g s",
                    *(name, describe(error), pause_s),
                    exc_info=error if is_first_in_a_row else None,
                )
            else:
                if backoff_s:
                    log.info("%s works again", name)
                backoff_s = 0
