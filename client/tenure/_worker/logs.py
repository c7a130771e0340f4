"""The worker's log, and how `tenure worker` prints it."""

import logging

from tenure._core.logs import Logger
from tenure._display.formatting import printable

log = Logger("tenure.worker")


class _Formatter(logging.Formatter):
    """Indents and escapes, so that a message's text cannot forge a line or control a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def configure() -> None:
    """Log to standard error, unless the application has set logging up itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)-7s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.INFO)


def are_configured() -> bool:
    return any(isinstance(each.formatter, _Formatter) for each in logging.getLogger().handlers)
