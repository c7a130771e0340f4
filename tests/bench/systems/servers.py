"""The server processes of a peer."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from tests.bench.load import TrialError

T = TypeVar("T")

NODES = ("a", "b", "c")
_READY_TIMEOUT_S = 90
_ATTEMPT_TIMEOUT_S = 10


class Servers:
    """Kills what it started when the block ends: the data is of no further use."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()

    @property
    def pids(self) -> dict[str, int]:
        return {node: self._processes[node].pid for node in NODES}

    def terms(self) -> None:
        return None

    def signal(self, node: str, number: signal.Signals) -> None:
        self._processes[node].send_signal(number)

    def _start(
        self, name: str, command: Sequence[object], environment: Mapping[str, object] | None = None
    ) -> None:
        added = {key: str(value) for key, value in (environment or {}).items()}
        with (self.directory / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                # Even if this process is killed, the server does not outlive it.
                ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | added,
                start_new_session=True,
            )

    def _once_ready(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call that fails while the cluster is forming or electing."""
        deadline = time.monotonic() + _READY_TIMEOUT_S
        while True:
            try:
                return asyncio.run(asyncio.wait_for(attempt(), _ATTEMPT_TIMEOUT_S))
            except Exception as error:
                for name, process in self._processes.items():
                    if process.poll() not in (None, -signal.SIGKILL):
                        raise TrialError(f"server {name} exited") from error
                if time.monotonic() > deadline:
                    raise TrialError(f"the cluster is not ready: {error!r}") from error
                time.sleep(0.2)
