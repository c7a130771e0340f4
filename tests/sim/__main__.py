"""Run many seeds of the simulation, or replay one with its trace."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from multiprocessing import Pool

from tests.sim.counts import print_counts
from tests.sim.simulation import Result, seeds_where, simulate

_PROGRESS_PERIOD_S = 30.0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.sim", description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, help="how many (default: 300)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--moving", action="store_true", help="only seeds that change members")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use (default: 1)")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one seed's trace")
    options = parser.parse_args()
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs must be 1 or more")
    # Otherwise every full collection walks all the imported modules again.
    gc.freeze()
    if options.replay is not None:
        return _replay(options.replay)
    seeds = seeds_where(lambda plan: plan.story or not options.moving, options.first)
    return _search(list(islice(seeds, options.seeds)), options.jobs)


def _replay(seed: int) -> int:
    result = simulate(seed, verbose=True)
    if result.error:
        traceback.print_exception(result.error, file=sys.stdout)
    print(f"seed {seed} {'failed' if result.error else 'passed'}; digest {result.digest}")
    return bool(result.error)


def _search(seeds: list[int], jobs: int) -> int:
    faults, counts, failed = Counter(), Counter(), []
    began = reported = time.monotonic()
    for done, result in enumerate(_results(seeds, jobs), 1):
        faults += result.faults
        counts += result.counts
        if result.error:
            failed.append(result.seed)
            print(result.describe_failure(), flush=True)
        if time.monotonic() > reported + _PROGRESS_PERIOD_S:
            reported = time.monotonic()
            progress = f"{done:,} seeds, through seed {result.seed}: {len(failed)} failed"
            print(f"{progress}, {reported - began:.0f} s", flush=True)
    print_counts("Faults injected", faults)
    print_counts("What happened", counts)
    print(f"\n{len(seeds):,} seeds from {seeds[0]}: {len(failed)} failed", *failed)
    return bool(failed)


def _results(seeds: list[int], jobs: int) -> Iterator[Result]:
    if jobs == 1:
        yield from map(simulate, seeds)
    else:
        with Pool(jobs) as pool:
            yield from pool.imap(simulate, seeds, chunksize=10)


if __name__ == "__main__":
    sys.exit(main())
