"""Tenure installed as a user would install it, away from the checkout."""

import os
import secrets
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]


def failover_after_installing(source: str, home: Path) -> str:
    venv.create(home / "venv", with_pip=True)
    programs = home / "venv" / "bin"
    environment = {
        **os.environ,
        # Nothing of the checkout's is within reach, and nor is anybody's compose cluster.
        "PATH": f"{programs}{os.pathsep}{os.defpath}",
        "PYTHONPATH": "",
        "COMPOSE_PROJECT_NAME": f"absent-{secrets.token_hex(4)}",
    }
    subprocess.run([programs / "pip", "install", "--quiet", source], cwd=home, check=True)
    demo = subprocess.run(
        ["tenure-server", "demo", "failover"],
        cwd=home,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    return demo.stdout


def test_a_wheel_runs_the_failover_demo(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*build, "--wheel-dir", tmp_path, CHECKOUT], check=True)
    [wheel] = tmp_path.glob("tenure-*.whl")
    assert "checks passed" in failover_after_installing(str(wheel), tmp_path)


def test_a_git_url_runs_the_failover_demo(tmp_path):
    """This installs the last commit, and so catches a file that was never added."""
    assert "checks passed" in failover_after_installing(f"git+{CHECKOUT.as_uri()}", tmp_path)
