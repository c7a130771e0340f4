"""The options that several commands share, and the parsers of their values."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from tenure import Client
from tenure._cli.exits import CommandError, usage_error
from tenure._display.parsing import parse_limit, parse_seconds, parse_start, parse_time
from tenure_proto._options import expand_user, parsed_by
from tenure_proto._text import decode
from tenure_proto.limits import MAX_PRIORITY
from tenure_proto.units import KIB, parse_size

_MAX_TOKEN_BYTES = 16 * KIB


def parse_headers(pairs: list[str] | None) -> dict[str, str] | None:
    headers: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise usage_error(f"--header {pair!r} is not NAME=VALUE")
        if name in headers:
            raise usage_error(f"--header {name!r} is given twice")
        headers[name] = value
    return headers or None


def _when(text: str) -> float | datetime:
    """Parse an ISO 8601 time, or a duration from now.

    A script that computes a duration may find its time just past, so a negative one is 0.
    """
    with suppress(ValueError):
        seconds = parse_seconds(text.removeprefix("-"))
        return 0.0 if text.startswith("-") else seconds
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC)
    raise ValueError(
        f"{text!r} is not a duration, such as 30s or 2h, or a time, such as 2025-03-01T14:30Z"
    )


def _expiry(text: str) -> float | datetime:
    """In other options 0 means no limit. Here it would lose the record, so it is refused."""
    if not (when := _when(text)):
        raise ValueError(f"{text!r} leaves the job no time to run; for no expiry, omit the option")
    return when


def _priority(text: str) -> int:
    if not (re.fullmatch(r"[-+]?[0-9]{1,18}", text) and abs(int(text)) <= MAX_PRIORITY):
        raise ValueError(f"{text!r} is not a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}")
    return int(text)


def _positive(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,18}", text) and int(text)):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def _path(text: str) -> Path:
    if not text:
        raise ValueError("the path is empty")
    return expand_user(text)


DURATION = parsed_by(parse_seconds, "DURATION", allow_leading_hyphen=True)
FILE = parsed_by(_path, "FILE", allow_leading_hyphen=True)

Duration = Annotated[float | None, DURATION]
When = Annotated[Any, parsed_by(_when, "WHEN", allow_leading_hyphen=True)]
Expiry = Annotated[Any, parsed_by(_expiry, "WHEN", allow_leading_hyphen=True)]
Priority = Annotated[int, parsed_by(_priority, "N", allow_leading_hyphen=True)]
Headers = Annotated[list[str] | None, Parameter(metavar="NAME=VALUE", json_list=False)]
Limit = Annotated[int | None, parsed_by(parse_limit, "N", allow_leading_hyphen=True)]
Size = Annotated[int | None, parsed_by(parse_size, "SIZE")]
Count = Annotated[int | None, parsed_by(_positive, "N")]
Time = Annotated[datetime | None, parsed_by(parse_time, "TIME")]
StartAt = Annotated[Any, parsed_by(parse_start, "START")]
Json = Annotated[bool, Parameter(help="Print JSON, for scripts.")]
Raw = Annotated[bool, Parameter(help="Write each payload's exact bytes, and a newline.")]
Wait = Annotated[bool, Parameter(help="Show the progress until the change is done.")]
Yes = Annotated[bool, Parameter(alias="-y", help="Go ahead without asking.")]


@Parameter(name="*", group=Group("Connection", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    address: Annotated[str | None, Parameter(metavar="HOST:PORT,...")] = None
    """Any of the nodes. Default: $TENURE_ADDRESS, else localhost:7400."""
    tls: bool = False
    """Use TLS, trusting the public CAs. Default: $TENURE_TLS."""
    tls_ca: Annotated[Path | None, FILE] = None
    """Use TLS, trusting the CA in this file. Default: $TENURE_TLS_CA."""
    token_file: Annotated[Path | None, FILE] = None
    """A file that holds the token. Default: the token in $TENURE_TOKEN."""

    def token(self) -> str | None:
        if self.token_file is None:
            return None
        with self.token_file.open("rb") as file:
            words = decode(file.read(_MAX_TOKEN_BYTES), errors="replace").split()
        if len(words) != 1:
            raise CommandError(f"{self.token_file} must hold one token and nothing else")
        return words[0]


@Parameter(name="*", group=Group("Connection", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Connection(ConnectionOptions):
    timeout: Annotated[float, DURATION] = 10.0
    """How long each request may take. Default: 10s."""

    def client(self) -> Client:
        if not self.timeout:
            raise usage_error("--timeout must be above 0")
        tls = True if self.tls or self.tls_ca else None
        return Client(
            self.address, timeout=self.timeout, token=self.token(), tls=tls, tls_ca=self.tls_ca
        )


DEFAULT = Connection()
