"""Real nodes, each of which advertises its relay's address and listens on another port."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tenure_cluster.local import LocalCluster, free_ports
from tests.chaos import disks
from tests.chaos.partitions import Partitions
from tests.cluster.vitals import peak_memory


class RelayedCluster(LocalCluster):
    def __init__(self, directory: Path, nodes: int = 3) -> None:
        super().__init__(directory, nodes=nodes, environment=disks.ENVIRONMENT)
        self.founders = frozenset(self.names)
        self.partitions = Partitions(self.addresses)
        self.peak_memory_bytes = 0
        """The most that any node has had, even one that was then killed. Only Linux tells."""
        self._real_ports: dict[str, int] = {}

    @property
    def address(self) -> str:
        return ",".join(self.addresses[name] for name in self.names)

    def start(self, name: str, *options: str) -> None:
        if name not in self._real_ports:
            [self._real_ports[name]] = free_ports(1)
            self.partitions.relay(name, self._real_ports[name])
        super().start(name, f"--listen=127.0.0.1:{self._real_ports[name]}", *options)

    def kill(self, name: str) -> None:
        self.read_peak_memory()
        super().kill(name)

    def read_peak_memory(self) -> None:
        for name in self.processes if sys.platform == "linux" else ():
            with suppress(ProcessLookupError):  # A removed node exits by itself.
                self.peak_memory_bytes = max(self.peak_memory_bytes, peak_memory(self, name))

    def wipe(self, name: str) -> None:
        if name in self.processes:
            self.kill(name)
        shutil.rmtree(self.data_dir(name), ignore_errors=True)

    def scrap(self, name: str) -> None:
        """Leave nothing of a node but its log."""
        self.wipe(name)
        if self._real_ports.pop(name, None):
            self.partitions.drop_relay(name)
        if name not in self.founders:  # The other founders keep their --peers, however stale.
            del self.addresses[name]

    def close(self) -> None:
        super().close()
        self.partitions.close()
