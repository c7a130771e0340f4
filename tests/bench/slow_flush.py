"""A slow disk, made from outside the product."""

import shutil
import subprocess
import time
from pathlib import Path

import tenure
from tests.bench.load import TrialError

_SOURCE = Path(__file__).with_suffix(".c")


def missing() -> str | None:
    return None if shutil.which("cc") else "there is no C compiler"


def environment(directory: Path, delay_ms: int, notice: str = "") -> dict[str, str]:
    """Build the library, and return the environment that loads it."""
    library = directory / "slow_flush.so"
    macros = [f"-DDELAY_NS={delay_ms * 1_000_000}L", *([f'-DNOTICE="{notice}"'] if notice else [])]
    subprocess.run(["cc", "-shared", "-fPIC", *macros, "-o", library, _SOURCE], check=True)
    return {"LD_PRELOAD": str(library.resolve())}


def verify(client: tenure.Client, delay_ms: int) -> None:
    """A flush that the library did not catch would make the row pass for nothing."""
    for _ in range(20):
        began = time.monotonic()
        client.publish("probe", b"")
        if (took_ms := (time.monotonic() - began) * 1000) < delay_ms:
            raise TrialError(f"flushes are not slow: a publish was confirmed in {took_ms:.1f} ms")
