"""A clean history passes, and each way of doctoring it is caught by the right check."""

from dataclasses import replace

import pytest

from tenure import Ledger
from tests.sim.checks import violations
from tests.sim.history import Group, GroupHistory, History, Hold, Job, Outcome, Publish, Reading

A, B, STRANGER = Job(b"a", "key"), Job(b"b", "key"), Job(b"?", None)


def held(job, attempts, at, verb, outcome=Outcome.CONFIRMED):
    """Asked for at `at`, received a second later, and settled in the two after that."""
    return Hold((0, int(job is B)), job, attempts, at, at + 1, verb, at + 2, outcome, at + 3)


def clean(lease_s=3600):
    holds = [
        held(A, 1, 10, "release"),
        held(A, 1, 20, "retry"),
        held(A, 2, 30, "complete"),
        held(B, 1, 40, "retry"),
        held(B, 2, 50, "fail"),
        held(B, 1, 60, "complete"),
    ]
    readings = [Reading(35, Ledger(2, ready=1, completed=1)), Reading(70, Ledger(2, completed=2))]
    return History(
        [GroupHistory(Group("workers", True, lease_s), holds, readings)],
        [Publish("p", job, Outcome.CONFIRMED, 1, (0, at)) for at, job in enumerate([A, B])],
        [((0, 0), A), ((0, 1), B)],
    )


def broken_promises(history):
    for seen in history.groups:
        seen.holds.sort(key=lambda hold: hold.received)
    return {text.partition(":")[0] for text in violations(history)}


def change(items, at, **fields):
    items[at] = replace(items[at], **fields)


def read(seen, at, ledger):
    seen.readings[at] = seen.readings[at]._replace(ledger=ledger)


DOCTORINGS = [
    ("lost", lambda history, _: history.log.pop()),
    ("repeated", lambda history, _: history.log.append(((0, 2), A))),
    ("invented", lambda history, _: history.log.append(((0, 2), STRANGER))),
    ("invented", lambda history, _: change(history.publishes, 0, outcome=Outcome.REFUSED)),
    ("invented", lambda _, seen: change(seen.holds, 0, job=STRANGER)),
    ("gap", lambda history, _: history.log.pop(0)),
    ("reordered", lambda history, _: history.publishes.reverse()),
    ("two leases", lambda _, seen: change(seen.holds, 0, settling=21.5)),
    ("two leases", lambda _, seen: seen.holds.append(Hold((0, 0), A, 1, 14, 15))),
    ("delivered after complete", lambda _, seen: seen.holds.append(held(A, 3, 35, "complete"))),
    ("delivered after complete", lambda _, seen: seen.holds.append(Hold((0, 1), B, 1, 64, 9999))),
    ("attempts fell", lambda _, seen: change(seen.holds, 2, attempts=1)),
    ("attempt wasted", lambda _, seen: change(seen.holds, 1, attempts=2)),
    ("attempt wasted", lambda _, seen: change(seen.holds, 0, outcome=Outcome.REFUSED)),
    ("skipped", lambda _, seen: seen.holds.pop()),
    ("out of turn", lambda _, seen: seen.holds.append(held(B, 1, 25, "release"))),
    ("ledger", lambda _, seen: read(seen, 0, Ledger(2, completed=1))),
    ("ledger", lambda _, seen: read(seen, 1, Ledger(3, completed=3))),
    ("stale read", lambda _, seen: read(seen, 0, Ledger(2, ready=2))),
    ("stale read", lambda _, seen: read(seen, 0, Ledger(1, completed=1))),
]


def test_a_clean_history_breaks_no_promise():
    assert broken_promises(clean()) == set()


def test_a_delivery_that_arrives_after_its_lease_has_lapsed_breaks_no_promise():
    history = clean(lease_s=2)
    stale = Hold((0, 0), A, 1, 5, 34, "complete", 35, Outcome.REFUSED, 36)
    history.groups[0].holds.append(stale)

    assert broken_promises(history) == set()


@pytest.mark.parametrize(("promise", "doctor"), DOCTORINGS, ids=[each[0] for each in DOCTORINGS])
def test_a_doctored_history_is_caught(promise, doctor):
    history = clean()

    doctor(history, history.groups[0])

    assert promise in broken_promises(history)
