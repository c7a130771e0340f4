"""A group's rate: reading it, writing it, and the burst that goes with it."""

import re
from fractions import Fraction

from tenure_proto.limits import MAX_COUNT
from tenure_proto.refusals import invalid, quoted
from tenure_proto.units import HOUR_MS, MINUTE_MS, SECOND_MS
from tenure_proto.v1.settings_pb2 import GroupSettings, Rate

_PERIODS_MS = {"s": SECOND_MS, "m": MINUTE_MS, "h": HOUR_MS}
_UNITS = {period_ms: unit for unit, period_ms in _PERIODS_MS.items()}
_RATE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) */ *([smh])")
_DEFAULT_BURST_MS = 50


def parse(text: str) -> Rate:
    """Read `20/s`, `100/m` or `5/h`. `0` is no limit, and `0.5/s` becomes `30/m`."""
    if text.strip() == "0":
        return Rate()
    if match := _RATE.fullmatch(text.strip()):
        given_ms = _PERIODS_MS[match[2]]
        for period_ms in _PERIODS_MS.values():
            count = Fraction(match[1]) * period_ms / given_ms
            if period_ms >= given_ms and count.denominator == 1 and count <= MAX_COUNT:
                return Rate(count=int(count), period_ms=period_ms) if count else Rate()
    raise invalid(
        f"rate is {quoted(text)}; it must be like '20/s', '100/m' or '5/h', "
        f"with a count of up to {MAX_COUNT:,}, or 0 for no limit"
    )


def check(rate: Rate) -> None:
    if rate.count > MAX_COUNT or (rate.count and rate.period_ms not in _UNITS):
        raise invalid(
            f"rate is {rate.count:,} in {rate.period_ms:,} ms; "
            f"it must be up to {MAX_COUNT:,} in a second, a minute or an hour"
        )


def as_text(rate: Rate) -> str:
    return f"{rate.count}/{_UNITS[rate.period_ms]}" if rate.count else "0"


def per_hour(rate: Rate) -> int:
    return rate.count * HOUR_MS // rate.period_ms if rate.count else 0


def burst(settings: GroupSettings) -> int:
    """The burst in force. It is 0 if there is neither a rate nor a burst."""
    if settings.burst or not settings.rate.count:
        return settings.burst
    return max(1, per_hour(settings.rate) * _DEFAULT_BURST_MS // HOUR_MS)
