"""Reading the lines of `publish --file`, however the file was saved."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from tenure._cli.exits import CommandError
from tenure_proto.limits import MAX_PAYLOAD_BYTES
from tenure_proto.units import KIB

_READ_BYTES = 128 * KIB
_MARKS = (
    # The first begins with the third.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UNDECODED = re.compile(r"[\ud800-\udfff]")
_MARK_UNDECODED = "tenure.mark"

# A decoder that raised would lose the good lines that it was given with the bad one.
codecs.register_error(_MARK_UNDECODED, lambda error: ("\udcff", getattr(error, "end", 0)))


class Line(NamedTuple):
    number: int
    payload: bytes


def read(file: io.BufferedReader, encoding: str | None) -> Iterator[list[Line]]:
    """Yield the lines that are not blank, in UTF-8, as soon as they arrive.

    A line that cannot be read raises `CommandError`, once all those before it are out.
    """
    start = _read_start(file)
    encoding = next((name for mark, name in _MARKS if start.startswith(mark)), encoding or "utf-8")
    number = 0
    for texts in _split(start, file, encoding):
        lines: list[Line] = []
        for text in texts:
            number += 1
            if problem := _problem(text, encoding):
                yield lines
                raise CommandError(f"line {number:,} {problem}")
            # Files that were joined together have a byte-order mark at each seam.
            if (text := text.removeprefix("\ufeff")).strip():
                lines.append(Line(number, text.encode()))
            if len(text) > _READ_BYTES:
                # It may be too large, and then nothing after it should have been sent.
                yield lines
                lines = []
        yield lines


def _read_start(file: io.BufferedReader) -> bytes:
    """Read enough to tell a byte-order mark, but do not wait on a pipe for more."""
    start = b""
    while any(mark.startswith(start) for mark, _ in _MARKS) and (more := file.read1(_READ_BYTES)):
        start += more
    return start


def _split(data: bytes, file: io.BufferedReader, encoding: str) -> Iterator[list[str]]:
    characters = codecs.getincrementaldecoder(encoding)(_MARK_UNDECODED)
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    unfinished = ""
    while data and len(unfinished) <= MAX_PAYLOAD_BYTES:
        *texts, rest = decoder.decode(data).split("\n")
        if texts:
            texts[0], unfinished = unfinished + texts[0], ""
        unfinished += rest
        yield texts
        data = file.read1(_READ_BYTES)
    yield (unfinished + decoder.decode(b"", final=True)).split("\n")


def _problem(text: str, encoding: str) -> str | None:
    if "\0" in text:
        return (
            "has a NUL byte: the file is binary, or UTF-16 without a byte-order mark, "
            "which needs --encoding utf-16-le or utf-16-be"
        )
    if len(text) > MAX_PAYLOAD_BYTES:
        return f"is longer than any payload may be, {MAX_PAYLOAD_BYTES:,} bytes"
    if _UNDECODED.search(text):
        return f"is not {encoding.upper()}: name the file's encoding, as in --encoding cp1252"
    return None
