"""Printing a record as text, as fields, as raw bytes or as JSON."""

from base64 import b64encode
from collections.abc import Callable, Mapping

from tenure import Message, Record
from tenure._cli import output
from tenure._cli.exits import usage_error
from tenure._display import formatting


def bytes_as_json(name: str, data: bytes | None) -> dict[str, str | None]:
    """The data is in NAME if it is UTF-8, else in NAME_base64. The other is null."""
    try:
        return {name: None if data is None else data.decode(), f"{name}_base64": None}
    except UnicodeDecodeError as error:
        return {name: None, f"{name}_base64": b64encode(error.object).decode()}


def as_json(record: Record) -> dict[str, object]:
    attempts = {"attempts": record.attempts} if isinstance(record, Message) else {}
    return {
        "stream": record.stream,
        "shard": record.shard,
        "offset": record.offset,
        **attempts,
        "published_at": record.published_at,
        "key": record.key,
        "id": record.id,
        "headers": record.headers,
        "priority": record.priority,
        **bytes_as_json("payload", record.payload),
    }


def as_fields(record: Record) -> output.Row:
    return {
        "published at": record.published_at,
        "key": record.key,
        "id": record.id,
        "headers": headers_as_text(record.headers),
        "priority": record.priority,
        "payload": record.payload,
    }


def headers_as_text(headers: Mapping[str, str]) -> str | None:
    return ", ".join(f"{name}={value}" for name, value in sorted(headers.items())) or None


def check_one_form(*, json: bool, raw: bool) -> None:
    if json and raw:
        raise usage_error("give --json or --raw, not both")


def as_line(*, json: bool, raw: bool) -> Callable[[Record], bytes]:
    """Return the function that formats a record as one line, in the form that was asked for."""
    check_one_form(json=json, raw=raw)
    if json:
        return lambda record: output.encode(as_json(record)).encode() + b"\n"
    if raw:
        return lambda record: record.payload + b"\n"
    return lambda record: formatting.printable(record.payload).encode() + b"\n"
