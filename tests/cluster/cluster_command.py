"""Running `tenure-server cluster` on other ports than its own."""

import contextlib
import os
import subprocess
import sys


@contextlib.contextmanager
def cluster_command(directory, ports, gateway, python=sys.executable, **variables):
    """Yield the process, its first four lines, and its line about the gateway."""
    moves = f"cli._CLUSTER_PORTS = {ports}; cli._GATEWAY_ADDRESS = {gateway!r}"
    program = f"from tenure_cluster import cli; {moves}; cli.main()"
    with subprocess.Popen(
        [python, "-c", program, "cluster"],
        cwd=directory,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            lines = [process.stdout.readline() for _ in range(4)]
            assert lines[-1].startswith("Ready") or not lines[-1]
            yield process, lines, process.stderr.readline()
        finally:
            process.terminate()
