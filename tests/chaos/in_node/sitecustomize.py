"""Python runs this as a node starts. It slows the node's flushes when `tests.chaos.disks` asks.

It needs no C compiler, but so reaches only the flushes that Python makes: those of the journals and
directories, and not SQLite's own.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path


def _slowed(flush, data_dir):
    def slow_flush(descriptor):
        with suppress(FileNotFoundError):
            time.sleep(float(Path(f"{data_dir}.flush-delay").read_text() or 0))
            with Path(f"{data_dir}.slow-flushes").open("ab") as tally:
                tally.write(b".")
        flush(descriptor)

    return slow_flush


if "--data-dir" in sys.orig_argv:
    _data_dir = sys.orig_argv[sys.orig_argv.index("--data-dir") + 1]
    for _name in {"fsync", "fdatasync"}.intersection(dir(os)):
        setattr(os, _name, _slowed(getattr(os, _name), _data_dir))
