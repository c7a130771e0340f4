"""Charts, as paths for an SVG that stretches to any size. Their labels are HTML around it."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from tenure._web.dashboard.display import figures
from tenure._web.dashboard.monitoring import history
from tenure._web.dashboard.monitoring.history import GroupKey, History, Point

_WIDTH, _HEIGHT = 1000, 100
"""The viewBox of the templates."""
_CHART_POINTS, _SPARKLINE_POINTS = 90, 30
_GRID_STEPS = 4
_SERIES = {
    "published_per_s": ("Published", "published"),
    "completed_per_s": ("Completed", "completed"),
    "ready": ("Ready", "ready"),
    "dead": ("Dead", "dead"),
}
"""For each field of a `Point`, its label and the class that gives its colour."""


class Curve(NamedTuple):
    label: str
    colour: str
    path: str
    area: str


class Chart(NamedTuple):
    lines: list[Curve]
    """Empty until there are samples enough."""
    y_labels: list[str]
    """From the top down."""
    x_labels: list[str]
    readouts: list[tuple[float, int, list[str]]]
    """For the pointer: each point's x from 0 to 1, its Unix time, and each line's value."""


class Charts:
    """Draws from one history, as of one moment. A `key` of None stands for all groups together."""

    def __init__(self, past: History) -> None:
        self._now = time.monotonic()
        self._window_s = past.window_s(self._now)
        self._fine = past.spaced(self._now, _CHART_POINTS)
        self._coarse = past.spaced(self._now, _SPARKLINE_POINTS)

    @property
    def minutes(self) -> int:
        return self._window_s // 60

    def chart(self, key: GroupKey | None, *fields: str) -> Chart:
        points = history.points(self._fine, key)
        step = _grid_step(_highest(points, fields) / _GRID_STEPS)
        xs = [self._x(each.at) for each in points]
        wall_offset_s = time.time() - self._now
        return Chart(
            lines=_lines(points, xs, fields, step * _GRID_STEPS),
            y_labels=[figures.short(step * each) for each in range(_GRID_STEPS, -1, -1)],
            x_labels=[f"{self.minutes} min ago", f"{self.minutes / 2:g} min", "now"],
            readouts=[
                (round(x, 4), round(each.at + wall_offset_s), _values(each, fields))
                for x, each in zip(xs, points, strict=True)
            ],
        )

    def sparkline(self, key: GroupKey | None, *fields: str) -> list[Curve]:
        """It has no axes, so it takes the whole width however little history there is."""
        points = history.points(self._coarse, key)
        xs = [index / max(len(points) - 1, 1) for index in range(len(points))]
        return _lines(points, xs, fields, _highest(points, fields) or 1)

    def _x(self, at: float) -> float:
        return max(0, 1 - (self._now - at) / self._window_s)


def _highest(points: Sequence[Point], fields: Sequence[str]) -> float:
    return float(max((getattr(each, field) for each in points for field in fields), default=0))


def _grid_step(least: float) -> float:
    """Return the smallest round number that is at least this, and at least 1."""
    magnitude = 10.0 ** math.floor(math.log10(max(least, 1)))
    steps = (magnitude * factor for factor in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10))
    return next(step for step in steps if step >= least and step.is_integer())


def _lines(
    points: Sequence[Point], xs: Sequence[float], fields: Sequence[str], top: float
) -> list[Curve]:
    if len(points) < 2:
        return []
    scaled_xs = [f"{x * _WIDTH:.0f}" for x in xs]
    lines = []
    for field in fields:
        ys = [f"{(1 - getattr(each, field) / top) * _HEIGHT:.1f}" for each in points]
        path = "M" + "L".join(map(",".join, zip(scaled_xs, ys, strict=True)))
        lines.append(Curve(*_SERIES[field], path, f"{path}V{_HEIGHT}H{scaled_xs[0]}Z"))
    return lines


def _values(point: Point, fields: Sequence[str]) -> list[str]:
    values = [getattr(point, field) for field in fields]
    return [figures.count(v) if isinstance(v, int) else f"{figures.rate(v)}/s" for v in values]
