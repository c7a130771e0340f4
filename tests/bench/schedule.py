"""A run: the systems take turns, and only the one whose turn it is has any processes."""

import contextlib
import tempfile
import time
import traceback
from collections import Counter, deque
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tests.bench import machine
from tests.bench.load import Sizes, TrialError
from tests.bench.results import Results, Sample
from tests.bench.rows import ROWS
from tests.bench.systems import SYSTEMS
from tests.bench.systems.contract import Cluster
from tests.bench.table import number

_LOG_LINES = 5
_MOST_STOLEN = 0.08
"""A trial is taken again if a hypervisor took more of the CPU time, whatever its result."""
_MOST_RETAKES = 3


class Run:
    def __init__(self, sizes: Sizes, path: Path) -> None:
        self.id = datetime.now(UTC).isoformat(timespec="milliseconds")
        self.results = Results.read(path)
        self.failed = False
        self._sizes = sizes
        self._path = path
        self._began = time.monotonic()
        self._retakes: Counter[tuple[str, str]] = Counter()
        self._versions: dict[str, str] = {}
        self.results.runs[self.id] = {
            "sizes": str(sizes),
            "machine": machine.describe(),
            "versions": self._versions,
        }

    def play(self, rows: list[str], systems: list[str]) -> None:
        repeated = [name for name in rows if not ROWS[name].once]
        for round_number in range(self._sizes.rounds):
            # Each round has another system go first, in case the machine drifts.
            first = round_number % len(systems)
            for system in systems[first:] + systems[:first]:
                self._turn(system, repeated)
        for system in systems:
            self._turn(system, [name for name in rows if ROWS[name].once])

    def _turn(self, system: str, names: list[str]) -> None:
        waiting = deque(name for name in names if system in ROWS[name].systems)
        self._sizes.directory.mkdir(parents=True, exist_ok=True)
        while waiting:
            with tempfile.TemporaryDirectory(prefix="bench-", dir=self._sizes.directory) as scratch:
                self._use_a_cluster(system, waiting, Path(scratch).resolve())

    def _use_a_cluster(self, system: str, waiting: deque[str], directory: Path) -> None:
        """Take rows from those waiting, for as long as one cluster can serve them."""
        with contextlib.ExitStack() as running:
            try:
                options = ROWS[waiting[0]].options
                cluster = running.enter_context(SYSTEMS[system].running(directory, **options))
            except Exception as error:
                # Trying again for each row would waste minutes.
                figures = {figure for name in waiting for figure in ROWS[name].figures}
                self._record_failure(system, "start", figures, error)
                _show_logs(directory)
                waiting.clear()
                return
            self._versions[system] = cluster.version
            while True:
                name = waiting.popleft()
                if not self._measure(system, name, cluster, waiting):
                    _show_logs(directory)
                    return
                if not waiting or ROWS[name].spoils or ROWS[name].alone or ROWS[waiting[0]].alone:
                    return

    def _measure(self, system: str, name: str, cluster: Cluster, waiting: deque[str]) -> bool:
        pending, ticks = set(ROWS[name].figures), machine.cpu_ticks()
        try:
            for sample in ROWS[name].measure(cluster, self._sizes):
                stolen = machine.stolen_since(ticks)
                if stolen > _MOST_STOLEN:
                    untold = len(pending) == len(ROWS[name].figures)
                    if untold and self._may_retake(system, name):
                        self._say(system, name, f"again: the host took {stolen:.0%} of the CPU")
                        waiting.appendleft(name)
                        return True
                    notes = filter(None, [sample.note, "a trial lost CPU time to the host"])
                    sample = replace(sample, note="; ".join(notes))
                pending.discard(sample.figure)
                self._record(system, sample)
        except Exception as error:
            # The other rows are still worth their minutes.
            self._record_failure(system, name, pending, error)
            return False
        return True

    def _may_retake(self, system: str, name: str) -> bool:
        self._retakes[system, name] += 1
        return not ROWS[name].once and self._retakes[system, name] <= _MOST_RETAKES

    def _record(self, system: str, sample: Sample) -> None:
        self.results.extend(sample.figure, system, self.id).samples.append(sample)
        self.results.write(self._path)
        conditions = sample.conditions
        cpu = " ".join(f"{name} {seconds:.2f}" for name, seconds in conditions.cpu_s.items())
        parts = [
            f"{number(sample.value):>9} in {conditions.seconds:.1f} s",
            cpu and f"CPU s: {cpu}",
            "" if conditions.elections is None else f"elections: {conditions.elections}",
            sample.note,
        ]
        self._say(system, sample.figure, " | ".join(filter(None, parts)))

    def _record_failure(self, system: str, row: str, figures: set[str], error: Exception) -> None:
        self.failed = True
        if not isinstance(error, TrialError):
            traceback.print_exception(error)
        self._say(system, row, f"FAILED: {error}")
        summary = (str(error).strip() or repr(error)).splitlines()[0]
        for figure in figures:
            self.results.extend(figure, system, self.id).failures.append(summary)
        self.results.write(self._path)

    def _say(self, system: str, subject: str, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        print(f"{minutes:2}:{seconds:02} {system:9} {subject:14} {text}", flush=True)


def _show_logs(directory: Path) -> None:
    for log in sorted(directory.glob("*.log")):
        for line in log.read_text(errors="replace").splitlines()[-_LOG_LINES:]:
            print(f"      {log.stem}: {line}", flush=True)
