"""`tenure publish`."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from cyclopts import Parameter

from tenure import Client, OutcomeUnknown, Outgoing, Receipt, TenureError
from tenure._cli import lines, output
from tenure._cli.exits import CommandError, Exit, partial_failure, status_of, usage_error
from tenure._cli.lines import InputLine
from tenure._cli.options import (
    DEFAULT,
    FILE,
    Connection,
    Expiry,
    Headers,
    Json,
    Priority,
    When,
    parse_headers,
)
from tenure._display import formatting
from tenure._display.parsing import ShardOffset

_LINES_PER_CALL = 4096
_SPREAD_JSON = (
    "warning: this looks like JSON that is spread over lines, but each line is stored "
    "as a record; jq -c puts each value on one line"
)


def publish(
    stream: str,
    payload: str | None = None,
    /,
    *,
    file: Annotated[Path | None, FILE] = None,
    encoding: Annotated[str | None, Parameter(metavar="NAME")] = None,
    key: str | None = None,
    id: str | None = None,
    header: Headers = None,
    delay: When = None,
    priority: Priority = 0,
    expires: Expiry = None,
    unique: bool = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Store one record, or one for each line of a file.

    Parameters
    ----------
    payload
        The record's text. Put -- before one that begins with a hyphen.
    file
        Take a record from each line that is not blank. - is standard input.
    encoding
        The file's encoding, if it is not UTF-8 and has no byte-order mark.
    key
        Records of one key share a shard, and an ordered group runs them in order.
    id
        A repeat of this id within the stream's dedupe window is not stored.
    header
        A header of the record. Repeat the option for more.
    delay
        Groups get the record only after this long, such as 5m, or at this time.
    priority
        From -100 to 100. Within a shard, a higher one is leased first. Default: 0.
    expires
        No group starts the job after this long, or after this time.
    unique
        With --id: also a duplicate while a job with that id is unfinished, however old.
    """
    if (payload is None) == (file is None):
        raise usage_error("give either a payload or --file; --file - reads standard input")
    if file is not None and id is not None:
        raise usage_error(
            "--id cannot go with --file: every line but the first would be a duplicate"
        )
    if unique and not id:
        raise usage_error("--unique needs --id")
    _check_encoding(encoding)
    warn_if_never_due(delay, expires)
    options: dict[str, Any] = {
        "key": key,
        "headers": parse_headers(header),
        "delay": delay,
        "priority": priority,
        "expires": expires,
    }
    with connection.client() as client:
        if file is None:
            body = os.fsencode(payload or "")
            receipt = client.publish(stream, body, id=id, unique=unique, **options)
            place = ShardOffset(receipt.shard, receipt.offset)
            did = "A duplicate of" if receipt.duplicate else "Stored at"
            output.report(json, receipt._asdict(), f"{did} {place}.")
            return
        upload = _Upload(client, stream, partial(Outgoing, **options))
        with _open(file) as source:
            upload.run(lines.read(source, encoding))
    text = f"Stored {formatting.counted(upload.stored, 'line')}."
    output.report(json, {"count": upload.stored}, text)


@dataclass
class _Upload:
    """Publishes a file's lines, and counts them so that a failure can say how far it got."""

    client: Client
    stream: str
    record: Callable[[bytes], Outgoing]
    stored: int = 0
    last_stored: int = 0
    """The line number of the last line that was stored."""
    unknown: int = 0
    """How many lines were sent without an answer, and so may or may not be stored."""

    def run(self, arrivals: Iterable[list[InputLine]]) -> None:
        try:
            with output.progress("Publishing") as show_progress:
                for arrived in arrivals:
                    for page in output.pages(arrived, _LINES_PER_CALL):
                        self._send(page)
                        show_progress(f"Stored {self.stored:,} lines", self.stored)
        except (CommandError, TenureError, OSError, KeyboardInterrupt) as error:
            raise partial_failure(error, self._summary(), changed=self.stored > 0) from None

    def _send(self, page: list[InputLine]) -> None:
        if not self.stored and page[0].payload.strip() in (b"[", b"{"):
            output.complain(_SPREAD_JSON)
        self.unknown = len(page)
        results: Sequence[Receipt | TenureError]
        try:
            results = self.client.publish_many(self.stream, [self.record(e.payload) for e in page])
        except TenureError as error:
            results = error.results or [error] * len(page)
        self.unknown = sum(isinstance(result, OutcomeUnknown) for result in results)
        failure = None
        for line, result in zip(page, results, strict=True):
            if isinstance(result, Receipt):
                self.stored, self.last_stored = self.stored + 1, line.number
            elif failure is None:
                status = Exit.OUTCOME_UNKNOWN if self.unknown else status_of(result)
                failure = CommandError(f"line {line.number:,}: {result}", status)
        if failure is not None:
            raise failure

    def _summary(self) -> str:
        summary = f"{formatting.counted(self.stored, 'line')} stored"
        if self.stored:
            summary += f", the last being line {self.last_stored:,}"
        return summary + (f", and perhaps {self.unknown:,} more" if self.unknown else "")


def _open(path: Path) -> io.BufferedReader:
    return cast(io.BufferedReader, sys.stdin.buffer) if path == Path("-") else path.open("rb")


def _check_encoding(encoding: str | None) -> None:
    try:
        "text".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise usage_error(
            f"--encoding {encoding!r} is not a text encoding, such as cp1252"
        ) from None


def warn_if_never_due(delay: float | datetime | None, expires: float | datetime | None) -> None:
    """Only warn, since the leader's clock decides, and this machine's may differ from it."""
    now = time.time()

    def seconds_until(when: float | datetime) -> float:
        return max(0, when.timestamp() - now) if isinstance(when, datetime) else when

    if expires is not None and seconds_until(expires) <= seconds_until(delay or 0):
        output.complain("warning: by this machine's clock the job expires before it can run")
