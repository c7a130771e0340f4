"""Showing a payload: indented if it is JSON, in hexadecimal if it is not text, and never whole if
it is large."""

import codecs
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple, Self

from tenure._types.records import Record
from tenure_proto.units import KIB

PAGE_BYTES, CELL_BYTES = 64 * KIB, 200
"""How much is shown on a job's own page, and in a table."""
_HEX_BYTES, _HEX_ROW_BYTES = 2 * KIB, 16
_MAX_INDENT = 16
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|\{\s*\}|\[\s*\]|[][{},]|[^][{},\s]+')


class Preview(NamedTuple):
    """The start of a payload."""

    form: Literal["JSON", "text", "binary"]
    text: str
    size_bytes: int
    is_cut: bool

    @classmethod
    def of(cls, payload: bytes, most_bytes: int) -> Self:
        is_cut = len(payload) > most_bytes
        try:
            # The incremental decoder leaves out a character that the cut has split.
            text = codecs.getincrementaldecoder("utf-8")().decode(payload[:most_bytes], not is_cut)
        except UnicodeDecodeError:
            shown = payload[: min(most_bytes, _HEX_BYTES)]
            rows = (shown[at : at + _HEX_ROW_BYTES] for at in range(0, len(shown), _HEX_ROW_BYTES))
            text = "\n".join(row.hex(" ") for row in rows)
            return cls("binary", text, len(payload), len(shown) < len(payload))
        return cls("JSON" if not is_cut and _is_json(text) else "text", text, len(payload), is_cut)

    def tokens(self) -> Iterator[tuple[str, str]]:
        """Yield the pieces of JSON, indented, each after its class.

        The values stay as they were written. Parsing and writing them again would round numbers.
        """
        depth = 0
        for match in _JSON_TOKEN.finditer(self.text):
            token = match[0]
            if match[2]:
                yield from (("name", match[1]), ("", ": "))
            elif token in ("{", "[", ","):
                depth += token != ","
                yield "", token + _new_line(depth)
            elif token in ("}", "]"):
                depth -= 1
                yield "", _new_line(depth) + token
            else:
                yield ("string", token) if match[1] else ("literal", "".join(token.split()))


class ShownRecord(NamedTuple):
    """A record without the bulk of its payload, so that it is cheap to keep."""

    shard: int
    offset: int
    published_at: datetime
    key: str | None
    id: str | None
    priority: int
    payload: Preview

    @classmethod
    def of(cls, record: Record, most_bytes: int = CELL_BYTES) -> Self:
        return cls(
            record.shard,
            record.offset,
            record.published_at,
            record.key,
            record.id,
            record.priority,
            Preview.of(record.payload, most_bytes),
        )


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _new_line(depth: int) -> str:
    return "\n" + "  " * min(depth, _MAX_INDENT)
