"""A slow disk, made from outside the product."""

import shutil
import subprocess
import time
from pathlib import Path

import tenure
from tests.bench.load import TrialError

_DELAY_MS = 10
_SOURCE = Path(__file__).with_suffix(".c")


def missing() -> str | None:
    return None if shutil.which("cc") else "there is no C compiler"


def environment(directory: Path) -> dict[str, str]:
    """Build the library, and return the environment that loads it."""
    library = directory / "slow_flush.so"
    delay = f"-DDELAY_NS={_DELAY_MS * 1_000_000}"
    subprocess.run(["cc", "-shared", "-fPIC", delay, "-o", library, _SOURCE], check=True)
    return {"LD_PRELOAD": str(library.resolve())}


def verify(client: tenure.Client) -> None:
    """A flush that the library did not catch would make the row pass for nothing."""
    for _ in range(5):
        began = time.monotonic()
        client.publish("probe", b"")
        if (took_ms := (time.monotonic() - began) * 1000) < _DELAY_MS:
            raise TrialError(f"flushes are not slow: a publish was confirmed in {took_ms:.1f} ms")
