"""`tenure web` as a child process, beside a local cluster."""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_START_TIMEOUT_S = 30.0
_STOP_TIMEOUT_S = 5.0


@contextlib.contextmanager
def local_gateway(listen: str, address: str, log_file: Path) -> Iterator[str]:
    """Run a gateway to the nodes at `address`. Yield a line on where it serves, or why not."""
    command = [sys.executable, "-m", "tenure._cli", "web", "--listen", listen, "--address", address]
    with log_file.open("ab") as log:
        # As with the nodes, its standard input closes however this process ends, which stops it.
        process = subprocess.Popen(
            [*command, "--stop-with-parent"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # $TENURE_TLS_CA and the like are meant for some other cluster.
            env={k: v for k, v in os.environ.items() if not k.startswith("TENURE_")},
            start_new_session=True,
        )
    with process:
        try:
            yield _announcement(process, log_file)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_S)
            process.kill()


def _announcement(process: subprocess.Popen[str], log_file: Path) -> str:
    assert process.stdout is not None
    if not select.select([process.stdout], [], [], _START_TIMEOUT_S)[0]:
        return f"no dashboard yet: see {log_file}"
    if serving := process.stdout.readline():
        return f"dashboard and HTTP API: {serving.split()[-1]}, pid {process.pid}, {log_file}"
    process.wait()
    *_, cause = log_file.read_text(errors="replace").splitlines() or ["it exited"]
    return f"no dashboard, since `tenure web` says: {cause.removeprefix('tenure: ')}"
