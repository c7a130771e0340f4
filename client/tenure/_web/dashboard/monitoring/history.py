"""Half an hour of every group's counts, for rates and charts.

The cluster keeps no history, so a gateway has only what it has sampled since it started. A sample
is one flat array with a row for each group. The more groups there are, the further apart the
samples that are kept, so that the whole stays within `_MAX_ROWS`.
"""

from array import array
from bisect import bisect_right
from collections.abc import Mapping
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from tenure._display import rates
from tenure._types.results import Ledger

GroupKey = tuple[str, str]
"""A stream's name and a group's."""

SPAN_S = 1800
_MAX_ROWS = 500_000
_MIN_STEP_S = 2.0
_WINDOWS_S = (120, 300, 600, 900, SPAN_S)
_at = attrgetter("at")


class Counts(NamedTuple):
    published: int = 0
    completed: int = 0
    ready: int = 0
    dead: int = 0


class Point(NamedTuple):
    """The counts at one time, with the rates since an earlier one."""

    at: float
    published_per_s: float
    completed_per_s: float
    ready: int
    dead: int


_WIDTH = len(Counts._fields)
_counts_of = attrgetter(*Counts._fields)


class Sample(NamedTuple):
    at: float
    rows: Mapping[GroupKey, int]
    """Each group's row in `values`. Samples share it for as long as the groups stay the same."""
    values: "array[int]"
    total: Counts
    """Its `published` and `completed` add up increases, so a deleted group does not lower them."""

    def of(self, key: GroupKey | None) -> Counts | None:
        """Return one group's counts if it existed then, or with None the total."""
        if key is None:
            return self.total
        row = self.rows.get(key)
        return None if row is None else Counts(*self.values[row * _WIDTH : (row + 1) * _WIDTH])


class History:
    def __init__(self) -> None:
        self._samples: list[Sample] = []

    def add(self, at: float, ledgers: Mapping[GroupKey, Ledger]) -> None:
        samples = self._samples
        if samples and list(samples[-1].rows) == list(ledgers):
            rows = samples[-1].rows
        else:
            rows = {key: row for row, key in enumerate(ledgers)}
        values = array("q", (count for each in ledgers.values() for count in _counts_of(each)))
        samples.append(Sample(at, rows, values, self._total(ledgers)))
        step_s = max(_MIN_STEP_S, SPAN_S * len(rows) / _MAX_ROWS)
        if len(samples) > 2 and samples[-2].at - samples[-3].at < step_s:
            del samples[-2]
        while len(samples) > 2 and samples[1].at < at - SPAN_S:
            del samples[0]

    def before(self, age_s: float) -> Sample:
        """Return the latest sample that is this much older than the newest, or else the oldest."""
        index = bisect_right(self._samples, self._samples[-1].at - age_s, key=_at)
        return self._samples[max(index - 1, 0)]

    def window_s(self, now: float) -> int:
        """How far back a chart goes. It starts short, so that a new gateway's is not empty."""
        age_s = now - self._samples[0].at if self._samples else 0
        return next((each for each in _WINDOWS_S if each >= age_s), SPAN_S)

    def spaced(self, now: float, count: int) -> list[Sample]:
        """Return about this many samples from the window, the newest among them."""
        window_s = self.window_s(now)
        # Take the first sample of each fixed time slot. Slots that moved with `now` would pick
        # other samples, and change a chart's shape, at each refresh.
        firsts: dict[float, Sample] = {}
        for sample in self._samples:
            if sample.at >= now - window_s:
                firsts.setdefault(sample.at // (window_s / count), sample)
        return [*list(firsts.values())[: -1 if len(firsts) > 1 else None], *self._samples[-1:]]

    def _total(self, ledgers: Mapping[GroupKey, Ledger]) -> Counts:
        published = completed = 0
        if self._samples:
            last = self._samples[-1]
            published, completed = last.total.published, last.total.completed
            for key, ledger in ledgers.items():
                if before := last.of(key):
                    published += max(ledger.published - before.published, 0)
                    completed += max(ledger.completed - before.completed, 0)
        ready = sum(each.ready for each in ledgers.values())
        return Counts(published, completed, ready, sum(each.dead for each in ledgers.values()))


def point(earlier: Sample, later: Sample, key: GroupKey | None) -> Point | None:
    """Return None unless both samples have the group, and rates can be worked out from them."""
    before, after = earlier.of(key), later.of(key)
    if before is None or after is None:
        return None
    found = rates.between(before, after, later.at - earlier.at)
    return found and Point(later.at, *found, after.ready, after.dead)


def points(samples: list[Sample], key: GroupKey | None) -> list[Point]:
    return [each for pair in pairwise(samples) if (each := point(*pair, key))]
