"""Tenure's promises, checked against what clients saw. The chaos run uses them too.

A delivery can arrive after its lease has lapsed, so the order of arrival proves nothing by
itself. The checks on leases therefore reason from the holds that were provably live on arrival:
those arrive in the order in which they were granted.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter

from tests.sim.history import Group, GroupHistory, History, Hold, Outcome, Place

_ROUNDING_S = 0.005
"""A shard's time counts whole milliseconds."""
_COUNTS = attrgetter("published", "ready", "delayed", "inflight", "completed", "dead", "discarded")


def violations(history: History) -> list[str]:
    """Each starts with the name of the promise that was broken, and a colon."""
    found = [*_stored_once(history), *_stored_in_order(history)]
    for each in history.groups:
        found += (f"{text} (group {each.group.name})" for text in _of_group(history, each))
    return found


def _of_group(history: History, seen: GroupHistory) -> Iterator[str]:
    log, group = dict(history.log), seen.group
    by_place: defaultdict[Place, list[Hold]] = defaultdict(list)
    for hold in seen.holds:
        by_place[hold.place].append(hold)
        if log.get(hold.place) != hold.job:
            yield f"invented: {hold} is not what the log has there"
    for holds in by_place.values():
        yield from _one_live_lease(group, holds)
        yield from _complete_is_final(group, holds)
        yield from _attempts_never_fall(group, holds)
        if group.is_patient:
            yield from _only_retries_cost_attempts(holds)
    for place in log:
        if not any(hold.may_have("complete") for hold in by_place[place]):
            yield f"skipped: no worker completed {place}"
    if group.ordered:
        yield from _keys_in_order(history, by_place)
    yield from _ledger_balances(history, seen)


# The log.


def _stored_once(history: History) -> Iterator[str]:
    log = dict(history.log)
    for publish in history.publishes:
        if publish.outcome is Outcome.CONFIRMED and log.get(publish.place) != publish.job:
            yield f"lost: {publish}, but the log has {log.get(publish.place)} there"
    sent = {each.job for each in history.publishes if each.outcome is not Outcome.REFUSED}
    for job, copies in Counter(job for _, job in history.log).items():
        if job not in sent:
            yield f"invented: {job} was never published, or was refused"
        if copies > 1:
            yield f"repeated: {job} is stored {copies} times"


def _stored_in_order(history: History) -> Iterator[str]:
    ends: Counter[int] = Counter()
    for (shard, offset), _ in history.log:
        if offset != ends[shard]:
            yield f"gap: shard {shard} has offset {offset} where {ends[shard]} belongs"
        ends[shard] = offset + 1
    latest: dict[tuple[str, int], int] = {}
    for publish in history.publishes:
        if publish.place is not None and not publish.duplicate:
            shard, offset = publish.place
            if offset <= latest.get((publish.producer, shard), -1):
                yield f"reordered: {publish} is stored ahead of an earlier one"
            latest[publish.producer, shard] = offset


# One record in one group.


def _live_until(group: Group, hold: Hold) -> float:
    """Until when nobody else can have been granted the record."""
    if hold.outcome is Outcome.CONFIRMED:
        return hold.settling
    return min(hold.settling, hold.asked + group.lease_s - _ROUNDING_S)


def _live(group: Group, holds: list[Hold]) -> list[Hold]:
    return [hold for hold in holds if hold.received <= _live_until(group, hold)]


def _one_live_lease(group: Group, holds: list[Hold]) -> Iterator[str]:
    for first, second in pairwise(_live(group, holds)):
        if second.received < _live_until(group, first):
            yield f"two leases: {second} came while {first} was live"


def _complete_is_final(group: Group, holds: list[Hold]) -> Iterator[str]:
    done = next((hold for hold in holds if hold.did("complete")), None)
    if done is None:
        return
    live = _live(group, holds)
    redriven = any(hold.may_have("fail") for hold in holds)
    for hold in holds:
        if (
            hold.asked > done.ended
            or (hold.received > done.received and hold in live)
            or (hold.attempts > done.attempts and not redriven)
        ):
            yield f"delivered after complete: {hold} followed {done}"


def _attempts_never_fall(group: Group, holds: list[Hold]) -> Iterator[str]:
    live, least = _live(group, holds), 1
    for hold in holds:
        if hold in live:
            if hold.attempts < least:
                yield f"attempts fell: {hold} should be at attempt {least} or later"
            least = hold.attempts + (not hold.may_have("release"))
        if hold.may_have("fail"):
            least = 1


def _only_retries_cost_attempts(holds: list[Hold]) -> Iterator[str]:
    most = 1
    for hold in holds:
        if hold.attempts > most:
            yield f"attempt wasted: {hold} should be at attempt {most}"
        if hold.outcome is Outcome.REFUSED:
            yield f"attempt wasted: {hold} lost a lease that had not run out"
        most = 1 if hold.did("fail") else most + hold.may_have("retry", "retry_after")


# A whole group.


def _keys_in_order(history: History, by_place: dict[Place, list[Hold]]) -> Iterator[str]:
    free_from: dict[str, float] = {}
    for place, job in history.log:
        if job.key is None:
            continue
        holds, turn = by_place[place], free_from.get(job.key, -math.inf)
        if holds and holds[0].received < turn:
            yield f"out of turn: {holds[0]} came before an earlier record of its key was done"
        ends = (hold.settling for hold in holds if hold.may_have("complete", "fail"))
        free_from[job.key] = max(turn, min(ends, default=math.inf))


def _ledger_balances(history: History, seen: GroupHistory) -> Iterator[str]:
    stored = sorted(each.ended for each in history.publishes if each.place and not each.duplicate)
    completed = sorted(hold.ended for hold in seen.holds if hold.did("complete"))
    for began, ledger in seen.readings:
        published, *states = _COUNTS(ledger)
        if published != sum(states) or min(states) < 0:
            yield f"ledger: {ledger} does not balance"
        if published < bisect_left(stored, began) or ledger.completed < bisect_left(
            completed, began
        ):
            yield f"stale read: {ledger} lacks writes that were confirmed before {began}"
    last = seen.readings[-1].ledger
    if not last.published == last.completed == len(history.log):
        yield f"ledger: it ends as {last}, but the log has {len(history.log)} records"
