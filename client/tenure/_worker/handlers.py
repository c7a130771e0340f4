"""A handler with its settings, and the backoff between its attempts."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenure._core.consume.lease_window import MAX_SLOTS
from tenure._core.core import Plan
from tenure._types import arguments
from tenure._types.arguments import Duration
from tenure._types.errors import InvalidArgument
from tenure._types.records import Message
from tenure._types.results import Schedule
from tenure._worker.declarations import Declaration
from tenure._worker.functions import check_function, check_importable, is_async
from tenure._worker.logs import log

HandlerFunction = Callable[[Message], Any]
BatchFunction = Callable[[list[Message]], Any]
Backoff = Duration | Callable[[int], Duration]
"""The delay before a retry, or a function that gives it from the message's `attempts`."""

DEFAULT_TIMEOUT_S = 3600

_FIRST_BACKOFF_S = 10
_MAX_BACKOFF_S = 3600
_JITTER = 0.25


@dataclass(frozen=True, kw_only=True)
class Handler:
    name: str
    function: Callable[[Any], Any]
    stream: str
    group: str
    timeout_s: float
    declaration: Declaration | None
    concurrency: int = 1
    prefetch: int = 0
    batch: int | None = None
    linger_s: float = 0
    backoff: Backoff | None = None
    processes: bool = False
    max_jobs: int | None = None
    schedule: Plan[Schedule] | None = None
    check: Callable[[], object] = lambda: None
    """Raises `InvalidArgument` for a mistake that shows only once the whole program is imported."""

    def __post_init__(self) -> None:
        self._check_sizes()
        if not self.timeout_s:
            raise InvalidArgument("timeout is 0; for no limit give math.inf")
        if self.backoff is not None and not callable(self.backoff):
            _delay_ms(self.backoff)
        self._check_function()

    @property
    def max_held(self) -> int:
        """How many messages it may have leased at once."""
        return self.concurrency * (self.batch or 1) + self.prefetch

    @property
    def is_async(self) -> bool:
        return is_async(self.function)

    def name_job(self, messages: list[Message]) -> str:
        first = messages[0]
        where = f"{self.stream}/{self.group} shard {first.shard} offset {first.offset}"
        others = f", and {len(messages) - 1:,} more" if len(messages) > 1 else ""
        return f"{self.name} ({where}, attempt {first.attempts}{others})"

    def backoff_ms(self, attempts: int) -> int:
        if self.backoff is not None:
            try:
                return _delay_ms(self.backoff(attempts) if callable(self.backoff) else self.backoff)
            except BaseException:
                log.exception("the backoff of %s failed, so the default applies", self.name)
        return default_backoff_ms(attempts)

    def _check_sizes(self) -> None:
        arguments.integer("concurrency", self.concurrency, 1, MAX_SLOTS)
        arguments.integer("prefetch", self.prefetch, 0, MAX_SLOTS)
        if self.batch is not None:
            arguments.integer("batch", self.batch, 1, MAX_SLOTS)
        elif self.linger_s:
            raise InvalidArgument("linger is how long a batch waits to fill, so it needs batch")
        if self.linger_s == math.inf:
            raise InvalidArgument("linger is inf, so a last, partial batch would never run")
        arguments.integer("concurrency * batch + prefetch", self.max_held, 1, MAX_SLOTS)
        if self.max_jobs is not None:
            arguments.integer("max_jobs", self.max_jobs, 1, arguments.MAX_INT64)
            if not self.processes:
                raise InvalidArgument("max_jobs replaces a child process, so it needs processes")

    def _check_function(self) -> None:
        function = self.function
        check_function("a handler", function, "messages" if self.batch else "message")
        if self.processes and self.is_async:
            raise TypeError(f"processes=True needs a plain def, and {self.name} is async")
        if self.processes:
            check_importable(function)


def default_backoff_s(attempts: int) -> float:
    # The exponent is capped because a group may allow billions of attempts.
    plain_s = min(_FIRST_BACKOFF_S * 4.0 ** min(attempts - 1, 16), _MAX_BACKOFF_S)
    return random.uniform(plain_s * (1 - _JITTER), min(plain_s * (1 + _JITTER), _MAX_BACKOFF_S))


def default_backoff_ms(attempts: int) -> int:
    return _delay_ms(default_backoff_s(attempts))


def _delay_ms(backoff: Duration) -> int:
    return arguments.delay_ms(arguments.seconds_left("backoff", backoff))
