"""What Linux says about a process, and about this machine."""

import ctypes
import os
import platform
import time
from operator import sub
from pathlib import Path

_LIBC = ctypes.CDLL(None)


def cpu_seconds(pid: int) -> float:
    """User and system time, over all threads. /proc would give it only in hundredths."""
    clock = ctypes.c_int()
    if _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


def peak_memory_mib(pid: int) -> float:
    return int(_field(f"/proc/{pid}/status", "VmHWM").split()[0]) / 1024


def written_bytes(pid: int) -> int:
    """What a process has sent towards the disk, in whole pages. In memory that is nothing."""
    return int(_field(f"/proc/{pid}/io", "write_bytes"))


def evict_from_page_cache(directory: Path) -> None:
    """Make the next read of each file come from the disk."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file)  # Dirty pages would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cpu_ticks() -> tuple[int, int]:
    """All that have passed since boot, and those in which a hypervisor ran something else."""
    ticks = list(map(int, _field("/proc/stat", "cpu ", separator=" ").split()))[:8]
    return sum(ticks), ticks[7]


def stolen_since(before: tuple[int, int]) -> float:
    ticks, stolen = map(sub, cpu_ticks(), before)
    return stolen / max(ticks, 1)


def describe() -> str:
    processor = _field("/proc/cpuinfo", "model name") or platform.machine()
    memory_gib = int(_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, Python {platform.python_version()}"
    )


def _field(path: str, name: str, separator: str = ":") -> str:
    lines = Path(path).read_text().splitlines()
    values = (line.partition(separator)[2] for line in lines if line.startswith(name))
    return next(values, "").strip()
