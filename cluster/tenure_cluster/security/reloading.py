"""Files that an operator may replace under a running node."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import structlog

from tenure_cluster.errors import StartError

T = TypeVar("T")

log = structlog.get_logger()


class Reloading(Generic[T]):
    """`load` raises `StartError` for bad files. That is fatal at first; later the value stays."""

    def __init__(self, paths: Sequence[Path], load: Callable[[], T]) -> None:
        self._paths = paths
        self._load = load
        self._seen = self._stamps()
        self.value = load()

    def refresh(self) -> None:
        stamps = self._stamps()
        if stamps == self._seen:
            return
        self._seen = stamps
        try:
            self.value = self._load()
        except StartError as error:
            log.error("changed files are not usable; keeping the earlier ones", why=str(error))
        else:
            log.info("reloaded", files=list(map(str, self._paths)))

    def _stamps(self) -> list[tuple[int, int, int] | None]:
        return list(map(_stamp, self._paths))


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
