"""Tenure installed as a user would install it, away from the checkout."""

import os
import secrets
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tenure_cluster.local import free_ports
from tests.cluster.cluster_command import cluster_command

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]
DASHBOARD = "tenure/_web/dashboard"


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


@pytest.fixture(scope="module")
def wheel(tmp_path_factory) -> Path:
    directory = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*build, "--wheel-dir", directory, CHECKOUT], check=True)
    [wheel] = directory.glob("tenure-*.whl")
    return wheel


def test_a_wheel_runs_the_failover_demo_and_says_what_the_gateway_needs(wheel, tmp_path):
    assert "checks passed" in failover_after_installing(str(wheel), tmp_path)

    programs = tmp_path / "venv/bin"
    *ports, gateway_port = free_ports(4)
    gateway = f"127.0.0.1:{gateway_port}"
    web = [programs / "tenure", "web", "--listen", gateway, "--address", f"127.0.0.1:{ports[0]}"]
    refused = subprocess.run(web, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert refused.returncode != 0
    [complaint] = refused.stderr.splitlines()
    assert "tenure[web]" in complaint

    with cluster_command(tmp_path, ports, gateway, python=programs / "python") as started:
        _, (*_, ready), excuse = started
    assert "tenure[web]" in excuse
    assert ready.startswith("Ready")


def test_a_wheel_has_the_dashboards_files_and_not_its_linters_settings(wheel):
    source = CHECKOUT / "client"
    wanted = {
        path.relative_to(source).as_posix()
        for folder in ("templates", "static")
        for path in (source / DASHBOARD / folder).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith(DASHBOARD)}
    assert {name for name in packed if not name.endswith(".py")} == wanted


def test_a_git_url_runs_the_failover_demo(tmp_path):
    """This installs the last commit, and so catches a file that was never added."""
    assert "checks passed" in failover_after_installing(f"git+{CHECKOUT.as_uri()}", tmp_path)
