"""All of a replica's own file access, so that a simulation can substitute another disk."""

import errno
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tenure_proto._files import evict, flush, flush_descriptor

_CANNOT_RESERVE = (errno.EOPNOTSUPP, errno.EINVAL)
"""What musl and FreeBSD say of a file system without fallocate."""


class File:
    """An open file. What is written is durable only after `flush`."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def write(self, offset: int, parts: Sequence[bytes]) -> None:
        written = os.pwritev(self._descriptor, parts, offset)
        while written < sum(map(len, parts)):
            written += os.pwrite(self._descriptor, b"".join(parts)[written:], offset + written)

    def flush(self) -> None:
        flush_descriptor(self._descriptor, data_only=True)

    def evict(self) -> None:
        """Have reads come from the disk, which lacks whatever a failed flush left in the cache."""
        evict(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class Disk:
    """The real disk. A change to a directory is durable only after `flush_directory`."""

    def open(self, path: Path) -> File:
        return File(path)

    def create(self, path: Path, size: int = 0) -> None:
        """Make a file of zeros, with its space reserved if the file system can do that."""
        # For reading too: without fallocate in the file system, glibc reads and writes each block.
        with path.open("w+b") as file:
            file.truncate(size)
            if size and sys.platform != "darwin":
                try:
                    os.posix_fallocate(file.fileno(), 0, size)
                except OSError as error:
                    if error.errno not in _CANNOT_RESERVE:
                        raise

    def make_directory(self, path: Path) -> None:
        path.mkdir()

    def exists(self, path: Path) -> bool:
        return path.exists()

    def names(self, directory: Path) -> list[str]:
        return sorted(path.name for path in directory.iterdir())

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        """Remove a file, or a directory with all that is in it."""
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()

    def flush_directory(self, path: Path) -> None:
        flush(path)
