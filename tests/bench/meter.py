"""What goes on beside a figure: CPU time and elections."""

import time
from typing import NamedTuple

from tests.bench.child import Child
from tests.bench.machine import cpu_seconds
from tests.bench.results import Conditions
from tests.bench.systems.contract import Cluster


class Process(NamedTuple):
    """A process to meter that is not a `Child`."""

    name: str
    pid: int


class Meter:
    """Counts from its creation."""

    def __init__(self, cluster: Cluster, *children: Child | Process) -> None:
        self._cluster = cluster
        self._terms = cluster.terms()
        self._pids = {**cluster.pids, **{child.name: child.pid for child in children}}
        self._cpu_s = {name: cpu_seconds(pid) for name, pid in self._pids.items()}
        self.started_at = time.monotonic()

    def elapsed_s(self) -> float:
        return time.monotonic() - self.started_at

    def read(self) -> Conditions:
        elapsed_s = self.elapsed_s()
        cpu_s = {name: cpu_seconds(pid) - self._cpu_s[name] for name, pid in self._pids.items()}
        elections = None if self._terms is None else self._cluster.terms() - self._terms
        return Conditions(elapsed_s, cpu_s, elections)
