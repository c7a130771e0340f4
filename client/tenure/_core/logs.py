"""Loggers that can leave the writing of a record to another thread.

Logging runs the program's own code: its handlers, filters and formatters. That code may block, or
call the client. Neither may happen on the client's own threads, since every call waits for those.
So they set `deferral`, and their log records are then queued for another thread to write.
"""

import logging
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

deferral: ContextVar[Callable[[Callable[[], None]], object] | None] = ContextVar(
    "deferral", default=None
)
"""Where the current thread hands in the work of logging, if it must not do that itself."""


class Logger(logging.LoggerAdapter[logging.Logger]):
    overrule_disabled = False
    """Log even if `disabled` is set. `dictConfig` and `fileConfig` set it by default."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.getLogger(name))

    def log(self, level: int, msg: object, *args: object, exc_info: Any = None, **_: Any) -> None:
        logger = self.logger
        file, line, function, _stack = logger.findCaller(stacklevel=2)
        error = sys.exception() if exc_info is True else exc_info
        details = None if error is None else (type(error), error, error.__traceback__)
        # This record only notes the time. `write` makes the real one, with the program's factory.
        stamp = logging.LogRecord(logger.name, level, file, line, msg, None, None)

        def write() -> None:
            if Logger.overrule_disabled:
                logger.disabled = False
            # Even this check can wait: for a lock that `dictConfig` holds while it makes handlers.
            if logger.isEnabledFor(level):
                record = logger.makeRecord(
                    logger.name, level, file, line, msg, args, details, function
                )
                # It may be written long after, behind a handler that blocked.
                record.created, record.msecs = stamp.created, stamp.msecs
                record.relativeCreated = stamp.relativeCreated
                logger.handle(record)

        if (defer := deferral.get()) is None:
            write()
        else:
            defer(write)


log = Logger("tenure")
