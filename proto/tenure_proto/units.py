"""Durations and sizes as people write them."""

import re
from decimal import Decimal

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

_DURATIONS_MS = {"ms": 1, "": SECOND_MS, "s": SECOND_MS, "m": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS}
_SIZES = {"": 1, "b": 1, "kib": KIB, "mib": MIB, "gib": GIB, "tib": 1024 * GIB}
_SIZES |= {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})\s*([a-z]*)")


def parse_duration_ms(text: str) -> int:
    """Read `500ms`, `30s`, `5m`, `2h`, `7d`, or a bare number of seconds."""
    return _parse(text, _DURATIONS_MS, "a duration, such as 500ms, 30s, 5m, 2h or 7d")


def parse_size(text: str) -> int:
    """Read `512KiB`, `8MiB`, `1GB`, or a bare number of bytes."""
    return _parse(text, _SIZES, "a size, such as 512KiB, 8MiB or 1GB")


def format_duration(value_ms: int) -> str:
    """Write a duration exactly. Up to two minutes it is in seconds."""
    for unit, name in ((DAY_MS, "d"), (HOUR_MS, "h"), (MINUTE_MS, "min")):
        if abs(value_ms) > 2 * MINUTE_MS and value_ms % unit == 0:
            return f"{value_ms // unit} {name}"
    return f"{Decimal(value_ms) / SECOND_MS:f} s"


def _parse(text: str, units: dict[str, int], expected: str) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if match is None or match[2] not in units:
        raise ValueError(f"{text!r} is not {expected}")
    return round(Decimal(match[1]) * units[match[2]])
