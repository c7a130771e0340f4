"""Kill, pause, partition, slow down and flood real nodes, and judge what their clients saw."""

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.run import Verdict, run
from tests.sim.counts import print_counts

_PROBLEMS_SHOWN = 20


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of faults (default: 60)")
    parser.add_argument("--nodes", type=int, choices=[3, 5], default=3)
    parser.add_argument(
        "--replace", action="store_true", help="meanwhile replace every node, again and again"
    )
    options = parser.parse_args()
    if not 0 < options.seconds <= 36_000:
        parser.error("--seconds must be above 0 and at most 36000")
    # The client warns of each leader that it loses, which here is the point.
    logging.getLogger("tenure").setLevel(logging.ERROR)
    directory = Path(tempfile.mkdtemp(prefix="tenure-chaos-"))
    print(f"The nodes' data and logs are in {directory}, and are kept if the run fails.")
    verdict = asyncio.run(run(directory, options.seconds, options.nodes, replace=options.replace))
    status = report(verdict)
    if status == 0:
        shutil.rmtree(directory)
    return status


def report(verdict: Verdict) -> int:
    """Print the verdict, and return the exit status."""
    print_counts("Faults injected", verdict.faults)
    print_counts("What happened", verdict.counts)
    if verdict.problems:
        print("", *verdict.problems[:_PROBLEMS_SHOWN], sep="\n")
        print(f"\nFAILED: {len(verdict.problems):,} problem(s)")
        return 1
    print("\nPASSED: nothing lost, repeated, invented, leased twice or out of turn")
    return 0


if __name__ == "__main__":
    sys.exit(main())
