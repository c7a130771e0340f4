"""`./run` must need no compiler on an Intel Mac, the platform that projects drop first."""

import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

REQUIREMENTS = Path(__file__).parents[2] / "requirements.txt"


def compiled_pins():
    """pip's `--platform` chooses wheels, but it judges markers by the machine that it runs on."""
    lines = [line for line in REQUIREMENTS.read_text().splitlines() if not line.startswith("#")]
    mac = {"sys_platform": "darwin", "platform_machine": "x86_64"}
    return [
        f"{pin.name}{pin.specifier}"
        for pin in map(Requirement, lines)
        if (not pin.marker or pin.marker.evaluate(mac))
        and "-none-any" not in distribution(pin.name).read_text("WHEEL")
    ]


def test_every_compiled_pin_has_a_wheel_for_an_intel_mac(tmp_path):
    pins = compiled_pins()
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", tmp_path]
    command += ["--only-binary=:all:", "--platform=macosx_13_0_x86_64"]
    subprocess.run([*command, *pins], check=True)
    assert len(list(tmp_path.glob("*.whl"))) == len(pins)
    assert list(tmp_path.glob("cryptography-*.whl"))
