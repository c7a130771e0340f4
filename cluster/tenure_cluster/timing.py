"""The slots of a schedule, as wall-clock times. Only leaders work these out.

Cron lines follow Debian's cron. So a fixed time of day that summer time skips fires right after
the change, and one that it repeats fires only the first time.
"""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import structlog
from cronsim import CronSim, CronSimError

from tenure_proto import limits
from tenure_proto.refusals import RefusedError, invalid, quoted
from tenure_proto.units import SECOND_MS
from tenure_proto.v1.settings_pb2 import Timing

_MAX_TEXT_LENGTH = 200
_CRON_FIELDS = 5
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

log = structlog.get_logger()


def check(timing: Timing) -> None:
    """Refuse a bad timing by the name of its fault. It needs no time zone on this machine."""
    timing.DiscardUnknownFields()
    limits.check_size("tz", len(timing.tz), _MAX_TEXT_LENGTH, "characters")
    match timing.WhichOneof("kind"):
        case "every_ms":
            limits.check_duration(
                "every", timing.every_ms, limits.MIN_EVERY_MS, limits.MAX_DELAY_MS
            )
        case "cron":
            limits.check_size("cron", len(timing.cron), _MAX_TEXT_LENGTH, "characters")
            if fault := _cron_fault(timing):
                raise invalid(
                    f"cron is {quoted(timing.cron)}, which is not a cron line such as "
                    f"'0 2 * * *': {fault}"
                )
        case _:
            raise invalid("give a schedule one of cron and every")


def first_ms(timing: Timing, wall_ms: int) -> int:
    """Check the timing of a schedule that is declared at a time, and return its first slot."""
    check(timing)
    if _zone(timing.tz) is not UTC and timing.every_ms:
        raise invalid("tz goes only with cron: every counts elapsed time, in no time zone")
    slot_ms = next_ms(timing, wall_ms)
    if slot_ms is None:
        raise invalid(f"cron is {quoted(timing.cron)}, which would never fire")
    return slot_ms


def next_ms(timing: Timing, slot_ms: int) -> int | None:
    """The slot after this one, if there is one."""
    if timing.every_ms:
        return slot_ms + timing.every_ms
    # In an hour that is being repeated, a later time of day may already have had its slot.
    later = map(_as_ms, _slots(timing, _local(timing, slot_ms)))
    return next((each for each in later if each > slot_ms), None)


def latest_ms(timing: Timing, slot_ms: int, wall_ms: int) -> int:
    """The last slot by a time, given one that is no later."""
    if timing.every_ms:
        return wall_ms - (wall_ms - slot_ms) % timing.every_ms
    # Cron counts in whole seconds, and leaves out the one that it starts from.
    earlier = map(_as_ms, _slots(timing, _local(timing, wall_ms + SECOND_MS), reverse=True))
    slot_ms = max(slot_ms, next((each for each in earlier if each <= wall_ms), slot_ms))
    # Going back by the time of day passes over the first round of an hour that is being repeated.
    while (later_ms := next_ms(timing, slot_ms)) is not None and later_ms <= wall_ms:
        slot_ms = later_ms
    return slot_ms


def as_text(slot_ms: int) -> str:
    """In RFC 3339, with milliseconds only if it has any."""
    timespec = "milliseconds" if slot_ms % SECOND_MS else "seconds"
    return (_EPOCH + slot_ms * _MILLISECOND).isoformat(timespec=timespec)


def _cron_fault(timing: Timing) -> str | None:
    # CronSim would take a sixth field as the seconds, and then treat summer time differently.
    if len(_line(timing).split()) != _CRON_FIELDS:
        return "it needs five fields, from the minute to the day of the week"
    try:
        _slots(timing, _EPOCH)
    except CronSimError as error:
        return str(error).lower()
    return None


def _line(timing: Timing) -> str:
    return _NICKNAMES.get(timing.cron, timing.cron)


def _slots(timing: Timing, start: datetime, *, reverse: bool = False) -> CronSim:
    return CronSim(_line(timing), start, reverse=reverse)


def _local(timing: Timing, wall_ms: int) -> datetime:
    try:
        zone = _zone(timing.tz)
    except RefusedError:
        log.error("a schedule goes by UTC, since this node lacks its time zone", tz=timing.tz)
        zone = UTC
    return (_EPOCH + wall_ms * _MILLISECOND).astimezone(zone)


@cache
def _zone(name: str) -> tzinfo:
    if name in ("", "UTC"):
        return UTC
    # ZoneInfo takes a name as a path, and would find "localtime", which differs between nodes.
    if name not in _zone_names():
        raise invalid(f"tz is {quoted(name)}, which is not a time zone such as 'Europe/Berlin'")
    return ZoneInfo(name)


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text().split())


def _as_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND
