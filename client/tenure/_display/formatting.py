"""Formatting text, counts, durations, sizes and times for people to read."""

import re
from datetime import UTC, datetime

from tenure_proto.units import DURATION_UNITS_MS, GIB, KIB, MIB, SECOND_MS, format_duration

_UNSAFE = re.compile(
    # Control characters except tab, Unicode line separators, bidirectional overrides, surrogates.
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_UNDECODED = range(0xDC80, 0xDD00)
"""The surrogates with which "surrogateescape" stands in for bytes that are not UTF-8."""
_SIZES = (("GiB", GIB), ("MiB", MIB), ("KiB", KIB))


def printable(text: str | bytes) -> str:
    """Escape untrusted text, so that it stays on one line and cannot control the terminal."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return _UNSAFE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 0xFF:02x}" if code in _UNDECODED else ascii(match[0])[1:-1]


def shortened(text: str | bytes, length: int) -> str:
    """Cut a text to fit in a table's cell. The caller must still make it `printable`."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return text if len(text) <= length else f"{text[:length]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Write a setting exactly, as an option takes it. In settings, 0 means that there is none."""
    return format_duration(round(seconds * 1000), as_option=True) if seconds else "none"


def seconds_since(moment: datetime | None) -> float | None:
    if moment is None:
        return None
    return round(max(0.0, (datetime.now(UTC) - moment).total_seconds()), 3)


def age(seconds: float | None) -> str | None:
    """Write an age roughly, in its two largest units down to seconds, as in `3h 5m`."""
    if seconds is None:
        return None
    rest_ms = int(seconds * 1000)
    parts: list[str] = []
    for unit, unit_ms in DURATION_UNITS_MS.items():
        count, rest_ms = divmod(rest_ms, unit_ms)
        if unit_ms >= SECOND_MS and (count or parts):
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"


def size(count: int) -> str:
    for unit, scale in _SIZES:
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + unit
    return f"{count}B"


def timestamp(moment: datetime, precision: str = "seconds") -> str:
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
