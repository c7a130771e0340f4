"""Values as people read them."""

import re
from datetime import UTC, datetime

from tenure_proto.units import GIB, KIB, MIB

_UNSAFE = re.compile(
    # Controls but tab, what else ends a line or turns text round, and bytes that are not UTF-8.
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_UNDECODED = range(0xDC80, 0xDD00)
_PERIODS_S = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_SIZES = (("GiB", GIB), ("MiB", MIB), ("KiB", KIB))


def printable(text: str | bytes) -> str:
    """Make a user's text one line that a terminal shows, and does not obey."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return _UNSAFE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 0xFF:02x}" if code in _UNDECODED else ascii(match[0])[1:-1]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Exactly, and as an option takes it."""
    for unit, period in _PERIODS_S:
        if seconds % period == 0:
            return f"{int(seconds // period)}{unit}" if seconds else "none"
    return f"{round(seconds * 1000)}ms"


def seconds_since(moment: datetime | None) -> float | None:
    if moment is None:
        return None
    return round(max(0.0, (datetime.now(UTC) - moment).total_seconds()), 3)


def age(seconds: float | None) -> str | None:
    """Roughly: the two largest units."""
    if seconds is None:
        return None
    parts: list[str] = []
    for unit, period in _PERIODS_S:
        count, seconds = divmod(seconds, period)
        if count or parts:
            parts.append(f"{count:.0f}{unit}")
    return " ".join(parts[:2]) or "0s"


def size(count: int) -> str:
    for unit, scale in _SIZES:
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + unit
    return f"{count}B"


def timestamp(moment: datetime, precision: str = "seconds") -> str:
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
