"""The checks that no knockout reaches: a clean history passes, and a doctored one is caught."""

from collections import Counter

import pytest

from tests.sim.history import Outcome
from tests.sim.jobs.checks import violations
from tests.sim.jobs.history import EVERY_MS, Job, JobHistory, Limits, Settlement, Step
from tests.sim.jobs.slots import Slots

A, B = Job(b"a", "key"), Job(b"b", "key")
ONE_AT_A_TIME = Limits(max_inflight=1, per_second=1, burst=1, max_per_key=1)


def step(second, leased=(), ended=()):
    return Step(0, second, 1000 * second, ONE_AT_A_TIME, 2, leased, {*leased}, {*ended})


def clean():
    """Every limit is reached, and none is exceeded."""
    return JobHistory(
        steps=[step(1, leased=[0]), step(2, leased=[1], ended=[0]), step(3, ended=[1])],
        settlements=[
            Settlement((0, 0), b"stale", (b"never",), Outcome.REFUSED),
            Settlement((0, 0), b"done", (b"next",), Outcome.UNKNOWN),
            Settlement((0, 1), None, (), Outcome.CONFIRMED),
        ],
        receipts=[((0, 0), A), ((0, 1), B)],
        endings=[((0, 0), b"done"), ((0, 1), None)],
        fired=[500],
        log={(0, 0): A, (0, 1): B},
        handed_on=[b"next"],
        ticks=[500],
    )


def broken_promises(history):
    return {text.partition(":")[0] for text in violations(history, Counter())}


def change_step(history, at, **fields):
    history.steps[at] = history.steps[at]._replace(**fields)


DOCTORINGS = [
    ("lost", lambda history: history.receipts.append(((0, 2), A))),
    ("repeated", lambda history: history.log.update({(0, 1): A})),
    ("over rate", lambda history: change_step(history, 1, time_ms=1999)),
    ("over pause", lambda history: change_step(history, 1, limits=Limits(paused=True))),
    ("not by offset", lambda history: change_step(history, 0, leased=[1], inflight={1})),
    ("leased after its end", lambda history: history.steps.append(step(4, leased=[0]))),
    ("leased before its time", lambda history: history.log.update({(0, 0): Job(b"", delay_ms=1)})),
    ("wrong result", lambda history: history.endings.append(((0, 0), b"stale"))),
    ("wrong result", lambda history: history.endings.append(((0, 1), "expired"))),
    ("slot lost", lambda history: history.ticks.clear()),
    ("slot doubled", lambda history: history.ticks.append(500)),
]


def test_a_clean_history_of_jobs_breaks_no_promise():
    assert broken_promises(clean()) == set()


@pytest.mark.parametrize(("promise", "doctor"), DOCTORINGS, ids=[each[0] for each in DOCTORINGS])
def test_a_doctored_history_of_jobs_is_caught(promise, doctor):
    history = clean()

    doctor(history)

    assert promise in broken_promises(history)


@pytest.mark.parametrize(
    ("promise", "wall_ms", "slot_ms"),
    [("slot early", -1, 0), ("slot invented", 1, 1), ("slot skipped", 10_000, EVERY_MS)],
)
def test_a_slot_out_of_place_is_caught(promise, wall_ms, slot_ms):
    slots = Slots([], Counter())
    slots.declared(first_ms=0)

    with pytest.raises(AssertionError, match=promise):
        slots.fired(shard=0, term=1, wall_ms=wall_ms, slot_ms=slot_ms)
