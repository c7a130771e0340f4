"""The gateway's log. It has no line for a request, and whatever callers do it grows slowly."""

import logging
import math
import time

from tenure._web import bounds
from tenure._worker import logs


class _RateLimit(logging.Filter):
    """Needed since each token's client logs an outage, and a caller can trigger a bug at will."""

    _minute_ends = -math.inf
    _count = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._count = now + 60, 0
        self._count += 1
        if self._count == bounds.MAX_LOG_RECORDS_PER_MINUTE:
            record.msg = f"{record.msg} (the log is now silent for up to a minute)"
        return self._count <= bounds.MAX_LOG_RECORDS_PER_MINUTE


def configure() -> None:
    logs.configure()
    for handler in logging.getLogger().handlers:
        handler.addFilter(_RateLimit())
