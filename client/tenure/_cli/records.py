"""The forms in which a record is printed."""

from base64 import b64encode
from collections.abc import Callable

from tenure import Message, Record
from tenure._cli import output, wording
from tenure._cli.exits import misuse


def as_json(record: Record) -> dict[str, object]:
    """Exactly one of `payload` and `payload_base64` is not null."""
    try:
        text, encoded = record.text, None
    except UnicodeDecodeError:
        text, encoded = None, b64encode(record.payload).decode()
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
        "payload": text,
        "payload_base64": encoded,
    }


def as_line(*, json: bool, raw: bool) -> Callable[[Record], bytes]:
    if json and raw:
        raise misuse("give --json or --raw, not both")
    if json:
        return lambda record: output.encode(as_json(record)).encode() + b"\n"
    if raw:
        return lambda record: record.payload + b"\n"
    return lambda record: wording.printable(record.payload).encode() + b"\n"
