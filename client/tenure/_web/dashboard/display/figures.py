"""Writing numbers and times so that they fit a cell."""

from datetime import UTC, datetime

from tenure._display import formatting

NOTHING = "\N{EN DASH}"
_SCALES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


def count(value: int) -> str:
    return f"{value:,}"


def rate(per_s: float | None) -> str:
    if per_s is None:
        return NOTHING
    return f"{per_s:,.0f}" if per_s >= 9.95 or not per_s else f"{max(per_s, 0.1):.1f}"


def short(value: float) -> str:
    """Three digits at most, as on an axis: 2.5k."""
    for scale, suffix in _SCALES:
        if value >= scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def size(size_bytes: int | None) -> str:
    if size_bytes is None:
        return NOTHING
    text = formatting.size(size_bytes)
    number = text.rstrip("KMGiB")
    return f"{number} {text.removeprefix(number)}"


def age(seconds: float | None) -> str:
    return formatting.age(seconds) or NOTHING


def relative(moment: datetime) -> str:
    ahead_s = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead_s) < 1:
        return "now"
    return f"in {age(ahead_s)}" if ahead_s > 0 else f"{age(-ahead_s)} ago"
