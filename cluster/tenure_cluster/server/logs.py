"""The server's log: readable on a terminal, JSON anywhere else."""

import logging
import os
from typing import TextIO, cast

import structlog
from structlog.typing import Processor

from tenure_cluster.server.log_output import LogOutput

_STDERR = 2


def configure(level: str) -> None:
    _fill_standard_descriptors()
    output = cast(TextIO, LogOutput(_STDERR, _report_dropped))
    # gRPC's core would write a line that is not JSON for each failed TLS handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    stamped: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    # The plain formatter, since the rich one prints local variables, and payloads with them.
    console = structlog.dev.ConsoleRenderer(
        exception_formatter=structlog.dev.plain_traceback, repr_native_str=True, sort_keys=False
    )
    rendered: list[Processor] = (
        [console]
        if os.isatty(_STDERR)
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[*stamped, *rendered],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.WriteLoggerFactory(output),
    )
    # What gRPC, asyncio and the Raft library log takes the same form.
    handler = logging.StreamHandler(output)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamped,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendered],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def _fill_standard_descriptors() -> None:
    """If standard error was closed, a journal could get its number, and the log with it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        pass
    os.close(descriptor)


def _report_dropped(lines: int) -> None:
    structlog.get_logger().error("dropped log lines", lines=lines)
