"""The promises of job control, checked at the end of a run. `slots` has those on firing."""

from collections import Counter
from collections.abc import Iterator

from tests.sim.history import Outcome
from tests.sim.jobs.history import SHARDS, JobHistory
from tests.sim.jobs.leases import LeaseReplay


def violations(history: JobHistory, counts: Counter[str]) -> list[str]:
    """Each starts with the name of the promise that was broken. `counts` gets what was reached."""
    found = [*_stored_as_confirmed(history), *_nothing_leased_once_stopped(history)]
    for shard in range(SHARDS):
        found += LeaseReplay(history, shard, counts).violations()
    return [*found, *_endings_as_given(history), *_handed_on_once(history), *_ticked_once(history)]


def _stored_as_confirmed(history: JobHistory) -> Iterator[str]:
    for place, job in history.receipts:
        if history.log.get(place) != job:
            yield f"lost: {job} was confirmed at {place}"
    for job, copies in Counter(history.log.values()).items():
        if copies > 1:
            yield f"repeated: {job} is stored {copies} times"


def _nothing_leased_once_stopped(history: JobHistory) -> Iterator[str]:
    cancelled = [each for each in history.cancels if each.outcome is Outcome.CONFIRMED]
    for step in history.steps:
        for pause in history.pauses if step.leased else ():
            if pause.returned < step.applied < pause.resumed:
                yield f"leased in a pause: {step} came within {pause}"
        for cancel in cancelled:
            shard, offset = cancel.place
            if shard == step.shard and offset in step.leased and step.applied > cancel.returned:
                yield f"leased after a cancel: {step} followed {cancel}"


def _endings_as_given(history: JobHistory) -> Iterator[str]:
    told = [(each.place, each.ending, each.outcome) for each in history.settlements]
    told += [(each.place, "cancelled", each.outcome) for each in history.cancels]
    possible = {(place, ending) for place, ending, outcome in told if outcome != Outcome.REFUSED}
    possible |= {(place, "expired") for place, job in history.log.items() if job.expires_ms}
    final = dict(history.endings)
    for place, ending in history.endings:
        if (place, ending) not in possible or ending != final[place]:
            yield f"wrong result: {place} was read as {ending!r}, and last as {final[place]!r}"
    for place, ending, outcome in told:
        if outcome is Outcome.CONFIRMED and ending != final[place]:
            yield f"wrong result: {place} was ended with {ending!r}, but has {final[place]!r}"


def _handed_on_once(history: JobHistory) -> Iterator[str]:
    """A job's result tells which completion took effect, even if its worker never heard."""
    final = dict(history.endings)
    owed = [
        payload
        for each in history.settlements
        if each.ending == final[each.place]
        for payload in each.hand_ons
    ]
    stored = Counter(history.handed_on)
    for payload, copies in stored.items():
        if payload not in owed:
            yield f"hand-on invented: {payload!r} is of a completion that took no effect"
        if copies > 1:
            yield f"hand-on doubled: {payload!r} is stored {copies} times"
    yield from (f"hand-on lost: {payload!r}" for payload in owed if payload not in stored)


def _ticked_once(history: JobHistory) -> Iterator[str]:
    ticks, fired = Counter(history.ticks), Counter(history.fired)
    yield from (f"slot lost: {slot_ms} fired, but has no record" for slot_ms in fired - ticks)
    yield from (f"slot doubled: {slot_ms} has a record too many" for slot_ms in ticks - fired)
