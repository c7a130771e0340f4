"""Samples, and the JSON file in which runs gather them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Conditions:
    seconds: float
    cpu_s: dict[str, float] = field(default_factory=dict)
    elections: int | None = None
    """None where nobody counted: for a peer, or across a fault or a restart."""


@dataclass(frozen=True)
class Sample:
    figure: str
    value: float
    conditions: Conditions
    note: str = ""


@dataclass
class Series:
    """The samples of one figure for one system, all from one run."""

    run: str
    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def values(self) -> list[float]:
        return [sample.value for sample in self.samples]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def elections(self) -> int | None:
        counts = [sample.conditions.elections for sample in self.samples]
        return None if None in counts else sum(counts)


@dataclass
class Results:
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the time that each began: its command, its machine and the systems' versions."""
    figures: dict[str, dict[str, Series]] = field(default_factory=dict)
    """By figure and system."""

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text())
        figures = {
            figure: {system: _series(**series) for system, series in systems.items()}
            for figure, systems in stored["figures"].items()
        }
        return cls(stored["runs"], figures)

    def write(self, path: Path) -> None:
        cited = {series.run for systems in self.figures.values() for series in systems.values()}
        stored = asdict(self) | {"runs": {run: self.runs[run] for run in sorted(cited)}}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".partial")
        draft.write_text(json.dumps(stored, indent=1) + "\n")
        draft.replace(path)

    def get(self, figure: str, system: str) -> Series | None:
        return self.figures.get(figure, {}).get(system)

    def extend(self, figure: str, system: str, run: str) -> Series:
        """The series that a run adds to. It replaces that of an earlier run."""
        series = self.get(figure, system)
        if series is None or series.run != run:
            series = self.figures.setdefault(figure, {})[system] = Series(run)
        return series


def _series(run: str, samples: list[dict[str, Any]], failures: list[str]) -> Series:
    parsed = [Sample(**each | {"conditions": Conditions(**each["conditions"])}) for each in samples]
    return Series(run, parsed, failures)
