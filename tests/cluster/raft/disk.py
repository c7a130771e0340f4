"""A disk whose power can be cut.

It keeps real files, so that SQLite and tests can open them directly, but it never calls fsync.
Instead it remembers how to undo every change that has not been flushed.
"""

import errno
import os
import random
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tenure_cluster.raft import DiskJob
from tenure_cluster.raft.storage.disk import Disk, File

SECTOR_BYTES = 512


class PowerCut(BaseException):
    """Not an `Exception`, so that the code which it interrupts cannot handle it."""


@dataclass
class _Change:
    """A change to a directory that is not yet durable."""

    directories: set[Path]
    undo: Callable[[], object]
    discarded: Path | None = None


class SimulatedDisk(Disk):
    def __init__(self, trash: Path) -> None:
        """`trash` is a directory of its own, on the same file system as the files."""
        trash.mkdir(parents=True, exist_ok=True)
        self.fuse: int | None = None
        """How many more changes succeed before `PowerCut` is raised."""
        self.flushes_fail = False
        self.only_in_jobs = False
        """Whether to fail a change that is not the work of a `DiskJob`."""
        self.changes = 0
        self.flushes = 0
        self._trash = trash
        self._open: list[File] = []
        self._unflushed: dict[int, tuple[File, list[tuple[int, bytes]]]] = {}
        """By inode: a handle that survives renaming, and the bytes that each write replaced."""
        self._never_written: dict[int, tuple[File, list[tuple[int, bytes]]]] = {}
        """By inode: what is on the disk where a flush failed. Linux keeps the new bytes cached."""
        self._pending: list[_Change] = []

    def open(self, path: Path) -> File:
        self._open.append(_SimulatedFile(self, path))
        return self._open[-1]

    def create(self, path: Path, size: int = 0) -> None:
        if path.exists():
            self.remove(path)
        self._count_change()
        with path.open("wb") as file:
            file.truncate(size)
        self._pending.append(_Change({path.parent}, lambda: path.unlink(missing_ok=True)))

    def make_directory(self, path: Path) -> None:
        self._count_change()
        path.mkdir()
        self._pending.append(_Change({path.parent}, lambda: Disk().remove(path)))

    def rename(self, source: Path, target: Path) -> None:
        self._count_change()
        self._settle(lambda directory: directory.is_relative_to(source))
        replaced = self._discard(target) if target.exists() else None
        source.rename(target)

        def undo() -> None:
            target.rename(source)
            if replaced:
                replaced.rename(target)

        self._pending.append(_Change({source.parent, target.parent}, undo, replaced))

    def remove(self, path: Path) -> None:
        self._count_change()
        self._settle(lambda directory: directory.is_relative_to(path))
        discarded = self._discard(path)
        self._pending.append(_Change({path.parent}, lambda: discarded.rename(path), discarded))

    def flush_directory(self, path: Path) -> None:
        self._count_change()
        self._settle(lambda directory: directory == path)

    def kill(self) -> None:
        """End the process that was using the disk. What it wrote is still in the page cache."""
        self.fuse = None
        while self._open:
            self._open[-1].close()

    def cut_power(self, rng: random.Random | None = None) -> None:
        """Lose all that is not flushed or, given `rng`, any part of it."""
        self.kill()
        for inode in list(self._never_written):
            self._evict(inode)
        for file, writes in self._unflushed.values():
            chance = rng.choice([0, 0.5, 1]) if rng else 1
            for offset, old in reversed(writes):
                edges = range(-offset % SECTOR_BYTES or SECTOR_BYTES, len(old), SECTOR_BYTES)
                for start, end in pairwise([0, *edges, len(old)]):
                    if chance == 1 or rng.random() < chance:
                        file.write(offset + start, [old[start:end]])
            file.close()
        self._unflushed.clear()
        kept = rng.randint(0, len(self._pending)) if rng else 0
        while len(self._pending) > kept:
            self._pending.pop().undo()
        self._settle(lambda _: True)

    def _evict(self, inode: int) -> None:
        if inode in self._never_written:
            file, writes = self._never_written.pop(inode)
            for offset, old in reversed(writes):
                file.write(offset, [old])
            file.close()

    def _count_change(self) -> None:
        if self.only_in_jobs:
            callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
            assert DiskJob.__call__.__code__ in callers, "the disk was changed outside a job"
        if self.fuse is not None:
            if self.fuse == 0:
                raise PowerCut
            self.fuse -= 1
        self.changes += 1

    def _discard(self, path: Path) -> Path:
        return path.rename(self._trash / str(self.changes))

    def _settle(self, is_flushed: Callable[[Path], bool]) -> None:
        pending, self._pending = self._pending, []
        for change in pending:
            if not any(map(is_flushed, change.directories)):
                self._pending.append(change)
            elif change.discarded:
                Disk().remove(change.discarded)


class _SimulatedFile(File):
    def __init__(self, disk: SimulatedDisk, path: Path) -> None:
        super().__init__(path)
        self._disk, self._path, self._inode = disk, path, path.stat().st_ino

    def write(self, offset: int, parts: Sequence[bytes]) -> None:
        self._disk._count_change()
        if self._inode not in self._disk._unflushed:
            self._disk._unflushed[self._inode] = (File(self._path), [])
        size = sum(map(len, parts))
        self._disk._unflushed[self._inode][1].append(
            (offset, self.read(offset, size).ljust(size, b"\0"))
        )
        super().write(offset, parts)

    def flush(self) -> None:
        self._disk._count_change()
        if self._disk.flushes_fail:
            if self._inode in self._disk._unflushed:
                self._disk._never_written[self._inode] = self._disk._unflushed.pop(self._inode)
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        self._disk.flushes += 1
        if self._inode in self._disk._unflushed:
            self._disk._unflushed.pop(self._inode)[0].close()

    def evict(self) -> None:
        self._disk._evict(self._inode)

    def close(self) -> None:
        self._disk._open.remove(self)
        super().close()


def flip_bit(path: Path, offset: int) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
