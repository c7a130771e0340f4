"""Running `tenure-server cluster` on other ports than its own."""

import contextlib
import os
import subprocess
import sys


@contextlib.contextmanager
def cluster_command(directory, ports, gateway, python=sys.executable, **variables):
    """Yield the process and its lines, up to the one that says that it is ready."""
    moves = f"cli._CLUSTER_PORTS = {ports}; cli._GATEWAY_ADDRESS = {gateway!r}"
    program = f"from tenure_cluster import cli; {moves}; cli.main()"
    with subprocess.Popen(
        [python, "-c", program, "cluster"],
        cwd=directory,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process, [process.stdout.readline() for _ in range(5)]
        finally:
            process.terminate()
