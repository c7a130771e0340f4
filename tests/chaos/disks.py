"""Slow disks without root: each flush of a node first sleeps as long as a file tells it to."""

import os
from pathlib import Path

from tenure_cluster.local import LocalCluster

ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(Path(__file__).with_name("in_node")), os.environ.get("PYTHONPATH")])
    )
}
"""What a node must be started with."""


class Disks:
    def __init__(self, cluster: LocalCluster) -> None:
        self._cluster = cluster

    @property
    def slow_flushes(self) -> int:
        return sum(each.stat().st_size for each in self._cluster.directory.glob("*.slow-flushes"))

    def slow_down(self, node: str, delay_s: float) -> None:
        self._delay_file(node).write_text(str(delay_s))

    def heal(self) -> None:
        for node in self._cluster.names:
            self._delay_file(node).unlink(missing_ok=True)

    def _delay_file(self, node: str) -> Path:
        return Path(f"{self._cluster.data_dir(node)}.flush-delay")
