"""Making files durable, and naming a place in one."""

import errno
import os
import sys
from pathlib import Path
from typing import NamedTuple


class FileOffset(NamedTuple):
    path: Path
    offset: int


def flush_descriptor(descriptor: int, *, data_only: bool = False) -> None:
    """With `data_only`, metadata that a later read does not need may stay unflushed."""
    if sys.platform == "darwin":
        import fcntl

        try:
            # On macOS, fsync leaves the bytes in the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL):
                raise
            os.fsync(descriptor)  # A network volume offers nothing stronger.
    elif data_only:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def flush(*paths: Path) -> None:
    """Flush files or directories, by name.

    Never pass a database that SQLite has open: closing any descriptor of a file drops all the
    process's locks on it.
    """
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush_descriptor(descriptor)
        finally:
            os.close(descriptor)


def evict(descriptor: int) -> None:
    """Drop a flushed file from the page cache, so that reads return what is on the disk.

    When a flush fails, Linux marks the pages clean all the same. They stay readable, and the next
    flush succeeds without writing them.
    """
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
